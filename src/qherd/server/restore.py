"""`qherd restore`, which has the home and the store to itself while it runs."""

import contextlib
import math
import tempfile
from pathlib import Path

from sqlalchemy import Engine

from qherd.config import load_settings
from qherd.control.work.ageing import age
from qherd.home import Home
from qherd.model.errors import Conflict, Invalid, QherdError
from qherd.model.units import now
from qherd.store import backup
from qherd.store.database import StoreError, name_of, open_database
from qherd.store.postgres import Lease


def restore(home: Home, file: Path) -> None:
    settings = load_settings(home.config_file).store
    # No server can have gone on from the home's own file, so nothing in that is in doubt.
    is_move = home.database.exists() and file.samefile(home.database)
    if is_move and not settings.url:
        raise Invalid(f"{file} is the store itself; to move it to PostgreSQL, set store.url first")
    notes: list[str] = []
    losses: list[str] = []

    def amend(copy: Engine) -> None:
        notes.extend([] if is_move else age(copy, now()))

    with contextlib.ExitStack() as stack:
        if is_move:
            open_database(file).dispose()
        if settings.url:
            lease = Lease(settings, losses.append, longest_write=math.inf)
            engine = lease.acquire()
            stack.callback(lease.release)
        else:
            engine = open_database(home.database)
            stack.callback(engine.dispose)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=home.scratch())))
        if is_move:
            # Retired first, so that even after a crash no two stores have the same work to send.
            file = file.rename(file.with_name(f"moved-{now():%Y%m%dT%H%M%S}.db"))
        try:
            backup.restore(file, scratch / "copy.db", engine, amend)
        except QherdError as error:
            if is_move and losses:
                raise StoreError(f"{error}; the old store is now {file}") from None
            if is_move:
                file.rename(home.database)
            if isinstance(error, Conflict):
                remedy = "name a new database in store.url" if settings.url else "move it away"
                raise Conflict(f"{error}; {remedy}, and restore before any other command") from None
            raise
    print(f"Restored into {name_of(engine)}.", *notes, sep="\n")
    if is_move:
        print(f"The old store is now {file}, which you may remove.")
