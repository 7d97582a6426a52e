"""The messages in the ledger, unpacked and turned into features on all cores."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import sqlalchemy as sa

from milter.errors import NbmilterError
from milter.message.extract import Extract
from milter.message.features import features
from milter.scoring.classifier import Floats
from milter.scoring.model import Model
from milter.store.ledger import extracts
from milter.training.parallel import parallel_map
from nbcore.online import Samples


def stored_samples(connection: sa.Connection, identities: Iterable[bytes]) -> Iterator[Samples]:
    """In their order, a batch at a time."""
    return parallel_map(_samples, extracts(connection, identities))


def stored_extracts(connection: sa.Connection, identities: Iterable[bytes]) -> Iterator[Extract]:
    return chain.from_iterable(map(unpacked, extracts(connection, identities)))


def stored_points(connection: sa.Connection, model: Model, identities: Iterable[bytes]) -> Floats:
    """What the model gives these messages, before any rule."""
    return np.concatenate([np.zeros(0), *map(model.points, stored_samples(connection, identities))])


def unpacked(packed: list[bytes]) -> list[Extract]:
    try:
        return [Extract.unpack(blob) for blob in packed]
    except ValueError:
        raise NbmilterError("a message in the database is damaged; restore a backup") from None


def _samples(packed: list[bytes]) -> Samples:
    return features(unpacked(packed)).samples
