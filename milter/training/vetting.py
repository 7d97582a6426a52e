"""Deciding which of the users' new labels may change the shared model.

The decision is written into the ledger, so a rebuild comes to the same model.
"""

from collections import Counter
from collections.abc import Callable
from math import sqrt
from typing import NamedTuple

import sqlalchemy as sa

from milter.config import ModelSettings
from milter.scoring.model import Model
from milter.scoring.replay import Example, train
from milter.store import ledger
from milter.store.database import Database
from milter.store.labels import ADMIN, Event, Label, Scope, shared_teaching
from milter.store.schema import events
from milter.training.examples import stored_features

CONFIDENT = 0.99  # the probability from which one user alone does not overturn the shared verdict
UNSURPRISING = 0.001  # the doubt below which a label teaches nothing new
LATEST = 20  # of a user's labels, by which they are judged
MIN_BATCH = 20  # labels; fewer cannot be told from corrections
MIN_REFERENCE, MAX_REFERENCE = 30, 900  # recent messages of each class to try a batch on
SUSPECT_SHARE = 0.25  # of a batch's labels contradicted, from which its effect is measured
DAMNING_SHARE = 0.95  # from which less harm is proof enough

Labels = dict[bytes, Label]


class HeldBack(NamedTuple):
    user: str
    labels: int
    contradicted: float
    tested: int
    mistakes_before: int
    mistakes_after: int

    def __str__(self) -> str:
        return (
            f"{self.labels} labels from {self.user} are kept out of the shared model: other mail contradicts"
            f" {self.contradicted:.0%} of them, and mistakes on {self.tested} held-out messages would go from"
            f" {self.mistakes_before} to {self.mistakes_after}. If they are right, use --force."
        )


def vet(
    database: Database, settings: ModelSettings, current_model: Callable[[], Model | None]
) -> list[HeldBack]:
    """Give every new event its scope. A user's held events are tried again with their new ones."""
    with database.reading() as connection:
        newest = sa.func.max(events.c.id)
        query = sa.select(events.c.user, newest).where(events.c.scope == "new").group_by(events.c.user)
        # The last account first: where two contradict each other and nothing else is known, the
        # first is believed.
        batches = connection.execute(query.order_by(newest.desc())).all()
        everyone = set(connection.scalars(sa.select(events.c.user).distinct())) if batches else set()
    users, held_back = everyone - {ADMIN}, []
    for user, last in batches:
        theirs = (events.c.user == user, events.c.id <= last, (events.c.scope == "new") | ledger.still_held())
        with database.reading() as connection:
            rows = connection.execute(ledger.EVENTS.where(*theirs))
            latest = {event.identity: event for event in map(Event._make, rows)}
            batch = {identity: event.label for identity, event in latest.items() if event.label}
            held = _try_batch(connection, settings, user, batch) if len(batch) >= MIN_BATCH else None
            # Naming a user by hand says that there are others, even if only the admin has trained.
            contestable = [e for e in latest.values() if len(everyone if e.kind == "told" else users) > 1]
            model = current_model() if contestable and not held else None
            personal = _personal(connection, model, contestable) if model and model.ready else []
        scope: Scope = "held" if held else "shared"
        with database.writing() as connection:
            for chunk in ledger.chunks(personal):
                ledger.set_scope(connection, "personal", *theirs, events.c.identity.in_(chunk))
            ledger.set_scope(connection, scope, *theirs)
        if held:
            held_back.append(held)
    return held_back


def _personal(connection: sa.Connection, model: Model, offered: list[Event]) -> list[bytes]:
    """The labels that contradict a confident verdict; if most of the user's latest do, any in doubt.

    Otherwise the few doubtful messages in a stream of wrong labels would be learnt, and move the threshold.
    """
    found = stored_features(connection, (event.identity for event in offered))
    doubts = [
        abs(model.verdict(message).probability - (event.label == "spam"))
        for event, message in zip(offered, found, strict=True)
    ]
    earlier = sa.select(events.c.scope == "personal").where(
        events.c.user == offered[0].user, events.c.scope.in_(("shared", "personal"))
    )
    latest = [doubt >= CONFIDENT for doubt in doubts]
    latest += connection.scalars(earlier.order_by(events.c.id.desc()).limit(max(LATEST - len(latest), 0)))
    limit = UNSURPRISING if sum(latest) > max(len(latest) // 2, LATEST // 4) else CONFIDENT
    return [event.identity for event, doubt in zip(offered, doubts, strict=True) if doubt >= limit]


def _try_batch(
    connection: sa.Connection, settings: ModelSettings, user: str, batch: Labels
) -> HeldBack | None:
    """Train small models with and without the batch, and compare them on mail that neither has seen."""
    if not (trusted := _trusted(connection, user, batch)):
        return None
    spam, ham = ([i for i, label in trusted.items() if label == wanted] for wanted in ("spam", "ham"))
    recent = sorted(spam[:MAX_REFERENCE] + ham[:MAX_REFERENCE])
    test = {identity: trusted[identity] for identity in recent[::3]}
    base = {identity: trusted[identity] for identity in recent if identity not in test}
    # The batch has the weight in the small model that it would have in the real one, but is never
    # so small a sample that it says nothing. It is spread over the order of learning, as the batch is.
    size = min(max(len(batch) * len(recent) // len(trusted), len(base) // 4), 2 * MAX_REFERENCE)
    untested = sorted(batch.keys() - test.keys())
    sample = {identity: batch[identity] for identity in untested[:: max(len(untested) // size, 1)]}
    without = _trained(connection, settings, base)
    contradicted = _mistakes(connection, without, sample) / max(len(sample), 1)
    if contradicted < SUSPECT_SHARE:
        return None
    before = _mistakes(connection, without, test)
    after = _mistakes(connection, _trained(connection, settings, base | sample), test)
    deviations = 1 if contradicted >= DAMNING_SHARE else 2  # of the difference between two equal counts
    if after - before <= deviations * sqrt(after + before):
        return None
    return HeldBack(user, len(batch), contradicted, len(test), before, after)


def _trusted(connection: sa.Connection, user: str, batch: Labels) -> Labels | None:
    """The labels to judge a batch by, from the newest message; None if they are too few.

    Best are vetted labels on other messages. In a first run there are only the other accounts' new
    ones, and if one account's folders were swapped there are only its own earlier ones.
    """
    known = ledger.histories(connection)
    vetted: Labels = {}
    all_others: Labels = {}
    for identity in reversed(ledger.by_arrival(connection)):
        if taught := shared_teaching(known[identity]):
            all_others[identity] = taught.label
            if identity not in batch:
                vetted[identity] = taught.label
        elif (last := known[identity][-1]).scope == "new" and last.user != user and last.label:
            all_others[identity] = last.label
    for labels in (vetted, all_others):
        counts = Counter(labels.values())
        if min(counts["spam"], counts["ham"]) >= MIN_REFERENCE:
            return labels
    return None


def _trained(connection: sa.Connection, settings: ModelSettings, labels: Labels) -> Model:
    model, order = Model(settings), sorted(labels)
    found = list(stored_features(connection, order))
    spam = (labels[identity] == "spam" for identity in order)
    examples: list[Example] = [(*pair, "meant") for pair in zip(found, spam, strict=True)]
    train(model, examples, lambda places: (found[place] for place in places))
    return model


def _mistakes(connection: sa.Connection, model: Model, labels: Labels) -> int:
    """At even odds: the threshold of so small a model is too cautious to compare by."""
    pairs = zip(stored_features(connection, labels), labels.values(), strict=True)
    return sum((model.verdict(message).probability > 0.5) != (label == "spam") for message, label in pairs)
