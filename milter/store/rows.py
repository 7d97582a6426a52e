"""Reading and writing many rows at once."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa

CHUNK = 500

Item = TypeVar("Item")


def insert_rows(
    connection: sa.Connection, table: sa.Table, rows: Sequence[tuple[Any, ...]], replace: bool = False
) -> None:
    """Each row has a value for every column, in the table's order. SQLite and PostgreSQL share this SQL.

    The rows go to the driver as they are: binding each value through SQLAlchemy takes twice as long.
    """
    slot = "?" if connection.dialect.paramstyle == "qmark" else "%s"
    statement = f"INSERT INTO {table.name} VALUES ({', '.join([slot] * len(table.c))})"
    if replace:
        keys = ", ".join(column.name for column in table.primary_key)
        changes = ", ".join(f'"{c.name}" = excluded."{c.name}"' for c in table.c if not c.primary_key)
        statement += f" ON CONFLICT ({keys}) DO " + (f"UPDATE SET {changes}" if changes else "NOTHING")
    if rows:
        connection.exec_driver_sql(statement, list(rows))


def chunks(items: Iterable[Item], size: int = CHUNK) -> Iterator[list[Item]]:
    """Few enough at a time for one query to name them all."""
    listed = list(items)
    return (listed[start : start + size] for start in range(0, len(listed), size))


def rows_where(
    connection: sa.Connection, query: Any, column: sa.Column[Any], among: Iterable[Any]
) -> Iterator[Any]:
    """The rows of a query in which `column` has one of any number of values."""
    query = query.where(column.in_(sa.bindparam("chunk", expanding=True)))
    for chunk in chunks(among):
        yield from connection.execute(query, {"chunk": chunk}).all()


def delete_where(connection: sa.Connection, column: sa.Column[Any], among: Iterable[Any]) -> None:
    for chunk in chunks(among):
        connection.execute(column.table.delete().where(column.in_(chunk)))
