"""Reading a job's output as it grows."""

from collections.abc import Callable, Iterator

from qherd.model.errors import ClusterError
from qherd.model.observation import Excerpt
from qherd.model.request import Stream
from qherd.model.work import Detail


class OutputCursor:
    def __init__(
        self, read: Callable[[str, int, Stream], Excerpt], ref: str, stream: Stream, offset: int = 0
    ) -> None:
        self._read, self._ref, self._offset = read, ref, offset
        self._stream: Stream = stream
        self._job: str | None = None
        self.has_found_file = False

    def catch_up(self, detail: Detail, *, tolerant: bool) -> Iterator[bytes]:
        """`tolerant` leaves what cannot be read just now for next time, if there will be one."""
        if not detail.job:
            return
        job = detail.job.job
        named = f"{job.cluster}:{job.parent or job.id}"
        if self._job not in (None, named):
            self._offset = 0
        self._job = named
        while True:
            try:
                excerpt = self._read(self._ref, self._offset, self._stream)
            except ClusterError:
                if tolerant and not detail.is_final:
                    return
                raise
            if excerpt.size is None:
                return
            self.has_found_file = True
            if excerpt.size < self._offset:
                # A requeued job starts its file afresh.
                self._offset = 0
                continue
            self._offset = excerpt.offset + len(excerpt.data)
            if excerpt.data:
                yield excerpt.data
            if self._offset >= excerpt.size or not excerpt.data:
                return
