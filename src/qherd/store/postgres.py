"""PostgreSQL, and the lease by which one server at a time leads on it.

A session's advisory lock says who leads. The database ends a session that has been silent for the
length of the lease, and the holder gives up somewhat sooner. Each new holder raises the epoch,
which every write checks, so that one who has not noticed its loss can store nothing.
"""

import contextlib
import os
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, Engine, create_engine
from sqlalchemy.exc import DBAPIError

from qherd.config.store import StoreSettings
from qherd.store.database import StoreError, failure, migrate, transaction
from qherd.store.tables import counters

_LOCK = int.from_bytes(b"qherd")
_WORKER = "qherd"
_OLDEST_VERSION = 14
_TRUSTED_PART = 0.8
_BEATS_A_LEASE = 10
_EPOCH = counters.c.name == "epoch"
_HOLDER = f"""
    SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND datname = current_database()
    AND (classid::bigint << 32) + objid::bigint = {_LOCK}
"""
# A frozen leader may have left a write open, and with it a lock on the epoch.
_END_LEFTOVERS = f"""
    SELECT pg_terminate_backend(pid, 1000) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND application_name = '{_WORKER}'
"""


class LedByAnother(StoreError):
    pass


class Lease:
    """`on_loss` is called once, from any thread. All that the server holds in memory is then void."""

    def __init__(
        self, settings: StoreSettings, on_loss: Callable[[str], None], longest_write: float = 300
    ) -> None:
        self._settings, self._on_loss, self._longest_write = settings, on_loss, longest_write
        self._trusted_until = 0.0
        self._writing_since: float | None = None
        self._epoch = 0
        self._over = threading.Lock()
        self._engine: Engine | None = None
        self._keeper: threading.Thread | None = None
        self._line: socket.socket | None = None

    def acquire(self) -> Engine:
        """Blocks, and raises `StoreError` with the reason why this server cannot lead now."""
        try:
            session = self._lock()
        except psycopg.Error as error:
            raise failure(self._settings.database, error) from None
        self._line = socket.socket(fileno=os.dup(session.fileno()))
        self._keeper = threading.Thread(target=self._keep, args=[session], daemon=True)
        self._keeper.start()
        self._engine = engine = create_engine(
            "postgresql+psycopg://",
            creator=lambda: self._connect(_WORKER),
            hide_parameters=True,
            pool_pre_ping=True,
            isolation_level="READ COMMITTED",
            execution_options={"name": self._settings.database, "lease": self},
        )
        try:
            migrate(engine)
            with transaction(engine) as connection:
                raised = counters.update().where(_EPOCH).values(value=counters.c.value + 1)
                self._epoch = connection.execute(raised.returning(counters.c.value)).scalar_one()
                # Or a server that was frozen up to here could fence off its successor.
                self._insist()
        except BaseException:
            self.release()
            raise
        return engine

    def release(self) -> None:
        self._over.acquire(blocking=False)
        if self._engine:
            self._engine.dispose()
        if self._line and self._keeper:
            with contextlib.suppress(OSError), self._line:
                self._line.shutdown(socket.SHUT_RDWR)
            self._keeper.join()

    def check(self) -> float:
        """The seconds for which no other server can lead. With none left, the lease is lost."""
        clock, writing_since = time.monotonic(), self._writing_since
        if clock >= self._trusted_until:
            self._lose("the lease could not be renewed in time")
        elif writing_since and clock - writing_since > self._longest_write:
            self._lose("a write hangs")
        return 0 if self._over.locked() else self._trusted_until - clock

    @contextlib.contextmanager
    def fenced(self, connection: Connection) -> Iterator[None]:
        """Commits at its end. The shared lock keeps the epoch from moving on until then."""
        self._insist()
        self._writing_since = time.monotonic()
        try:
            epoch = counters.select().where(_EPOCH).with_for_update(read=True)
            if connection.execute(epoch).one().value != self._epoch:
                self._lose("another server has taken over")
                self._insist()
            yield
            try:
                connection.commit()
            except DBAPIError:
                self._lose("it is not known whether a change was stored")
                raise
        finally:
            self._writing_since = None

    def _insist(self) -> None:
        if not self.check():
            raise StoreError(f"this server no longer leads on {self._settings.database}")

    def _lose(self, why: str) -> None:
        if self._over.acquire(blocking=False):
            self._on_loss(why)

    def _lock(self) -> psycopg.Connection[Any]:
        database, name = self._settings.database, f"process {os.getpid()} on {socket.gethostname()}"
        with contextlib.ExitStack() as stack:
            session = stack.enter_context(contextlib.closing(self._connect(name)))
            session.autocommit = True
            if session.info.server_version < _OLDEST_VERSION * 10_000:
                raise StoreError(f"{database} is too old: qherd needs version {_OLDEST_VERSION}")
            if session.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
                raise StoreError(f"{database} cannot hold every name: create it with ENCODING UTF8")
            session.execute(f"SET idle_session_timeout = {self._settings.lease * 1000:.0f}")
            asked_at = time.monotonic()
            if session.execute(f"SELECT pg_try_advisory_lock({_LOCK})").fetchone() != (True,):
                [holder] = session.execute(_HOLDER).fetchone() or ["another server"]
                raise LedByAnother(f"{holder} leads on {database}")
            self._renew(asked_at)
            session.execute(_END_LEFTOVERS)
            stack.pop_all()
            return session

    def _renew(self, asked_at: float) -> None:
        self._trusted_until = asked_at + _TRUSTED_PART * self._settings.lease

    def _keep(self, session: psycopg.Connection[Any]) -> None:
        # A session that the database ends becomes readable, so the loss is known at once.
        ending = select.poll()
        ending.register(session.fileno(), select.POLLIN)
        with contextlib.closing(session):
            try:
                while self.check():
                    asked_at = time.monotonic()
                    session.execute("SELECT 1")
                    self._renew(asked_at)
                    ending.poll(1000 * self._settings.lease / _BEATS_A_LEASE)
            except psycopg.Error as error:
                self._lose(str(failure(self._settings.database, error)))

    def _connect(self, name: str) -> psycopg.Connection[Any]:
        patience = max(int(self._settings.lease), 10)
        defaults = {
            "connect_timeout": 10,
            "target_session_attrs": "read-write",
            "keepalives_idle": patience,
            "tcp_user_timeout": 2000 * patience,
        }
        given = conninfo_to_dict(self._settings.url or "")
        options: dict[str, Any] = defaults | given
        options |= {"application_name": name, "client_encoding": "UTF8"}
        # A prepared statement's general plan would not suit filters as uneven as `state`.
        connection = psycopg.connect(prepare_threshold=None, **options)
        # A submission's intent must survive a power cut.
        connection.execute("SET synchronous_commit = on")
        # Compiling a query takes longer than any of these takes to run.
        connection.execute("SET jit = off")
        connection.commit()
        return connection
