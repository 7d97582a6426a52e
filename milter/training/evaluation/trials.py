"""Replaying labelled mail from an empty model: each message is scored, and then learnt.

The stored model and the ledger are only read. Mail that cannot be read raises OSError, and an
empty ledger `NbmilterError`.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from milter.config import Settings
from milter.errors import NbmilterError
from milter.labels.label import ADMIN, Label, Strength
from milter.message.extract import Extract, extract
from milter.message.features import features
from milter.progress import progress
from milter.scoring.lesson import Lessons, new_lessons
from milter.scoring.model import Model
from milter.scoring.replay import score_then_learn
from milter.scoring.verdict import Verdict
from milter.store import ledger
from milter.store.database import Database
from milter.training.files import BATCH_MESSAGES, read_index, read_message
from milter.training.parallel import parallel_map
from milter.training.stored_mail import unpacked
from milter.training.trainer import shared_lessons
from nbcore.online import Samples

SHOWN = 100  # characters kept of a sender and of a subject


class ScoredMessage(NamedTuple):
    spam: bool
    verdict: Verdict
    sender: str = ""  # this and the subject are text from mail
    subject: str = ""
    file: str = ""


_Batch = tuple[Samples, list[tuple[str, str]]]  # with each sender and subject


def replay_index(index: Path, settings: Settings) -> list[ScoredMessage]:
    """One trial for each line of a TREC index, in its order. Each is taught as a single `learn` would."""
    entries = read_index(index)

    def read(files: list[Path]) -> _Batch:
        return _prepare(
            [extract(read_message(each), settings.subject_tag, settings.authserv_id) for each in files]
        )

    files = [file for _, file in entries]
    batches = (files[at : at + BATCH_MESSAGES] for at in range(0, len(files), BATCH_MESSAGES))
    lessons = new_lessons(Label(b"", ADMIN, name == "spam", Strength.ACT) for name, _ in entries)
    trials = _replay(parallel_map(read, batches), lessons, settings)
    return [trial._replace(file=str(file)) for trial, file in zip(trials, files, strict=True)]


def replay_ledger(database: Database, settings: Settings) -> list[ScoredMessage]:
    """Each class from its oldest message, and the two evenly mixed.

    By date alone, years of archived ham would come before the first spam, as on no real site.
    """
    with database.reading() as connection:
        classes = by_class(connection)
        places = np.concatenate([(np.arange(len(each)) + 0.5) / max(len(each), 1) for each in classes])
        lessons = np.concatenate(classes)[places.argsort(kind="stable")]
        batches = parallel_map(_unpack, ledger.extracts(connection, lessons["identity"].tolist()))
        return _replay(batches, lessons, settings)


def by_class(connection: sa.Connection) -> tuple[Lessons, Lessons]:
    """The spam and the ham that the shared model is to learn, each from the oldest message."""
    lessons = shared_lessons(connection)
    if not len(lessons):
        raise NbmilterError("the ledger has no labelled mail yet: run `nbmilter learn` or `nbmilter retrain`")
    lessons = lessons[lessons["received"].argsort(kind="stable")]
    return lessons[lessons["spam"]], lessons[~lessons["spam"]]


def _replay(batches: Iterable[_Batch], lessons: Lessons, settings: Settings) -> list[ScoredMessage]:
    names: list[tuple[str, str]] = []

    def samples() -> Iterator[Samples]:
        with progress("Replaying", len(lessons)) as advance:
            for batch, their_names in batches:
                names.extend(their_names)
                yield batch
                advance(len(batch))

    verdicts = list(score_then_learn(Model(settings.model), samples(), lessons))
    each = zip(lessons["spam"].tolist(), verdicts, names, strict=True)
    return [ScoredMessage(spam, verdict, *name) for spam, verdict, name in each]


def _unpack(blobs: list[bytes]) -> _Batch:
    return _prepare(unpacked(blobs))


def _prepare(extracts: list[Extract]) -> _Batch:
    names = [(each.sender[:SHOWN], each.subject.decode()[:SHOWN]) for each in extracts]
    return features(extracts).samples, names
