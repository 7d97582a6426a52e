"""Choosing the variant and alpha by stratified cross-validation on the ledger.

Each fold is trained as a rebuild trains. Too little mail raises `NbmilterError`.
"""

from collections.abc import Sequence
from itertools import product
from statistics import fmean
from typing import NamedTuple, get_args

import numpy as np

from milter.config import ModelSettings, Variant
from milter.errors import NbmilterError
from milter.progress import progress
from milter.scoring.classifier import ALPHAS, MIN_EXAMPLES, alpha_of
from milter.scoring.lesson import Lessons, in_learning_order
from milter.scoring.model import Model
from milter.scoring.replay import train
from milter.store.database import Database
from milter.training.evaluation.measures import Measures, measure
from milter.training.evaluation.trials import ScoredMessage, by_class
from milter.training.parallel import parallel_map
from milter.training.trainer import samples_of
from nbcore.online import Samples

FOLDS = 5
ALPHA_FACTORS = (0.1, 0.3, 1, 3, 10)  # of each variant's default
MAX_PER_CLASS = 4000  # the newest; their features are held in memory
MIN_PER_CLASS = 2 * MIN_EXAMPLES


class Candidate(NamedTuple):
    settings: ModelSettings
    folds: list[Measures]

    def mean(self, measure: str) -> float:
        return fmean(getattr(fold, measure) for fold in self.folds)

    def total(self, measure: str) -> int:
        return sum(getattr(fold, measure) for fold in self.folds)


class _Fold(NamedTuple):
    lessons: Lessons
    batches: list[Samples]


class Tuning(NamedTuple):
    ranking: list[Candidate]  # from the best
    current: Candidate
    choice: Candidate


def tune(database: Database, settings: ModelSettings) -> Tuning:
    current = ModelSettings(settings.variant, alpha_of(settings), settings.ham_loss)
    grid = [
        ModelSettings(variant, float(f"{ALPHAS[variant] * factor:.3g}"), settings.ham_loss)
        for variant, factor in product(get_args(Variant), ALPHA_FACTORS)
    ]
    results: dict[ModelSettings, list[Measures]] = {candidate: [] for candidate in (current, *grid)}
    folds = _folds(database)
    count = sum(len(fold.lessons) for fold in folds)
    jobs = list(product(results, range(FOLDS)))
    with progress("Tuning", len(jobs) * count) as advance:
        for job, measures in zip(jobs, parallel_map(lambda job: _test(folds, *job), jobs), strict=True):
            results[job[0]].append(measures)
            advance(count)
    return choose([Candidate(*result) for result in results.items()])


def choose(candidates: Sequence[Candidate]) -> Tuning:
    """The first candidate is the current one.

    The best of many is often merely lucky, so it is chosen only if it beats that one in most folds.
    """
    ranking = sorted(candidates, key=lambda each: [*map(fmean, zip(*map(_faults, each.folds), strict=True))])
    current, best = candidates[0], ranking[0]
    wins = sum(_faults(new) < _faults(old) for new, old in zip(best.folds, current.folds, strict=True))
    return Tuning(ranking, current, best if 2 * wins > len(best.folds) else current)


def _faults(fold: Measures) -> tuple[float, int, int]:
    """In order of importance: on little or easy mail, many settings rank it all perfectly."""
    return fold.one_minus_roca_percent or 0.0, fold.ham_lost, fold.spam_missed


def _folds(database: Database) -> list[_Fold]:
    with database.reading() as connection:
        spam, ham = (in_learning_order(each[-MAX_PER_CLASS:]) for each in by_class(connection))
        if min(len(spam), len(ham)) < MIN_PER_CLASS:
            raise NbmilterError(
                f"tuning needs {MIN_PER_CLASS} spam and {MIN_PER_CLASS} ham;"
                f" the ledger has {len(spam)} and {len(ham)}"
            )
        both = np.concatenate([spam, ham])
        folds = [in_learning_order(both[number::FOLDS]) for number in range(FOLDS)]
        return [_Fold(lessons, list(samples_of(connection, lessons))) for lessons in folds]


def _test(folds: list[_Fold], settings: ModelSettings, held_out: int) -> Measures:
    model, others = Model(settings), folds[:held_out] + folds[held_out + 1 :]
    lessons = np.concatenate([fold.lessons for fold in others])
    train(model, (batch for fold in others for batch in fold.batches), lessons)
    points = np.concatenate([model.points(batch) for batch in folds[held_out].batches])
    results = zip(folds[held_out].lessons["spam"].tolist(), points.tolist(), strict=True)
    return measure([ScoredMessage(spam, model.verdict_for(each)) for spam, each in results])
