"""What the database holds, and whether the filter is ready."""

from collections import Counter, defaultdict
from datetime import UTC, datetime

import msgspec

from milter.config import ModelSettings
from milter.errors import printable
from milter.store import ledger
from milter.store.database import Database
from milter.store.labels import shared_teaching, standing
from milter.store.models import StoredModel
from milter.store.sightings import last_scan


class Tally(msgspec.Struct):
    """One user's labels."""

    spam: int
    ham: int
    personal: int  # of these, for that user only
    held: int  # of these, kept out of the shared model


class Status(msgspec.Struct):
    ready: bool
    problems: list[str]  # each says what to do
    messages: dict[str, int]  # in the shared model, by label
    users: dict[str, Tally]  # "" is the admin
    last_retrain: datetime | None
    last_change: datetime | None
    variant: str
    ham_loss_budget: float
    threshold: float | None  # as a probability
    estimated_ham_loss: float | None
    estimated_catch_rate: float | None
    database: str
    database_bytes: int


def read_status(database: Database, settings: ModelSettings) -> Status:
    stored = StoredModel(database, settings)
    model = stored.refresh()
    with database.reading() as connection:
        histories = ledger.histories(connection).values()
    shared = Counter(taught.label for history in histories if (taught := shared_teaching(history)))
    seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for history in histories:
        for user, event in standing(history).items():
            if event.label:
                seen[user].update((event.label, event.scope))
    users = {user: Tally(*(seen[user][field] for field in Tally.__struct_fields__)) for user in sorted(seen)}

    outlook, ready = model.outlook() if model else None, bool(model and model.ready)
    problems = []
    if outlook and outlook.missing:
        problems.append(
            f"Nothing is flagged until it has {outlook.missing}: run `nbmilter retrain` or `learn`."
        )
    if not model:
        problems.append("There is no model for these settings: run `nbmilter rebuild`.")
    elif stored.is_behind():
        problems.append(
            "The model is behind the ledger. Unless training is under way, run `nbmilter rebuild`."
        )
    problems += [
        f"{tally.held:,} labels from {user} are held back: mend their folders, `undo` the run,"
        " or train again with --force."
        for user, tally in users.items()
        if tally.held
    ]
    return Status(
        ready=ready,
        problems=problems,
        messages={"spam": shared["spam"], "ham": shared["ham"]},
        users=users,
        last_retrain=_moment(last_scan(database)),
        last_change=_moment(stored.trained_at),
        variant=settings.variant,
        ham_loss_budget=settings.ham_loss,
        threshold=outlook.threshold if outlook and ready else None,
        estimated_ham_loss=outlook.ham_loss if outlook else None,
        estimated_catch_rate=outlook.catch_rate if outlook else None,
        database=printable(database.name),
        database_bytes=database.size(),
    )


def _moment(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(int(seconds), UTC) if seconds else None
