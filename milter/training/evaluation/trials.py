"""Replaying labelled mail from an empty model: each message is scored, and then learnt.

The stored model and the ledger are only read. Mail that cannot be read raises OSError, and an
empty ledger `NbmilterError`.
"""

from collections.abc import Iterable
from itertools import chain, tee
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from milter.config import Settings
from milter.errors import NbmilterError
from milter.message.extract import Extract, extract
from milter.message.features import Features, features
from milter.progress import progress
from milter.scoring.model import Model
from milter.scoring.replay import score_then_learn
from milter.scoring.verdict import Verdict
from milter.store import ledger
from milter.store.database import Database
from milter.store.labels import Teaching, shared_teaching
from milter.training.examples import unpacked
from milter.training.files import BATCH_MESSAGES, read_index
from milter.training.parallel import parallel_map

SHOWN = 100  # characters kept of a sender and of a subject


class Trial(NamedTuple):
    spam: bool
    verdict: Verdict
    sender: str = ""  # this and the subject are text from mail
    subject: str = ""
    file: str = ""


_Message = tuple[Features, str, str]  # with its sender and subject


def replay_index(index: Path, settings: Settings) -> list[Trial]:
    """One trial for each line of a TREC index, in its order."""
    entries = read_index(index)

    def read(files: list[Path]) -> list[_Message]:
        return _prepare([extract(file.read_bytes(), settings.subject_tag) for file in files])

    files = [file for _, file in entries]
    batches = (files[at : at + BATCH_MESSAGES] for at in range(0, len(files), BATCH_MESSAGES))
    trials = _replay(parallel_map(read, batches), [Teaching(label) for label, _ in entries], settings)
    return [trial._replace(file=str(file)) for trial, file in zip(trials, files, strict=True)]


def replay_ledger(database: Database, settings: Settings) -> list[Trial]:
    """Each class from its oldest message, and the two evenly mixed.

    By date alone, years of archived ham would come before the first spam, as on no real site.
    """
    with database.reading() as connection:
        taught = shared_mail(connection)
        places = {
            identity: (number + 0.5) / len(group)
            for group in by_class(taught)
            for number, identity in enumerate(group)
        }
        order = sorted(places, key=places.__getitem__)
        batches = parallel_map(_unpack, ledger.extracts(connection, order))
        return _replay(batches, [taught[identity] for identity in order], settings)


def shared_mail(connection: sa.Connection) -> dict[bytes, Teaching]:
    """What the shared model learns, by identity, from the oldest message."""
    histories = ledger.histories(connection)
    taught = {i: label for i in ledger.by_arrival(connection) if (label := shared_teaching(histories[i]))}
    if not taught:
        raise NbmilterError("the ledger has no labelled mail yet: run `nbmilter learn` or `nbmilter retrain`")
    return taught


def by_class(taught: dict[bytes, Teaching]) -> list[list[bytes]]:
    """The identities of the spam, and of the ham."""
    return [[i for i, teaching in taught.items() if teaching.label == label] for label in ("spam", "ham")]


def _replay(batches: Iterable[list[_Message]], labels: list[Teaching], settings: Settings) -> list[Trial]:
    to_learn, to_name = tee(zip(chain.from_iterable(batches), labels, strict=True))
    examples = ((found, label == "spam", basis) for (found, _, _), (label, basis) in to_learn)
    verdicts = score_then_learn(Model(settings.model), examples)
    trials = []
    with progress("Replaying", len(labels)) as advance:
        for verdict, ((_, sender, subject), teaching) in zip(verdicts, to_name, strict=True):
            trials.append(Trial(teaching.label == "spam", verdict, sender, subject))
            advance(1)
    return trials


def _unpack(blobs: list[bytes]) -> list[_Message]:
    return _prepare(unpacked(blobs))


def _prepare(extracts: list[Extract]) -> list[_Message]:
    return [
        (found, each.sender[:SHOWN], each.subject.decode()[:SHOWN])
        for found, each in zip(features(extracts), extracts, strict=True)
    ]
