"""Naive Bayes: five estimators, a text vectorizer, calibration, metrics and model selection.

Each name is imported when first used, so that a program pays only for the modules it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "BernoulliNB": "bernoulli",
    "Isotonic": "calibration",
    "Platt": "calibration",
    "CategoricalNB": "categorical",
    "NotFittedError": "component",
    "NaiveBayes": "estimator",
    "GaussianNB": "gaussian",
    "ComplementNB": "multinomial",
    "MultinomialNB": "multinomial",
    "select": "selection",
    "stratified_folds": "selection",
    "TextVectorizer": "text",
}

if TYPE_CHECKING:
    from nbcore import metrics as metrics
    from nbcore.bernoulli import BernoulliNB as BernoulliNB
    from nbcore.calibration import Isotonic as Isotonic
    from nbcore.calibration import Platt as Platt
    from nbcore.categorical import CategoricalNB as CategoricalNB
    from nbcore.component import NotFittedError as NotFittedError
    from nbcore.estimator import NaiveBayes as NaiveBayes
    from nbcore.gaussian import GaussianNB as GaussianNB
    from nbcore.multinomial import ComplementNB as ComplementNB
    from nbcore.multinomial import MultinomialNB as MultinomialNB
    from nbcore.selection import select as select
    from nbcore.selection import stratified_folds as stratified_folds
    from nbcore.text import TextVectorizer as TextVectorizer
else:
    __all__ = [*_HOMES, "metrics"]

    def __getattr__(name: str) -> object:
        if name == "metrics":
            return import_module("nbcore.metrics")
        if name not in _HOMES:
            raise AttributeError(f"module 'nbcore' has no attribute {name!r}")
        return getattr(import_module(f"nbcore.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
