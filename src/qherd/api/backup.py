"""The route that backs the store up."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import BinaryIO

from litestar import post
from litestar.response import Stream

from qherd.api.auditing import VITAL
from qherd.api.common import Call, service_of
from qherd.store.database import StoreError

_SQLITE = "application/vnd.sqlite3"
_CHUNK = 1 << 20


@post(
    "/backup",
    summary="Get a consistent copy of the store, as a SQLite file",
    description="It holds the scripts and environments of unfinished work.",
    status_code=200,
    media_type=_SQLITE,
    opt=VITAL,
)
async def backup(request: Call) -> Stream:
    service = service_of(request)
    try:
        with tempfile.NamedTemporaryFile(dir=service.home.scratch()) as draft:
            await service.journal.back_up(Path(draft.name))
            # It has no name from here on, so nothing is left however the request ends.
            copy = Path(draft.name).open("rb")  # noqa: SIM115
    except OSError as error:
        raise StoreError(f"cannot make a copy in {service.home.state}: {error}") from error
    size = os.fstat(copy.fileno()).st_size
    return Stream(_chunks(copy), media_type=_SQLITE, headers={"Content-Length": str(size)})


async def _chunks(file: BinaryIO) -> AsyncIterator[bytes]:
    with file:
        while chunk := await asyncio.to_thread(file.read, _CHUNK):
            yield chunk


ROUTES = (backup,)
