"""What the filter concludes about a message, and the headers that say so."""

from dataclasses import dataclass
from typing import Literal

from milter import __version__

THRESHOLD = 5.0  # in points, as Sieve rules and spamd clients expect
MAX_STARS = 50

Kind = Literal["spam", "ham", "unsure", "untrained", "unscored"]


@dataclass(frozen=True, slots=True)
class Verdict:
    kind: Kind
    score: float  # points: a straight line in the calibrated log-odds, with the threshold at THRESHOLD
    probability: float
    reason: str = "model"  # or the kind of rule that decided, such as "site-allow"; never text from mail
    field_points: tuple[float, ...] = ()  # what each of the model's fields gave

    @property
    def is_spam(self) -> bool:
        return self.kind == "spam"

    @property
    def shown_score(self) -> float:
        """The score to one decimal. Exim and Sieve compare this, so only spam reaches the threshold."""
        if self.kind == "untrained":
            return 0.0
        rounded = round(self.score, 1) + 0.0  # adding zero turns -0.0 into 0.0
        return rounded if self.is_spam else min(rounded, THRESHOLD - 0.1)

    def headers(self, trial: bool = False) -> list[tuple[str, str]]:
        """Our headers, from the top down. None is long enough to need folding."""
        prefix = "X-Nbmilter" if trial else "X-Spam"
        score = self.shown_score
        status = (
            f"{'Yes' if self.is_spam else 'No'}, score={score:.1f} required={THRESHOLD}"
            f" probability={self.probability:.4f} version={__version__}"
        )
        return [
            (f"{prefix}-Status", status),
            *([(f"{prefix}-Flag", "YES")] if self.is_spam else []),
            (f"{prefix}-Score", f"{score:.1f}"),
            (f"{prefix}-Level", "*" * min(int(score), MAX_STARS)),
            (f"{prefix}-Reason", self.reason),
            (f"{prefix}-Verdict", self.kind),
        ]


UNSCORED = Verdict("unscored", 0.0, 0.5, "unscored")
