"""Pages of jobs. What was worked out for a cluster is remembered until its next poll."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar, cast

from qherd.cache.ordering import merged_page, ordered
from qherd.cache.query import JobFilter, Texts, job_order, search_jobs, searched_texts, select_jobs
from qherd.cache.snapshot import Snapshot
from qherd.model.job import Job
from qherd.store.reader import Reader

Answer = TypeVar("Answer")

_QUICK_RUNS, _QUICK_ROWS, _QUICK_SCAN = 4, 500, 60_000
"""Up to here, work takes milliseconds, and a thread may wait longer than that for its turn."""
_LEAST_ROOM, _ROOM_A_JOB = 6_000_000, 30
"""In rows. It grows with the queues, or their own texts would push everything else out."""
_ROWS_AN_ENTRY = 100
_ROWS_A_TEXT = 12
"""An entry, and a searched text, count as this many rows of a list, which take 8 bytes each."""


class JobPages:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._kept: OrderedDict[tuple[tuple[Snapshot, ...], Hashable], tuple[Any, int]]
        self._kept = OrderedDict()
        self._rows, self._room = 0, _LEAST_ROOM
        self._under_way: dict[Hashable, asyncio.Task[Any]] = {}
        # More would only take turns, and starve the event loop.
        self._threads = ThreadPoolExecutor(2)

    async def page(
        self, snapshots: tuple[Snapshot, ...], wanted: JobFilter, limit: int | None, offset: int
    ) -> tuple[list[Job], int]:
        """The page, which the caller must not change, and how many there are in all."""
        key = (snapshots, (wanted, limit, offset))
        if known := self._kept.get(key):
            self._kept.move_to_end(key)
            page: tuple[list[Job], int] = known[0]
            return page
        terms = job_order(wanted.sort)
        runs = [run for s in snapshots if s.jobs for run in await self._selected(s, wanted)]
        total = sum(map(len, runs))
        stop = total if limit is None else min(offset + limit, total)
        return await self._remembered(
            *key,
            lambda: (merged_page(runs, terms, offset, stop), total),
            lambda page: len(page[0]),
            is_quick=len(runs) <= _QUICK_RUNS and stop - offset <= _QUICK_ROWS,
        )

    def forget_all_but(self, current: Collection[Snapshot]) -> None:
        self._room = max(_LEAST_ROOM, _ROOM_A_JOB * sum(len(s.jobs) for s in current))
        for key in [key for key in self._kept if not all(s in current for s in key[0])]:
            self._rows -= self._kept.pop(key)[1]

    async def _selected(self, snapshot: Snapshot, wanted: JobFilter) -> Sequence[list[Job]]:
        on, remembered = (snapshot,), self._remembered
        others_too = bool(wanted.everyone or wanted.users)
        whose = (others_too, None if others_too else wanted.owner)
        jobs = snapshot.shown_jobs
        if not others_too:
            own = partial(self._own, snapshot, wanted.owner)
            jobs = await remembered(on, whose, own, len, is_quick=wanted.owner is None)
        sort = partial(ordered, jobs, job_order(wanted.sort))
        chosen = await remembered(on, (whose, "sorted", wanted.sort), sort, len)
        if wanted.search:
            texts = await remembered(
                on, (whose, "texts"), partial(searched_texts, jobs), _text_rows
            )
            search = partial(search_jobs, chosen, texts, wanted.search)
            question = (whose, "found", wanted.sort, wanted.search)
            chosen = await remembered(on, question, search, len, is_quick=len(jobs) <= _QUICK_SCAN)
        return await remembered(
            on,
            wanted,
            lambda: select_jobs(chosen, wanted),
            lambda runs: sum(len(run) for run in runs if run is not chosen),
            is_quick=len(chosen) <= (_QUICK_ROWS if wanted.fold else _QUICK_SCAN),
        )

    def _own(self, snapshot: Snapshot, owner: str | None) -> list[Job]:
        if owner is None:
            return snapshot.own_jobs
        ids = list({job.parent or job.id for job in snapshot.own_jobs})
        # The newest work comes first, and it is the one that has an id which was used twice.
        works = self._reader.work_with("job", ids, cluster=[snapshot.cluster.name])
        owners = {work.job: work.owner for work in reversed(works)}
        return [job for job in snapshot.own_jobs if owners.get(job.parent or job.id) == owner]

    async def _remembered(
        self,
        snapshots: tuple[Snapshot, ...],
        question: Hashable,
        work_out: Callable[[], Answer],
        rows_in: Callable[[Answer], int],
        is_quick: bool = False,
    ) -> Answer:
        """A thousand clients with one question cost one answer."""
        key = (snapshots, question)
        if key in self._kept:
            self._kept.move_to_end(key)
            return cast(Answer, self._kept[key][0])

        def keep(found: Answer) -> Answer:
            rows = rows_in(found) + _ROWS_AN_ENTRY
            while self._kept and self._rows + rows > self._room:
                self._rows -= self._kept.popitem(last=False)[1][1]
            self._kept[key] = found, rows
            self._rows += rows
            return found

        async def work_aside() -> Answer:
            try:
                return keep(await asyncio.wrap_future(self._threads.submit(work_out)))
            finally:
                del self._under_way[key]

        if is_quick:
            return keep(work_out())
        if key not in self._under_way:
            self._under_way[key] = asyncio.create_task(work_aside())
        return cast(Answer, await asyncio.shield(self._under_way[key]))


def _text_rows(texts: Texts) -> int:
    return len(texts.lines) * _ROWS_A_TEXT
