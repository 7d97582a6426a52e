"""Deciding which of the new labels may change the shared model.

The decision is written into the ledger, so a rebuild comes to the same model.
"""

from collections.abc import Callable, Sequence

import sqlalchemy as sa

from milter.config import Settings
from milter.labels.label import ADMIN, Label, Strength
from milter.scoring.model import SURE, UNSURE, Model
from milter.scoring.verdict import THRESHOLD
from milter.store import ledger
from milter.store.database import Database
from milter.training.batch_test import MIN_BATCH, BatchTest, HeldBack
from milter.training.stored_mail import stored_points

UNSURPRISING = 0.001  # the doubt below which a label teaches nothing new
LATEST = 20  # of a user's acts, by which they are judged
MIN_SLIP = 3  # plainly good messages that are junked at once; so many were dragged there by mistake


def vet(
    database: Database,
    settings: Settings,
    current_model: Callable[[], Model | None],
    retry_held: bool,
) -> list[HeldBack]:
    """Give every new label its state. A user's held labels are tried again with their new ones."""
    vetted: list[Label] = []
    held_back = []
    with database.reading() as connection:
        if not (batches := ledger.unvetted(connection, retry_held)):
            return []
        everyone = set(map(settings.user, ledger.users(connection)))
        tried = {user: [each for each in labels if not _is_filed(each)] for user, labels in batches.items()}
        test = BatchTest(connection, settings.model, {user: rest for user, rest in tried.items() if rest})
        to_score = any(
            each.is_act or _is_unjudged_junk(each) for labels in batches.values() for each in labels
        )
        model = current_model() if to_score else None
        # The last account first: where two contradict each other and nothing else is known, the
        # first is believed.
        for user, labels in sorted(batches.items(), key=lambda batch: -batch[1][-1].id):
            if user != ADMIN and tried[user] and (held := test.harm_of(user)):
                held_back.append(held)
                vetted += [label._replace(state="held") for label in labels]
                continue
            if any(label.state == "held" for label in labels) and not test.can_try(user):
                # They were held for their folders' names, and no other mail can speak for them.
                labels = [label for label in labels if label.state == "new" or not label.folder]
            acts = [label for label in labels if label.is_act]
            if model and model.ready:
                vetted += _vet_found(connection, model, [label for label in labels if not label.is_act])
                vetted += _vet_acts(connection, model, acts, everyone) if acts else []
            else:
                vetted += [label._replace(state="shared") for label in labels]
    with database.writing() as connection:
        ledger.settle(connection, vetted)
    return held_back


def _is_filed(label: Label) -> bool:
    """Mail that we passed and a Sieve rule filed. However much there is, the doubt keeps it out of the model,
    and it is no sign of swapped folders, so it must not get the user's other labels held back.
    """
    found_junk = label.spam is True and label.strength == Strength.FOUND
    well_named = "junk" in label.folder.lower() or "spam" in label.folder.lower()
    return found_junk and well_named and label.taken_for_spam is False and label.state == "new"


def _is_unjudged_junk(label: Label) -> bool:
    return label.spam is True and label.strength == Strength.FOUND and label.taken_for_spam is None


def _vet_found(connection: sa.Connection, model: Model, labels: Sequence[Label]) -> list[Label]:
    """A colleague's mail is not scored. If it is plainly good it counts as passed, so that a Sieve rule that
    files it is doubted by all the other mail, and its messages cannot vouch for each other.
    """
    junk = list(filter(_is_unjudged_junk, labels))
    points = stored_points(connection, model, (each.identity for each in junk)).tolist() if junk else []
    # A whole folder may be a new account's, with spam of a kind that the model has yet to learn.
    limit = UNSURE if len(junk) < MIN_BATCH else 1 - SURE
    good = {each.id for each, its in zip(junk, points, strict=True) if model.probability(its) < limit}
    return [
        label._replace(state="shared", taken_for_spam=False if label.id in good else label.taken_for_spam)
        for label in labels
    ]


def _vet_acts(
    connection: sa.Connection, model: Model, acts: Sequence[Label], everyone: set[str]
) -> list[Label]:
    """One of several users does not overturn a sure verdict for the others, and a slip does so for nobody."""
    user = acts[0].user
    points = stored_points(connection, model, (act.identity for act in acts)).tolist()
    doubts = [abs(model.probability(each) - bool(act.spam)) for each, act in zip(points, acts, strict=True)]
    limit = UNSURPRISING if _is_contrary(connection, user, doubts) else SURE
    slips = {act.id for act, doubt in zip(acts, doubts, strict=True) if act.spam and doubt >= SURE}
    vetted = []
    for act, its_points, doubt in zip(acts, points, doubts, strict=True):
        # Naming a user by hand says that there are others, even if only the admin has trained.
        has_others = len(everyone) - (bool(act.folder) and ADMIN in everyone) > 1
        slipped = act.id in slips and len(slips) >= MIN_SLIP
        personal = user != ADMIN and (slipped or (has_others and doubt >= limit))
        vetted.append(
            act._replace(
                state="personal" if personal else "shared",
                strength=Strength.BULK if slipped else act.strength,
                taken_for_spam=_taken_for_spam(act, its_points),
            )
        )
    return vetted


def _taken_for_spam(act: Label, points: float) -> bool | None:
    """A saved file seldom says what we made of it, so the model is asked."""
    by_hand = act.taken_for_spam is None and not act.folder and act.strength == Strength.ACT
    return points >= THRESHOLD if by_hand else act.taken_for_spam


def _is_contrary(connection: sa.Connection, user: str, doubts: Sequence[float]) -> bool:
    """Whether most of the user's latest acts contradict sure verdicts.

    Then the few unsure messages in their stream of wrong labels must not be learnt either.
    """
    earlier = ledger.latest_acts(connection, user, max(LATEST - len(doubts), 0))
    latest = [doubt >= SURE for doubt in doubts] + [act.state == "personal" for act in earlier]
    return sum(latest) > max(len(latest) // 2, LATEST // 4)
