"""Jobs' output. All who follow one file share one bounded read."""

import asyncio
import time
from collections import OrderedDict

from qherd.control.clusters.fleet import Fleet
from qherd.control.work.references import References
from qherd.model.errors import Conflict
from qherd.model.job import ENDED, QUEUED, Job
from qherd.model.observation import Excerpt
from qherd.model.request import Stream
from qherd.transport.files import Files

LARGEST_READ = 8 << 20
_KEPT_TAIL = 1 << 20
_FILES_KEPT = 32
_REMOTE_PAUSE = 2.0
_LOCAL_PAUSE = 0.2


class _Tail:
    """The end of one file, as last read."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.excerpt: Excerpt | None = None
        self.read_at = 0.0
        self.was_final = False

    def covers(self, offset: int) -> bool:
        known = self.excerpt
        if known is None or known.size is None:
            return known is not None
        start = max(known.size + offset, 0) if offset < 0 else offset
        return known.offset <= start <= known.size

    def cut(self, offset: int) -> Excerpt:
        assert self.excerpt
        known = self.excerpt
        if known.size is None:
            return Excerpt(max(offset, 0), b"", None)
        start = max(known.size + offset, 0) if offset < 0 else offset
        return Excerpt(start, known.data[start - known.offset :], known.size)

    def extend(self, new: Excerpt) -> None:
        """Keeps what was read if it reaches the end of the file."""
        old = self.excerpt
        if new.size is not None and new.offset + len(new.data) != new.size:
            self.excerpt = None
            return
        joined = old.data + new.data if old and old.size == new.offset else new.data
        kept = joined[-_KEPT_TAIL:]
        self.excerpt = Excerpt((new.size or 0) - len(kept), kept, new.size)


class Logs:
    def __init__(self, fleet: Fleet, references: References) -> None:
        self._fleet, self._references = fleet, references
        self._tails: OrderedDict[tuple[str, str], _Tail] = OrderedDict()

    async def read(self, ref: str, stream: Stream, offset: int) -> Excerpt:
        """A negative offset counts from the end. A job that has not started has no file yet."""
        parts = await self._references.parts(ref)
        if not parts:
            return Excerpt(0, b"", None)
        job = _sole_writer(ref, parts)
        if job.state in QUEUED or (job.state in ENDED and not job.started_at and not job.stdout):
            return Excerpt(0, b"", None)
        backend = self._fleet.poller(job.cluster).backend
        if not (path := await backend.output_path(job, stream)):
            raise Conflict(f"the scheduler does not say where {job.ref} writes its output")
        if stream == "stderr" and path == await backend.output_path(job, "stdout"):
            return Excerpt(0, b"", None)
        pause = _REMOTE_PAUSE if backend.settings.ssh else _LOCAL_PAUSE
        return await self._shared_read(
            backend.files, (job.cluster, path), offset, pause, job.state in ENDED
        )

    async def _shared_read(
        self, files: Files, key: tuple[str, str], offset: int, pause: float, is_final: bool
    ) -> Excerpt:
        tail = self._tails.setdefault(key, _Tail())
        self._tails.move_to_end(key)
        if len(self._tails) > _FILES_KEPT:
            self._tails.popitem(last=False)
        async with tail.lock:
            is_recent = time.monotonic() - tail.read_at < pause and tail.was_final >= is_final
            if tail.covers(offset) and is_recent:
                return tail.cut(offset)
            read_at = time.monotonic()
            excerpt = await files.read(key[1], offset, LARGEST_READ)
            # A reader that is far behind must not take the end away from those that keep up.
            if excerpt.size is None or excerpt.offset + len(excerpt.data) >= excerpt.size:
                tail.extend(excerpt)
                tail.read_at, tail.was_final = read_at, is_final
            return excerpt


def _sole_writer(ref: str, parts: list[Job]) -> Job:
    if parts[0].array_tasks and sum(part.tasks for part in parts) > 1:
        started = [part for part in parts if part.started_at and part.tasks == 1] or parts
        raise Conflict(f"{ref} is an array; name one of its tasks, such as {started[0].ref}")
    return min(parts, key=lambda part: part.id)
