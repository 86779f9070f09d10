"""Input files, kept on the server from their upload until their work has no more need of them."""

import asyncio
import re
import secrets
import tarfile
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Collection
from pathlib import Path, PurePosixPath

from qherd.model.errors import Invalid, NotFound
from qherd.model.request import MOST_INPUTS, TOO_MANY_INPUTS
from qherd.store.database import StoreError

_UNCLAIMED_FOR = 3600
_CHUNK = 1 << 20


class Uploads:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        directory.mkdir(0o700, exist_ok=True)

    async def receive(self, chunks: AsyncIterable[bytes]) -> str:
        """Takes an uncompressed tar archive of files and directories, and returns its id."""
        path = self._directory / secrets.token_hex(16)
        try:
            with path.open("wb") as file:
                async for chunk in chunks:
                    await asyncio.to_thread(file.write, chunk)
            await asyncio.to_thread(_check_archive, path)
        except BaseException as error:
            path.unlink(missing_ok=True)
            if isinstance(error, OSError):
                raise StoreError(f"cannot keep the upload in {self._directory}: {error}") from error
            raise
        return path.name

    def path(self, upload: str) -> Path:
        path = self._directory / upload
        if not (re.fullmatch("[0-9a-f]{32}", upload) and path.exists()):
            raise NotFound(f"there is no upload {upload!r}; unused ones are kept for an hour")
        return path

    async def chunks(self, upload: str, progress: Callable[[float], None]) -> AsyncIterator[bytes]:
        path = self.path(upload)
        size = path.stat().st_size
        with path.open("rb") as file:
            while chunk := await asyncio.to_thread(file.read, _CHUNK):
                yield chunk
                progress(file.tell() / size)

    def sweep(self, in_use: Collection[str | None]) -> None:
        for path in self._directory.iterdir():
            if path.name not in in_use and time.time() - path.stat().st_mtime > _UNCLAIMED_FOR:
                path.unlink()


def _check_archive(path: Path) -> None:
    try:
        with tarfile.open(path, "r:") as archive:
            for count, member in enumerate(archive, 1):
                if count > MOST_INPUTS:
                    raise Invalid(TOO_MANY_INPUTS)
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts:
                    raise Invalid(f"the input {member.name!r} lies outside the working directory")
                if not (member.isfile() or member.isdir()):
                    raise Invalid(f"the input {member.name!r} is neither a file nor a directory")
    except tarfile.TarError as error:
        raise Invalid(f"the upload is not an uncompressed tar archive: {error}") from error
