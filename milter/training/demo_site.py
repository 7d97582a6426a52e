"""A month in the life of a small site, for `demo --console`.

The mail is the bundled, model-written mail, sent again and again. The people are made up; the verdicts,
and so the mistakes, are the real filter's as it learns from them.
"""

import random
import re
import time
from collections import defaultdict
from email.utils import formatdate
from pathlib import Path
from typing import NamedTuple

from milter.config import Settings
from milter.labels.label import Label, Strength
from milter.scoring.judge import Incoming, decide
from milter.store.database import Database
from milter.store.history import changes
from milter.store.history.changes import DAY
from milter.store.history.schema import HistoryDatabase
from milter.store.ledger import Run
from milter.store.models import StoredModel
from milter.training.corrections import as_messages
from milter.training.files import messages
from milter.training.recording import as_entries
from milter.training.rules import add_rules
from milter.training.teaching import read_messages, teach
from milter.training.trainer import Trainer

MAIL = Path(__file__).parent.parent / "demo_mail"
USERS = ("alice@example.org", "bob@example.org", "carol@example.org", "dave@example.org")
DAYS = 29
MISFILED = 2
UNREAD_DAYS = 2  # at the end, whose mistakes are left for the visitor to correct


class _Letter(NamedTuple):
    raw: bytes
    spam: bool


def fill(settings: Settings) -> None:
    database, history = Database(settings.database), HistoryDatabase(settings.database)
    stored, chance = StoredModel(database, settings.model), random.Random(1)
    for label in ("spam", "ham"):
        first = read_messages(messages([MAIL / f"train-{label}.mbox"]), settings)
        teach(database, settings, first, spam=label == "spam")
    known, unseen = _letters("train"), _letters("unseen") + _letters("hard")
    chance.shuffle(unseen)
    add_rules(database, settings, "allow", ["tracker@example.org"])
    add_rules(database, settings, "block", ["@spin-win.example.com"])
    for days_ago in range(DAYS, -1, -1):
        fresh = [unseen.pop() for _ in range(round(len(unseen) / (days_ago + 1)))]
        weekend = time.localtime(time.time() - days_ago * DAY).tm_wday >= 5
        letters = fresh + chance.choices(
            known, k=chance.randint(14, 20) if weekend else chance.randint(30, 46)
        )
        known += fresh
        model, entries, mistaken = stored.refresh(), [], defaultdict(list)
        for letter in letters:
            user, when = chance.choice(USERS), time.time() - (days_ago + chance.random() / 3) * DAY
            decisions = decide(model, [Incoming(_sent_again(letter.raw, user, when), [user])], settings)
            [entry] = as_entries(decisions, "milter", queue_id=chance.randbytes(5).hex().upper())
            entries.append(entry := entry._replace(time=when))
            if entry.record.verdict.is_spam != letter.spam and days_ago >= UNREAD_DAYS:
                mistaken[user, letter.spam].append(entry)
        changes.add(history, sorted(entries, key=lambda entry: entry.time))
        for (user, spam), theirs in mistaken.items():
            teach(database, settings, as_messages(theirs), spam, user=user)
    _misfile(database, settings, [letter for letter in _letters("unseen") if letter.spam][:MISFILED])


def _misfile(database: Database, settings: Settings, spam: list[_Letter]) -> None:
    """As if a scan had found spam that someone left in their inbox, so that there is something to review."""
    user = USERS[-1]
    found = read_messages([("", _sent_again(each.raw, user, time.time())) for each in spam], settings)
    offers = [(Label(each.identity, user, False, Strength.FOUND, folder="INBOX"), each) for each, _ in found]
    Run(database, "retrain").record(offers)
    Trainer(database, settings).update(rebuild=True)


def _letters(name: str) -> list[_Letter]:
    files = {label == "spam": MAIL / f"{name}-{label}.mbox" for label in ("spam", "ham")}
    return [_Letter(raw, spam) for spam, file in files.items() for _, raw in messages([file])]


def _sent_again(raw: bytes, user: str, when: float) -> bytes:
    raw = re.sub(rb"(?m)^Date: .*", b"Date: " + formatdate(when).encode(), raw, count=1)
    return re.sub(rb"(?m)^To: .*", b"To: " + user.encode(), raw, count=1)
