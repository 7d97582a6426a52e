"""Entering mail from files in the ledger, for `learn` and `forget`."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterable

from milter.message.extract import read
from milter.progress import progress
from milter.store.labels import Label
from milter.store.ledger import Act, Outcome, Run
from milter.training.files import Message, batches
from milter.training.parallel import parallel_map

ACTS_A_TRANSACTION = 2000
_STARTS_AS_TEXT = re.compile(rb"\s*+(?![^\n]{0,20}\0)\S")


def tell(
    run: Run,
    found: Iterable[Message],
    label: Label | None,
    user: str,
    subject_tag: str,
    complain: Callable[[str], None],
) -> Counter[Outcome]:
    """Give each message the label, or take its label away. A file that is not mail goes to `complain`."""
    now = time.time()

    def mail_only() -> Iterable[Message]:
        for name, raw in found:
            if _STARTS_AS_TEXT.match(raw):
                yield name, raw
            else:
                what = "binary or UTF-16" if raw.strip() else "empty"
                complain(f"{name}: not a mail message: it is {what}")

    def to_acts(batch: list[Message]) -> list[Act]:
        acts = []
        for _, raw in batch:
            reading = read(raw, subject_tag)
            correction = label is not None and reading.tagged == (label == "ham")
            packed = reading.extract.pack()
            acts.append(Act(reading.identity, packed, label, user, "told", "file", now, correction))
        return acts

    outcomes: Counter[Outcome] = Counter()
    waiting: list[Act] = []
    with progress("Reading") as advance:
        for acts in parallel_map(to_acts, batches(mail_only())):
            waiting += acts
            advance(len(acts))
            if len(waiting) >= ACTS_A_TRANSACTION:
                outcomes.update(run.record(waiting))
                waiting = []
    outcomes.update(run.record(waiting))
    return outcomes
