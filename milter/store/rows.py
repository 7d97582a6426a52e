"""Writing many rows at once. They go to the driver as they are: binding each value takes twice as long."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa


def insert_rows(
    connection: sa.Connection, table: sa.Table, rows: Sequence[tuple[Any, ...]], replace: bool = False
) -> None:
    """Each row has a value for every column, in the table's order. SQLite and PostgreSQL share this SQL."""
    slot = "?" if connection.dialect.paramstyle == "qmark" else "%s"
    statement = f"INSERT INTO {table.name} VALUES ({', '.join([slot] * len(table.c))})"
    if replace:
        keys = ", ".join(column.name for column in table.primary_key)
        changes = ", ".join(f"{c.name} = excluded.{c.name}" for c in table.c if not c.primary_key)
        statement += f" ON CONFLICT ({keys}) DO UPDATE SET {changes}"
    if rows:
        connection.exec_driver_sql(statement, list(rows))
