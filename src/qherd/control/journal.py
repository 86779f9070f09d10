"""The one way in which state changes: stored first, then shown, with its events in step."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Coroutine
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from msgspec.json import encode
from msgspec.structs import replace
from sqlalchemy import Connection, Engine

from qherd.config import Retention
from qherd.model.change import Change
from qherd.model.errors import Invalid
from qherd.model.event import KINDS
from qherd.model.units import now
from qherd.store import writer
from qherd.store.backup import back_up
from qherd.store.database import transaction, writing
from qherd.store.reader import Reader

Entry = tuple[int, str, str | None, bytes]
"""An event's number, kind, cluster and JSON."""

Result = TypeVar("Result")
_RECENT = 2000


async def to_the_end(steps: Coroutine[Any, Any, Result]) -> Result:
    """They go on if the caller is cancelled, and their failure then concerns nobody."""
    task = asyncio.create_task(steps)
    task.add_done_callback(lambda task: task.cancelled() or task.exception())
    return await asyncio.shield(task)


class Journal:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.reader = Reader(engine)
        self.first, self.seq = self.reader.event_range()
        self._recent: deque[Entry] = deque(maxlen=_RECENT)
        self._writing = asyncio.Lock()
        self._advanced = asyncio.Event()
        self._has_traces = True

    async def commit(self, change: Change, publish: Callable[[], None]) -> None:
        """`publish` runs in the same instant in which `seq` moves on, or not at all.

        Once begun, this finishes even if the caller is cancelled.
        """
        await to_the_end(self._commit(change, publish))

    async def _commit(self, change: Change, publish: Callable[[], None]) -> None:
        async with self._writing:
            entries = await asyncio.to_thread(self._write, change)
            self._recent += entries
            self.seq += len(entries)
            publish()
            self.wake_readers()
            if self._has_traces:
                self._has_traces = not await asyncio.to_thread(writer.erase_traces, self._engine)

    def _write(self, change: Change) -> list[Entry]:
        events = [replace(event, seq=seq) for seq, event in enumerate(change.events, self.seq + 1)]
        bodies = [encode(event) for event in events]
        writer.write(self._engine, replace(change, events=events), bodies, now())
        return [(e.seq, e.kind, e.cluster, body) for e, body in zip(events, bodies, strict=True)]

    async def store(self, write: Callable[[Connection], Result]) -> Result:
        """One transaction, in turn with every other write, for tables that make no events."""

        def transact() -> Result:
            with writing(self._engine) as connection:
                return write(connection)

        return await self._in_turn(transact)

    async def _in_turn(self, work: Callable[[], Result]) -> Result:
        async def run() -> Result:
            async with self._writing:
                return await asyncio.to_thread(work)

        return await to_the_end(run())

    async def load(self, read: Callable[[Connection], Result]) -> Result:
        def transact() -> Result:
            with transaction(self._engine) as connection:
                return read(connection)

        return await asyncio.to_thread(transact)

    async def settled(self) -> None:
        """Returns when every commit that has begun is over."""
        async with self._writing:
            pass

    def wake_readers(self) -> None:
        self._advanced.set()
        self._advanced = asyncio.Event()

    async def changed(self) -> None:
        """Returns at the next commit."""
        await self._advanced.wait()

    def can_resume(self, after: int) -> bool:
        return self.first - 1 <= after <= self.seq

    async def read(self, after: int, limit: int = _RECENT) -> list[Entry]:
        """The next events. Subscribers that keep up never touch the store."""
        if after >= self.seq:
            return []
        if self._recent and self._recent[0][0] <= after + 1:
            start = after + 1 - self._recent[0][0]
            return list(islice(self._recent, start, start + limit))
        entries = await asyncio.to_thread(
            self.reader.events, after=after, through=self.seq, limit=limit
        )
        if entries and entries[0][0] > after + 1:
            # They have just been pruned, which `can_resume` must know from now on.
            self.first = max(self.first, entries[0][0])
        return entries

    async def prune(self, retention: Retention) -> None:
        steps = writer.pruning(self._engine, retention, now())
        while await self._in_turn(lambda: next(steps, False)):
            pass
        self.first, _ = await asyncio.to_thread(self.reader.event_range)

    async def erase_traces(self) -> None:
        """If that cannot be done now, it is tried again after each commit."""
        async with self._writing:
            self._has_traces = not await asyncio.to_thread(writer.erase_traces, self._engine)

    async def back_up(self, path: Path) -> None:
        await asyncio.to_thread(back_up, self._engine, path)

    async def close(self) -> None:
        async with self._writing:
            self._engine.dispose()


def event_kinds(words: Collection[str]) -> set[str]:
    """Each word is a kind, such as `job.ended`, or a topic, such as `job`."""
    kinds = set()
    for word in words:
        if not (named := [kind for kind in KINDS if word in (kind, kind.partition(".")[0])]):
            raise Invalid(f"{word!r} is not a kind of event; the kinds are {', '.join(KINDS)}")
        kinds.update(named)
    return kinds
