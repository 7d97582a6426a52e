"""Trying a user's batch of labels before it is learnt, in case their spam and ham folders are swapped.

The ledger is read once, and a few small models serve all users, so the cost grows in step with the users.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice
from math import sqrt
from typing import NamedTuple

import sqlalchemy as sa

from milter.config import ModelSettings
from milter.labels.label import Label
from milter.labels.standing import shared_label
from milter.scoring.lesson import in_learning_order, new_lessons
from milter.scoring.model import Model
from milter.scoring.replay import train
from milter.store import ledger
from milter.training.stored_mail import stored_points, stored_samples

MIN_BATCH = 20  # labels; fewer cannot be told from corrections
MIN_REFERENCE, MAX_REFERENCE = 30, 900  # recent messages of each class to try a batch on
GROUPS = 5  # of users; in a first run each is tried on the labels of the other groups
SUSPECT_SHARE = 0.25  # if other mail contradicts this much of a batch, its effect is measured
ALMOST_ALL = 0.95  # if it contradicts this much, a smaller effect is enough to hold the batch

LabelByIdentity = dict[bytes, Label]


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


class _Reference(NamedTuple):
    """Two thirds of some trusted labels, a model of them, and the other third."""

    base: LabelByIdentity
    model: Model
    test: LabelByIdentity


class BatchTest:
    def __init__(
        self, connection: sa.Connection, settings: ModelSettings, batches: Mapping[str, Sequence[Label]]
    ) -> None:
        self._connection, self._settings = connection, settings
        self._batches = {user: {each.identity: each for each in labels} for user, labels in batches.items()}
        by_arrival = sorted(batches, key=lambda user: batches[user][-1].id)
        self._groups = {user: place * GROUPS // len(batches) for place, user in enumerate(by_arrival)}
        self._held: set[str] = set()
        self._latest: tuple[int | None, _Reference | None] | None = None  # with the group that it leaves out

    def can_try(self, user: str) -> bool:
        """Whether there is enough other mail."""
        return self._reference(user) is not None

    def harm_of(self, user: str) -> HeldBack | None:
        """Compare small models with and without the batch, on mail that neither has seen."""
        batch = self._batches[user]
        if len(batch) < MIN_BATCH or not (reference := self._reference(user)):
            return None
        base, without, test = reference
        # The batch has the weight in the small model that it would have in the real one, but is never
        # so small a sample that it says nothing. It is spread over the order of learning, as the batch is.
        share = (len(base) + len(test)) / max(len(self._vetted), len(base) + len(test))
        size = min(max(int(len(batch) * share), len(base) // 4), 2 * MAX_REFERENCE)
        untested = sorted(identity for identity in batch if identity not in test)
        sample = {identity: batch[identity] for identity in untested[:: max(len(untested) // size, 1)]}
        contradicted = self._mistakes(without, sample) / max(len(sample), 1)
        if contradicted < SUSPECT_SHARE:
            return None
        before, after = self._mistakes(without, test), self._mistakes(self._trained(base | sample), test)
        deviations = 1 if contradicted >= ALMOST_ALL else 2  # of the difference between two equal counts
        if after - before <= deviations * sqrt(after + before):
            return None
        self._held.add(user)
        return HeldBack(
            user,
            labels=len(batch),
            contradicted=contradicted,
            tested=len(test),
            mistakes_before=before,
            mistakes_after=after,
        )

    @cached_property
    def _arrivals(self) -> list[bytes]:
        """From the newest message."""
        return list(reversed(ledger.arrivals(self._connection)))

    @cached_property
    def _vetted(self) -> LabelByIdentity:
        known = ledger.labels_by_message(self._connection)
        return {identity: label for identity in self._arrivals if (label := shared_label(known[identity]))}

    @cached_property
    def _has_enough_vetted(self) -> bool:
        return bool(_newest(self._vetted.values()))

    def _reference(self, user: str) -> _Reference | None:
        """Best are the vetted labels. In a first run there are only the other accounts' new ones."""
        group = None if self._has_enough_vetted else self._groups[user]
        if not self._latest or self._latest[0] != group:
            trusted = self._vetted if group is None else self._with_other_groups(group)
            recent = sorted(_newest(trusted.values()))
            test = {label.identity: label for label in recent[::3]}
            base = {label.identity: label for label in recent if label.identity not in test}
            self._latest = group, _Reference(base, self._trained(base), test) if recent else None
        return self._latest[1]

    def _with_other_groups(self, group: int) -> LabelByIdentity:
        labels: LabelByIdentity = {}
        for user, batch in self._batches.items():
            if self._groups[user] != group and user not in self._held:
                labels |= batch
        labels |= self._vetted
        return {identity: labels[identity] for identity in self._arrivals if identity in labels}

    def _trained(self, labels: LabelByIdentity) -> Model:
        """It believes every label: the question is what they would do if they were learnt."""
        lessons = in_learning_order(new_lessons(label._replace(state="forced") for label in labels.values()))
        model = Model(self._settings)
        train(model, stored_samples(self._connection, lessons["identity"].tolist()), lessons)
        return model

    def _mistakes(self, model: Model, labels: LabelByIdentity) -> int:
        """At even odds: the threshold of so small a model is too cautious to compare by."""
        says_spam = stored_points(self._connection, model, labels) > model.scale.points(0)
        return int((says_spam != [label.spam for label in labels.values()]).sum())


def _newest(labels: Iterable[Label]) -> list[Label]:
    """The first of each class; or none, if either has too few."""
    listed = list(labels)
    spam, ham = (
        list(islice((label for label in listed if label.spam == wanted), MAX_REFERENCE))
        for wanted in (True, False)
    )
    return spam + ham if min(len(spam), len(ham)) >= MIN_REFERENCE else []
