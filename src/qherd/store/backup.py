"""Copying a whole store to a SQLite file, and from one."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path

from sqlalchemy import Connection, Engine, MetaData, Table, func, select

from qherd.model.errors import Conflict, Invalid
from qherd.store.bulk import add
from qherd.store.database import (
    BACKUP_MARK,
    failure,
    migrate,
    name_of,
    sqlite_engine,
    transaction,
    writing,
)
from qherd.store.tables import counters

# A copy that is cut short is thrown away.
_SCRATCH_PRAGMAS = ("journal_mode=OFF", "synchronous=OFF")
_ROWS_AT_ONCE = 2000


def back_up(engine: Engine, path: Path) -> None:
    """Fills an empty file with the store as it stood at one moment. Writes go on meanwhile."""
    try:
        if engine.dialect.name == "sqlite":
            with contextlib.closing(engine.raw_connection()) as source:
                source.cursor().execute("VACUUM INTO ?", [str(path)])
        else:
            steady = engine.execution_options(isolation_level="REPEATABLE READ")
            with _scratch(path) as copy, transaction(steady) as old, transaction(copy) as new:
                _copy(old, new)
        with contextlib.closing(sqlite3.connect(path)) as finished:
            finished.execute(f"PRAGMA application_id={BACKUP_MARK}")
    except sqlite3.Error as error:
        raise failure(str(path), error) from None


def restore(file: Path, scratch: Path, engine: Engine, amend: Callable[[Engine], None]) -> None:
    """All or nothing. `amend` sees a copy in `scratch`, an empty file; `file` is only read."""
    with transaction(engine) as connection:
        tables = (table for table in _tables(connection) if table.name != counters.name)
        if any(connection.execute(select(1).select_from(t).limit(1)).first() for t in tables):
            raise Conflict(f"{name_of(engine)} is not empty")
    try:
        with contextlib.closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as given:
            given.execute(
                "SELECT version_num, seq, number FROM alembic_version, events, work LIMIT 0"
            )
            if given.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("it is damaged")
            try:
                given.execute("VACUUM INTO ?", [str(scratch)])
            except sqlite3.OperationalError as error:
                raise failure(str(scratch), error) from None
    except sqlite3.Error as error:
        raise Invalid(f"{file} is not a whole backup of qherd's: {error}") from error
    with _scratch(scratch, name=file) as copy:
        amend(copy)
        with transaction(copy) as old, writing(engine) as new:
            _copy(old, new)


@contextlib.contextmanager
def _scratch(path: Path, name: Path | None = None) -> Iterator[Engine]:
    engine = sqlite_engine(path, _SCRATCH_PRAGMAS)
    engine.update_execution_options(name=str(name or path))
    try:
        migrate(engine)
        yield engine
    finally:
        engine.dispose()


def _tables(connection: Connection) -> list[Table]:
    """As the database has them, so that no table can be forgotten."""
    found = MetaData()
    found.reflect(connection)
    return [table for table in found.sorted_tables if table.name != "alembic_version"]


def _copy(old: Connection, new: Connection) -> None:
    """The tables are those of the SQLite side, since PostgreSQL may hold others' as well."""
    from_sqlite = old.dialect.name == "sqlite"
    own = {table.name for table in _tables(old if from_sqlite else new)}
    sources = {table.name: table for table in _tables(old)}
    for table in (table for table in _tables(new) if table.name in own):
        source = sources[table.name]
        query = select(*(source.c[column.name] for column in table.c))
        if table.name == counters.name:
            # The epoch belongs to the database, not to its contents.
            new.execute(table.delete().where(table.c.name != "epoch"))
            query = query.where(source.c.name != "epoch")
        rows = old.execute(query.execution_options(yield_per=_ROWS_AT_ONCE))
        # An index is made from sorted rows several times faster than row by row.
        for index in table.indexes:
            index.drop(new)
        add(new, table, map(tuple, rows))
        for index in table.indexes:
            index.create(new)
        if new.dialect.name != "sqlite" and (serial := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, serial.name)
            new.execute(select(func.setval(sequence, func.max(serial))))
