"""Listing the labels in the ledger."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import sqlalchemy as sa

from milter.config import Settings
from milter.errors import NbmilterError
from milter.labels.label import ClassName, Label, State, class_name
from milter.labels.standing import standing
from milter.message.extract import Extract
from milter.store import ledger
from milter.store.database import Database
from milter.store.models import StoredModel
from milter.store.runs import list_runs
from milter.training.stored_mail import stored_extracts


class Listed(NamedTuple):
    label: Label
    time: datetime
    extract: Extract  # text from mail: pass it through `printable` or an escaper
    doubtful: bool

    @property
    def name(self) -> ClassName | None:
        """None if the label took an earlier one back."""
        return None if self.label.spam is None else class_name(self.label.spam)

    @property
    def state(self) -> State | str:
        return "undone" if self.label.undone else "doubtful" if self.doubtful else self.label.state


def list_labels(
    database: Database,
    settings: Settings,
    *,
    user: str | None = None,
    run: int | None = None,
    doubtful: bool = False,
    newest: int | None = None,
) -> Iterator[Listed]:
    """The labels in force, or all those of one run, from the oldest. `newest` keeps only so many."""
    started = {each.id: datetime.fromtimestamp(int(each.started), UTC) for each in list_runs(database)}
    if run is not None and run not in started:
        raise NbmilterError(f"there is no run {run}; `nbmilter undo` lists the runs")
    with database.reading() as connection:
        everyone = ledger.users(connection)
        whose = everyone if user is None else everyone.intersection(settings.names_of(user, everyone))
        if user is not None and not whose:
            raise NbmilterError(
                f"there are no labels from {settings.user(user)}; `nbmilter status` lists the users"
            )
        doubted = _doubted(connection, database, settings)
        if run is None:
            known = ledger.labels_by_message(connection, doubted if doubtful else None)
            found = [label for labels in known.values() for label in standing(labels).values()]
        else:
            found = ledger.labels_of_run(connection, run, newest if user is None and not doubtful else None)
        chosen = []
        for label in found:
            in_doubt = label.identity in doubted and doubted[label.identity] == label.spam
            if label.user in whose and (in_doubt or not doubtful):
                chosen.append((label, in_doubt))
        chosen = sorted(chosen, key=lambda each: each[0].id)[-newest if newest else 0 :]
        extracts = stored_extracts(connection, (label.identity for label, _ in chosen))
        for (label, in_doubt), extract in zip(chosen, extracts, strict=True):
            yield Listed(label, started.get(label.run, datetime.now(UTC)), extract, in_doubt)


def count_doubtful(database: Database, settings: Settings, run: int) -> int:
    """How many of a run's labels the other mail contradicts, so that they were not learnt."""
    with database.reading() as connection:
        doubted = _doubted(connection, database, settings)
        return sum(
            any(label.run == run and label.spam == doubted[identity] for label in labels)
            for identity, labels in ledger.labels_by_message(connection, doubted).items()
        )


def _doubted(connection: sa.Connection, database: Database, settings: Settings) -> dict[bytes, bool]:
    """By identity, whether the label that is doubted says spam."""
    lessons = StoredModel(database, settings.model).lessons(connection)
    return dict(lessons[lessons["doubtful"]][["identity", "spam"]].tolist())
