"""The features of messages in the ledger, computed on all cores."""

from collections.abc import Iterable, Iterator

import sqlalchemy as sa

from milter.errors import NbmilterError
from milter.message.extract import Extract
from milter.message.features import Features, features
from milter.store.ledger import extracts
from milter.training.parallel import parallel_map


def stored_features(connection: sa.Connection, identities: Iterable[bytes]) -> Iterator[Features]:
    for batch in parallel_map(_features, extracts(connection, identities)):
        yield from batch


def _features(packed: list[bytes]) -> list[Features]:
    return features(unpacked(packed))


def unpacked(packed: list[bytes]) -> list[Extract]:
    try:
        return [Extract.unpack(blob) for blob in packed]
    except ValueError:
        raise NbmilterError("a message in the database is damaged; restore a backup") from None
