"""Naive Bayes: five estimators, a text vectorizer, calibration, metrics and model selection.

Each name is imported when first used, so that a program pays only for the modules it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "Isotonic": "calibration",
    "Platt": "calibration",
}

if TYPE_CHECKING:
    from nbcore.calibration import Isotonic as Isotonic
    from nbcore.calibration import Platt as Platt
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
