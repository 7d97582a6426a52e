"""Named models in an SQLite file: parameters as JSON, what was learnt as compressed NumPy arrays.

Nothing is pickled, so loading runs no code from the file. A write is one transaction and leaves other
tables alone. A file that cannot be used raises OSError, and a model that is missing, damaged or not
savable ValueError.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from nbcore.inputs import Array

FORMAT = 1

_MODELS = sa.Table(
    "nbcore_models",
    sa.MetaData(),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("format", sa.Integer, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("params", sa.Text, nullable=False),
    sa.Column("arrays", sa.LargeBinary, nullable=False),
)


class Saved(NamedTuple):
    kind: str
    params: dict[str, Any]
    arrays: dict[str, Any]


def write(path: str | PathLike[str], name: str, saved: Saved) -> None:
    for key, array in saved.arrays.items():
        if array.dtype.hasobject:  # NumPy would pickle it, and `read` refuse it
            raise ValueError(f"cannot save {key} that are Python objects: use strings or 64-bit numbers")
    blob = io.BytesIO()
    np.savez_compressed(blob, **saved.arrays)
    params = json.dumps(saved.params, default=_plain)
    row = {"name": name, "format": FORMAT, "kind": saved.kind, "params": params, "arrays": blob.getvalue()}
    with _transaction(path) as connection:
        connection.execute(sa.schema.CreateTable(_MODELS, if_not_exists=True))
        connection.execute(_MODELS.insert().prefix_with("OR REPLACE"), row)


def read(path: str | PathLike[str], name: str) -> Saved:
    # SQLite would create the file.
    Path(path).stat()
    with _transaction(path) as connection:
        if not sa.inspect(connection).has_table(_MODELS.name):
            raise ValueError(f"{path} holds no saved model")
        row = connection.execute(_MODELS.select().where(_MODELS.c.name == name)).first()
        if row is None:
            names = connection.scalars(sa.select(_MODELS.c.name)).all()
            raise ValueError(f"{path} holds no model named {name!r}, only {names}")
    if row.format != FORMAT:
        raise ValueError(f"{name!r} in {path} has format {row.format}; this version reads format {FORMAT}")
    try:
        arrays: dict[str, Array] = dict(np.load(io.BytesIO(row.arrays), allow_pickle=False))
        return Saved(row.kind, json.loads(row.params), arrays)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{name!r} in {path} is damaged: {error}") from error


@contextmanager
def _transaction(path: str | PathLike[str]) -> Iterator[sa.Connection]:
    # Absolute, because SQLite takes "" and ":memory:" for databases that vanish.
    url = sa.URL.create("sqlite", database=str(Path(path).absolute()))
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    try:
        with engine.begin() as connection:
            yield connection
    except sa.exc.DBAPIError as error:
        raise OSError(f"cannot use {path}: {error.orig}") from error


def _plain(value: Any) -> Any:
    """For JSON, a NumPy scalar or array, or any other collection."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if not isinstance(value, Collection):
        raise ValueError(f"cannot save the parameter {value!r}: use strings, numbers or lists of them")
    return list(value)
