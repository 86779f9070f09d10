"""Opening the database, and bringing its schema up to date."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import DBAPIError

from qherd.model.errors import QherdError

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
    # Errors must not quote the values, which can hold a job's environment.
    engine = create_engine(URL.create("sqlite", database=str(path)), hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    # Left to itself, the driver would run a migration's statements outside the transaction.
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))

    config = Config()
    migrations = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", migrations.replace("%", "%%"))
    with transaction(engine) as connection:
        config.attributes["connection"] = connection
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise StoreError(f"{path} was written by a newer qherd: {error}") from error
    return engine


@contextlib.contextmanager
def transaction(engine: Engine) -> Iterator[Connection]:
    try:
        with engine.begin() as connection:
            yield connection
    except DBAPIError as error:
        raise StoreError(f"cannot use {engine.url.database}: {error.orig}") from error
