"""Writing many rows. Tuples go straight to the driver, in few statements."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any

from sqlalchemy import Connection, Dialect, Table

Row = tuple[Any, ...]
"""A value for each of the table's columns, in their order, with any text passed through `label`."""

_ROWS_A_STATEMENT = 500
_ROWS_A_COPY = 10_000


def add(connection: Connection, table: Table, rows: Iterable[Row]) -> None:
    """Fails if a key is taken."""
    _write(connection, table, rows, "")


def put(connection: Connection, table: Table, rows: Iterable[Row]) -> None:
    """Of rows with the same key, the last stays, but for a value in a column that `is_kept`."""
    _write(connection, table, rows, _replacing(table))


def _write(connection: Connection, table: Table, rows: Iterable[Row], on_conflict: str) -> None:
    is_sqlite, rows = connection.dialect.name == "sqlite", iter(rows)
    into = f'INSERT INTO "{table.name}" ({_listed(table.c.keys())})'
    while batch := list(islice(rows, _ROWS_A_STATEMENT if is_sqlite else _ROWS_A_COPY)):
        if is_sqlite:
            # One step for all: the driver would give up the interpreter's lock for each row.
            values = ",".join([f"({','.join('?' * len(table.c))})"] * len(batch))
            statement, parameters = f"{into} VALUES {values}", tuple(chain.from_iterable(batch))
        else:
            if on_conflict:
                # PostgreSQL refuses a statement that would change a row twice.
                width = len(table.primary_key)
                batch = list({row[:width]: row for row in batch}.values())
            statement = f"{into} SELECT * FROM unnest({_arrays(table, connection.dialect)})"
            parameters = tuple(map(list, zip(*batch, strict=True)))
        connection.exec_driver_sql(statement + on_conflict, parameters)


def _arrays(table: Table, dialect: Dialect) -> str:
    kinds = (column.type.compile(dialect).partition(" COLLATE")[0] for column in table.c)
    return ", ".join(f"%b::{kind}[]" for kind in kinds)


@cache
def _replacing(table: Table) -> str:
    """The key's columns must come first."""

    def new_value(name: str) -> str:
        given = f'excluded."{name}"'
        is_kept = table.c[name].info.get("is_kept")
        return f'COALESCE("{table.name}"."{name}", {given})' if is_kept else given

    names, width = table.c.keys(), len(table.primary_key)
    changes = ", ".join(f'"{name}" = {new_value(name)}' for name in names[width:])
    return f" ON CONFLICT ({_listed(names[:width])}) DO UPDATE SET {changes}"


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
