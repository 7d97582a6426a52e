"""The figures of a replay. Those that need a class which the mail lacks are None."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from milter.training.evaluation.trials import ScoredMessage
from nbcore import metrics

STRICT_LOSS = 0.001  # the share of lost ham at which filters are usually compared


class Measures(NamedTuple):
    """The fields are the keys of `evaluate --json`."""

    spam: int
    ham: int
    ham_lost: int  # at the filter's own threshold
    spam_missed: int
    log_loss: float
    brier_score: float
    calibration_error_percent: float
    one_minus_roca_percent: float | None = None
    missed_at_strict_loss_percent: float | None = None
    f1: float | None = None
    pr_auc: float | None = None

    def rows(self) -> list[tuple[str, str, str]]:
        """Each figure's name, its value and what it means, for people."""
        return [
            ("Ham lost", *_errors(self.ham_lost, self.ham, "flagged")),
            ("Spam missed", *_errors(self.spam_missed, self.spam, "let through")),
            ("1-ROCA%", _figure(self.one_minus_roca_percent), "spam and ham pairs ranked the wrong way"),
            (
                f"Missed at {STRICT_LOSS:.1%} lost",
                _figure(self.missed_at_strict_loss_percent, "{:.2f}%"),
                f"spam missed at the best threshold that loses {STRICT_LOSS:.1%} of ham",
            ),
            ("F1", _figure(self.f1), "precision and recall of spam; 1 is best"),
            ("PR-AUC", _figure(self.pr_auc), "the same over all thresholds"),
            ("Log loss", _figure(self.log_loss), "of the probabilities; 0 is best"),
            ("Brier score", _figure(self.brier_score), "their mean squared error"),
            (
                "Calibration error",
                _figure(self.calibration_error_percent, "{:.2f}%"),
                "mean gap between probability and outcome",
            ),
        ]


def measure(trials: Sequence[ScoredMessage]) -> Measures:
    spam = np.array([trial.spam for trial in trials])
    flagged = np.array([trial.verdict.is_spam for trial in trials])
    scores = [trial.verdict.score for trial in trials]
    probabilities = [trial.verdict.probability for trial in trials]
    measures = Measures(
        spam=int(spam.sum()),
        ham=int((~spam).sum()),
        ham_lost=int((flagged & ~spam).sum()),
        spam_missed=int((~flagged & spam).sum()),
        log_loss=metrics.log_loss(spam, probabilities),
        brier_score=metrics.brier_score(spam, probabilities),
        calibration_error_percent=100 * metrics.expected_calibration_error(spam, probabilities),
    )
    if not (measures.spam and measures.ham):
        return measures
    lost, caught, _ = metrics.roc_curve(spam, scores)
    return measures._replace(
        one_minus_roca_percent=100 * (1 - metrics.roc_auc(spam, scores)),
        missed_at_strict_loss_percent=100 * (1 - float(caught[lost <= STRICT_LOSS].max())),
        f1=metrics.f1(spam, flagged),
        pr_auc=metrics.pr_auc(spam, scores),
    )


def _errors(count: int, total: int, fate: str) -> tuple[str, str]:
    return _figure(count / total if total else None, "{:.2%}"), f"{count:,} of {total:,} {fate}"


def _figure(value: float | None, form: str = "{:.4f}") -> str:
    return "n/a" if value is None else form.format(value)
