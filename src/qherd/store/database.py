"""Opening the database, bringing its schema up to date, and transactions."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import DBAPIError, TimeoutError

from qherd.model.errors import QherdError

BACKUP_MARK = 0x71686264
"""The `application_id` of a SQLite file that is a backup."""

_PRAGMAS = (
    "journal_mode=WAL",
    # A submission's intent must survive a power cut.
    "synchronous=FULL",
    # An erased environment must not linger in free pages.
    "secure_delete=ON",
    "journal_size_limit=4194304",
)


class StoreError(QherdError):
    http_status = 503


def open_database(path: Path) -> Engine:
    path.touch(0o600)
    engine = sqlite_engine(path, _PRAGMAS)
    with transaction(engine) as connection:
        if connection.exec_driver_sql("PRAGMA application_id").scalar() == BACKUP_MARK:
            raise StoreError(
                f"{path} is a backup, whose work may have been submitted since; "
                "move it elsewhere and give it to `qherd restore`"
            )
    migrate(engine)
    return engine


def sqlite_engine(path: Path, pragmas: tuple[str, ...] = ()) -> Engine:
    # Errors must not quote the values, which can hold a job's environment.
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        hide_parameters=True,
        max_overflow=-1,
        execution_options={"name": str(path)},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")

    # Left to itself, the driver would run a migration's statements outside the transaction.
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


def name_of(engine: Engine) -> str:
    return str(engine.get_execution_options()["name"])


def migrate(engine: Engine) -> None:
    config = Config()
    migrations = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", migrations.replace("%", "%%"))
    with transaction(engine) as connection:
        config.attributes["connection"] = connection
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise StoreError(f"{name_of(engine)} was written by a newer qherd: {error}") from error


@contextlib.contextmanager
def transaction(engine: Engine) -> Iterator[Connection]:
    try:
        with engine.begin() as connection:
            yield connection
    except (DBAPIError, TimeoutError) as error:
        raise failure(name_of(engine), getattr(error, "orig", error)) from None


@contextlib.contextmanager
def writing(engine: Engine) -> Iterator[Connection]:
    """A transaction that only the leader can make. If this raises, nothing was stored."""
    lease = engine.get_execution_options().get("lease")
    with transaction(engine) as connection, contextlib.ExitStack() as stack:
        if lease:
            stack.enter_context(lease.fenced(connection))
        yield connection


def failure(database: str, error: BaseException) -> StoreError:
    """PostgreSQL's further lines can quote a row."""
    cause = " ".join(str(error).partition("\n")[0].split())
    return StoreError(f"cannot use {database}: {cause}")
