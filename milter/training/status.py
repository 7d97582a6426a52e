"""What the database holds, and whether the filter is ready."""

from collections import Counter, defaultdict
from datetime import UTC, datetime
from functools import cache

import msgspec

from milter.config import Settings
from milter.errors import printable
from milter.labels.label import class_name
from milter.labels.standing import shared_label, standing
from milter.scoring.outlook import outlook
from milter.scoring.verdict import THRESHOLD
from milter.store import ledger
from milter.store.database import Database
from milter.store.imap_state import last_scan
from milter.store.models import StoredModel
from milter.training.trainer import Trainer


class UserLabels(msgspec.Struct):
    spam: int
    ham: int
    personal: int  # of these, for that user only
    held: int  # of these, kept out of the shared model


class Status(msgspec.Struct):
    ready: bool
    problems: list[str]  # each says what to do
    messages: dict[str, int]  # with a label for the shared model, by that label
    doubtful: int  # of these, not learnt because the rest of the mail contradicts them
    users: dict[str, UserLabels]  # "" is the admin
    last_retrain: datetime | None
    last_change: datetime | None
    variant: str
    ham_loss_budget: float
    threshold: float | None  # as a probability
    estimated_ham_loss: float | None
    estimated_catch_rate: float | None
    estimate_basis: str
    database: str
    database_bytes: int


def read_status(database: Database, settings: Settings) -> Status:
    stored = StoredModel(database, settings.model)
    if not stored.refresh() and stored.outdated:
        Trainer(database, settings).update()
    model = stored.refresh()
    with database.reading() as connection:
        patterns = ledger.label_patterns(connection)
        doubtful = int(stored.lessons(connection)["doubtful"].sum())
    shared: Counter[bool | None] = Counter()
    seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
    naming = cache(settings.user)
    for labels, count in patterns:
        if for_everyone := shared_label(labels):
            shared[for_everyone.spam] += count
        in_force = sorted(standing(labels).values(), key=lambda label: label.id)
        for user, label in {naming(label.user): label for label in in_force}.items():
            if label.spam is not None:
                seen[user][class_name(label.spam)] += count
                seen[user][label.state] += count
    users = {
        user: UserLabels(*(seen[user][each] for each in UserLabels.__struct_fields__))
        for user in sorted(seen)
    }

    expected = outlook(model) if model and model.ready else None
    problems = list(expected.warnings) if expected else []
    if not model:
        problems.append("There is no model for these settings: run `nbmilter rebuild`.")
    elif not model.ready:
        problems.append(
            f"Nothing is flagged until it has {model.missing}: run `nbmilter retrain` or `learn`."
        )
    if model and stored.is_behind():
        problems.append(
            "The model is behind the ledger. Unless training is under way, run `nbmilter rebuild`."
        )
    problems += [
        f"{theirs.held:,} labels from {user} are held back: mend their folders, `undo` the run,"
        " or train again with --force."
        for user, theirs in users.items()
        if theirs.held
    ]
    return Status(
        ready=expected is not None,
        problems=problems,
        messages={"spam": shared[True], "ham": shared[False]},
        doubtful=doubtful,
        users=users,
        last_retrain=_moment(last_scan(database)),
        last_change=_moment(stored.trained_at),
        variant=settings.model.variant,
        ham_loss_budget=settings.model.ham_loss,
        threshold=model.probability(THRESHOLD) if model and expected else None,
        estimated_ham_loss=expected.ham_loss if expected else None,
        estimated_catch_rate=expected.catch_rate if expected else None,
        estimate_basis=expected.basis if expected else "",
        database=printable(database.name),
        database_bytes=database.size(),
    )


def _moment(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(int(seconds), UTC) if seconds else None
