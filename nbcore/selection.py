"""Choose the variant and alpha by stratified cross-validation, counting each sample only once.

Tallies add up, so the model for a fold is the whole less that fold, and alpha only enters when
probabilities are derived from it. Bad input raises ValueError; the candidates are never changed.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from nbcore import checks, inputs, metrics
from nbcore.bernoulli import BernoulliNB
from nbcore.checks import Floats
from nbcore.estimator import Learnt, NaiveBayes
from nbcore.inputs import Array, Codes, Matrix, Samples
from nbcore.multinomial import ComplementNB, MultinomialNB

ALPHAS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0)

# Takes a fitted model and held-out samples and labels, as scikit-learn's scorers do. Higher is better.
Scorer: TypeAlias = Callable[[NaiveBayes[Any], Matrix, Array], float]

_SCORERS: dict[str, Scorer] = {
    "accuracy": lambda model, X, y: metrics.accuracy(y, model.predict(X)),
    "f1": lambda model, X, y: metrics.f1(y, model.predict(X)),
    "neg_log_loss": lambda model, X, y: -metrics.log_loss(y, model.predict_proba(X), model.classes_),
    "neg_brier_score": lambda model, X, y: -metrics.brier_score(y, model.predict_proba(X), model.classes_),
}


class Trial(NamedTuple):
    """One candidate at one alpha (None for a model without), and its mean and each fold's score."""

    candidate: NaiveBayes[Any]
    alpha: float | None
    score: float
    fold_scores: tuple[float, ...]


class Selection(NamedTuple):
    """The winner, fitted to all the samples, and every trial, best first."""

    model: NaiveBayes[Any]
    trials: list[Trial]


def stratified_folds(y: ArrayLike, folds: int = 5, seed: int | None = None) -> Codes:
    """Each sample's fold, with every class spread evenly. Without a `seed` to shuffle by, in runs."""
    checks.at_least_one(folds, "folds")
    codes = inputs.encode(y)[1]
    largest = np.bincount(codes).max()
    if not 2 <= folds <= largest:
        raise ValueError(f"folds must be from 2 to the size of the largest class, {largest}, got {folds}")
    # Deal the samples out class by class, in the order the classes appear, as scikit-learn does.
    appearance = np.unique(codes, return_index=True)[1][codes]
    within = np.arange(len(codes)) if seed is None else np.random.default_rng(seed).permutation(len(codes))
    order = np.lexsort((within, appearance))
    dealt = np.arange(len(codes)) % folds
    fold = np.empty_like(codes)
    fold[order] = dealt[np.lexsort((dealt, appearance[order]))]
    return fold


def select(
    X: Samples,
    y: ArrayLike,
    candidates: Iterable[NaiveBayes[Any]] | None = None,
    alphas: Iterable[float] = ALPHAS,
    *,
    folds: int = 5,
    seed: int | None = None,
    scoring: Literal["accuracy", "f1", "neg_log_loss", "neg_brier_score"] | Scorer = "accuracy",
    sample_weight: ArrayLike | None = None,
) -> Selection:
    """Try each candidate (by default Multinomial, Complement and Bernoulli) with each alpha.

    The weights apply to learning, not to scoring. Of equal trials the earlier wins.
    """
    scorer = _SCORERS.get(scoring) if isinstance(scoring, str) else scoring
    if scorer is None:
        raise ValueError(f"scoring must be a function or one of {list(_SCORERS)}, got {scoring!r}")
    candidates = [MultinomialNB(), ComplementNB(), BernoulliNB()] if candidates is None else list(candidates)
    grid = [checks.at_least_zero(alpha, "alpha") for alpha in alphas]
    if not (candidates and grid):
        raise ValueError("there must be at least one candidate and one alpha")
    rows = inputs.matrix(X)
    classes, codes = inputs.coded(y, rows.shape[0], None)
    weight, fold = checks.weights(sample_weight, len(codes)), stratified_folds(codes, folds, seed)
    members = [np.flatnonzero(fold == number) for number in range(folds)]
    parts = [(rows[held], classes[codes[held]], weight[held]) for held in members]

    trials: list[Trial] = []
    models: list[NaiveBayes[Any]] = []
    for candidate in candidates:
        model = type(candidate)(**candidate.get_params())
        settings: Sequence[float | None] = grid if hasattr(model, "alpha") else [None]
        scores = _cross_validate(model, settings, parts, classes, scorer)
        model._fitted = model._learnt._replace(names=inputs.feature_names(X))
        for alpha, by_fold in zip(settings, scores, strict=True):
            trials.append(Trial(candidate, alpha, float(by_fold.mean()), tuple(by_fold.tolist())))
            models.append(model)
    ranked = np.argsort([-trial.score for trial in trials], kind="stable")
    return Selection(_with_alpha(models[ranked[0]], trials[ranked[0]].alpha), [trials[i] for i in ranked])


def _cross_validate(
    model: NaiveBayes[Any],
    alphas: Sequence[float | None],
    parts: list[tuple[Matrix, Array, Floats]],
    classes: Array,
    scorer: Scorer,
) -> Floats:
    """The scores by alpha and fold. `model` is left fitted to all the folds."""
    folds: list[Learnt[Any]] = [model._study(X, y, weight, classes) for X, y, weight in parts]
    whole = deepcopy(folds[0])
    for fold in folds[1:]:
        whole.tally.add(fold.tally)
    scores = np.empty((len(alphas), len(folds)))
    for number, (fold, (X, y, _)) in enumerate(zip(folds, parts, strict=True)):
        model._fitted = deepcopy(whole)
        model._fitted.tally.remove(fold.tally)
        scores[:, number] = [scorer(_with_alpha(model, alpha), X, y) for alpha in alphas]
    model._fitted = whole
    return scores


def _with_alpha(model: NaiveBayes[Any], alpha: float | None) -> NaiveBayes[Any]:
    return model if alpha is None else model.set_params(alpha=alpha)
