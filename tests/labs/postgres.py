"""A private PostgreSQL on loopback, which asks for a password.

For a test on it, import `postgres` and `postgres_url`, and `qherd.configure(store={"url": ...})`.
To run any test that uses the harness on it, give pytest `-p tests.labs.on_postgres`.
"""

import contextlib
import itertools
import os
import pwd
import signal
import subprocess
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest

from tests.conftest import lab_directory, require
from tests.labs.daemons import SYSTEM_PATH, free_ports, until

PASSWORD = "s3cret/p@ss word"
_FOLDERS = [*sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)]
_FOLDERS += map(Path, SYSTEM_PATH.split(":"))
_PROGRAMS = next((folder for folder in _FOLDERS if (folder / "initdb").exists()), None)


class Postgres:
    def __init__(self, root):
        self.root, self.port, self.process = root, free_ports(), None
        self._names = (f"db{number}" for number in itertools.count(1))
        self._options = {"cwd": root, "stdin": subprocess.DEVNULL}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(root, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        (root / "password").write_text(PASSWORD)
        (root / "password").chmod(0o644)
        options = "-D data -U admin -A scram-sha-256 --pwfile password -E UTF8 --locale C --no-sync"
        subprocess.run(
            [_PROGRAMS / "initdb", *options.split()],
            check=True,
            capture_output=True,
            **self._options,
        )
        self.start()
        # As little as a real site would grant.
        self.sql(f"CREATE ROLE qherd LOGIN PASSWORD '{PASSWORD}'")

    def start(self):
        settings = f"-D data -p {self.port} -h 127.0.0.1 -F -c unix_socket_directories="
        with (self.root / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [_PROGRAMS / "postgres", *settings.split()], stdout=log, stderr=log, **self._options
            )
        until(self._answers)

    def _answers(self):
        assert self.process.poll() is None, (self.root / "log").read_text()
        with contextlib.suppress(psycopg.OperationalError):
            return self.sql("SELECT 1")

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()

    @contextlib.contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def url(self, database, user="qherd"):
        return f"postgresql://{user}:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        name = next(self._names)
        self.sql(f"CREATE DATABASE {name} OWNER qherd TEMPLATE template0 {options}")
        return self.url(name)

    def sql(self, statement, url=None):
        with psycopg.connect(url or self.url("postgres", "admin"), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None


@contextlib.contextmanager
def running_postgres():
    require(_PROGRAMS, "not installed: postgresql")
    with lab_directory() as root:
        lab = Postgres(root)
        try:
            yield lab
        finally:
            lab.stop()


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as lab:
        yield lab


@pytest.fixture
def postgres_url(postgres):
    """Of an empty database."""
    return postgres.new_database()
