"""Taking a run back, and letting held labels in."""

from typing import NamedTuple

from milter.config import Settings
from milter.errors import NbmilterError, describe
from milter.store.database import Database
from milter.store.ledger import Run
from milter.store.removal import stored_users
from milter.store.runs import RunSummary, Undone, list_runs, undo_run
from milter.training.trainer import Trainer
from milter.wording import plural

__all__ = ["RunSummary", "Undoing", "list_runs", "release_held", "undo"]


class Undoing(NamedTuple):
    undone: Undone
    warnings: list[str]

    def __str__(self) -> str:
        run, labels, by = self.undone
        if by is None:
            return f"Put back run {run}: {plural(labels, 'label')}."
        return f"Took back run {run}: {plural(labels, 'label')}. To put them back: nbmilter undo {by}"


def undo(database: Database, settings: Settings, run: int | None) -> Undoing:
    """Take back a run, or else the latest that taught something. If this raises, nothing was done."""
    undone = undo_run(database, run)
    try:
        # A user's held labels were judged together, so what is left of them is judged again.
        warnings = list(map(str, Trainer(database, settings).update(retry_held=True)))
    except (NbmilterError, OSError) as error:  # a failure now would invite a retry, which takes back another
        warnings = [f"the model does not show this yet; run `nbmilter rebuild`: {describe(error)}"]
    return Undoing(undone, warnings)


def release_held(database: Database, settings: Settings, user: str) -> int:
    """Share a user's held labels, as a run. Returns how many there were."""
    released = Run(database, "release").release(settings.names_of(user, stored_users(database)))
    Trainer(database, settings).update()
    return released
