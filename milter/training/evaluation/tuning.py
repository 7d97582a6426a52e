"""Choosing the variant and alpha by stratified cross-validation on the ledger.

Each fold is trained as a rebuild trains. Too little mail raises `NbmilterError`.
"""

from collections.abc import Sequence
from itertools import product
from statistics import fmean
from typing import NamedTuple, get_args

from milter.config import ModelSettings, Variant
from milter.errors import NbmilterError
from milter.progress import progress
from milter.scoring.model import ALPHAS, MIN_EXAMPLES, Model, alpha_of
from milter.scoring.replay import Example, train
from milter.store.database import Database
from milter.training.evaluation.measures import Measures, measure
from milter.training.evaluation.trials import Trial, by_class, shared_mail
from milter.training.examples import stored_features
from milter.training.parallel import parallel_map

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
    examples = _examples(database)
    jobs = list(product(results, range(FOLDS)))
    with progress("Tuning", len(jobs) * len(examples)) as advance:
        for job, measures in zip(jobs, parallel_map(lambda job: _test(examples, *job), jobs), strict=True):
            results[job[0]].append(measures)
            advance(len(examples))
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


def _examples(database: Database) -> list[tuple[int, Example]]:
    """Each with its fold, in the order of a rebuild."""
    with database.reading() as connection:
        taught = shared_mail(connection)
        spam, ham = (sorted(group[-MAX_PER_CLASS:]) for group in by_class(taught))
        if min(len(spam), len(ham)) < MIN_PER_CLASS:
            raise NbmilterError(
                f"tuning needs {MIN_PER_CLASS} spam and {MIN_PER_CLASS} ham;"
                f" the ledger has {len(spam)} and {len(ham)}"
            )
        folds = {identity: number % FOLDS for number, identity in enumerate(spam + ham)}
        order = sorted(folds)
        return [
            (folds[i], (found, taught[i].label == "spam", taught[i].basis))
            for i, found in zip(order, stored_features(connection, order), strict=True)
        ]


def _test(examples: list[tuple[int, Example]], settings: ModelSettings, held_out: int) -> Measures:
    model = Model(settings)
    training = [example for fold, example in examples if fold != held_out]
    train(model, training, lambda places: [training[place][0] for place in places])
    tests = (example for fold, example in examples if fold == held_out)
    return measure([Trial(spam, model.verdict(found)) for found, spam, _ in tests])
