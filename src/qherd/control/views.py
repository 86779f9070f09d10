"""Answers to listings. They read the cache or the store, and never ask a scheduler themselves."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from functools import partial

from qherd.cache.query import JobFilter
from qherd.control.clusters.fleet import Fleet
from qherd.control.clusters.poller import Poller
from qherd.control.job_pages import JobPages
from qherd.control.journal import Journal
from qherd.control.work.ledger import Ledger
from qherd.model.cluster import Cluster, Queue, QueueSample
from qherd.model.errors import Invalid
from qherd.model.event import State
from qherd.model.job import Job
from qherd.model.observation import Scope
from qherd.model.work import WORK_ENDS, Work, WorkState
from qherd.store.database import StoreError
from qherd.store.reader import Page

_TRIES_TO_STORE = 100
_WORK_GROUPS: dict[str, set[str]] = {
    "active": {state.value for state in WorkState} - WORK_ENDS,
    "ended": WORK_ENDS,
    **{state.value: {state.value} for state in WorkState},
}


class Views:
    def __init__(self, fleet: Fleet, ledger: Ledger, journal: Journal) -> None:
        self._fleet, self._ledger, self._journal = fleet, ledger, journal
        self._pages = JobPages(journal.reader)

    async def look(self, names: Sequence[str], scope: Scope, fresh: bool) -> list[Poller]:
        pollers = await self._fleet.select(names)
        for poller in pollers:
            if scope is Scope.EVERYTHING:
                poller.note_reader()
        if fresh:
            await asyncio.gather(*(poller.refresh(scope) for poller in pollers))
        for poller in pollers:
            await poller.first_look()
        return pollers

    async def look_back(self, names: Sequence[str], scope: Scope, fresh: bool) -> list[Poller]:
        """As `look`, but the names may be of clusters that have since been removed."""
        current = {poller.name for poller in await self._fleet.select()}
        for name in set(names) - current:
            if not await asyncio.to_thread(self._journal.reader.records, name, Cluster):
                self._fleet.poller(name)
        present = [name for name in names if name in current]
        return await self.look(present, scope, fresh) if present or not names else []

    async def clusters(self, names: Sequence[str], fresh: bool) -> list[Cluster]:
        return [poller.cluster for poller in await self.look(names, Scope.ROUTINE, fresh)]

    async def queues(self, names: Sequence[str], fresh: bool) -> list[Queue]:
        return _queues(await self.look(names, Scope.EVERYTHING, fresh))

    async def jobs(
        self, names: Sequence[str], wanted: JobFilter, fresh: bool, page: Page
    ) -> tuple[list[Job], int]:
        """The page, which the caller must not change, and how many there are in all."""
        scope = Scope.EVERYTHING if wanted.everyone or wanted.users else Scope.ROUTINE
        snapshots = tuple(poller.snapshot for poller in await self.look(names, scope, fresh))
        return await self._pages.page(snapshots, wanted, page.limit, page.offset)

    def forget_old_answers(self) -> None:
        self._pages.forget_all_but({poller.snapshot for poller in self._fleet.pollers.values()})

    async def state(self, pollers: Sequence[Poller]) -> State:
        """Shows nothing that an event after `seq` will announce."""
        names = {poller.name for poller in pollers} | {None}
        monitors = [self._fleet.monitors[poller.name] for poller in pollers]
        for _ in range(_TRIES_TO_STORE):
            rosters = [monitor.catch_up() for monitor in monitors]
            if not (behind := [monitor for monitor in monitors if monitor.has_unstored_events]):
                break
            for monitor in behind:
                await monitor.store()
        else:
            raise StoreError("the news of nodes cannot be stored, so no snapshot can be given")
        # From the last check on, there is no turn of the event loop in which anything could change.
        return State(
            seq=self._journal.seq,
            clusters=[poller.cluster for poller in pollers],
            queues=_queues(pollers),
            nodes=[node for roster in rosters for node in roster.nodes.values()],
            jobs=[job for poller in pollers for job in poller.snapshot.shown_jobs],
            work=[o.work for o in self._ledger.orders.values() if o.work.cluster in names],
        )

    async def history(
        self,
        names: Sequence[str],
        wanted: JobFilter,
        since: datetime | None,
        page: Page,
        fresh: bool,
    ) -> list[Job]:
        others_too = wanted.everyone or wanted.users
        scope = Scope.EVERYTHING if others_too and fresh else Scope.ROUTINE
        pollers = await self.look_back(names, scope, fresh)
        accounts = {poller.name: poller.snapshot.cluster.user for poller in pollers}
        return await asyncio.to_thread(
            self._journal.reader.ended_jobs,
            page,
            accounts=None if others_too else accounts,
            since=since,
            cluster=names,
            owner=None if others_too else wanted.owner,
            user=wanted.users,
            state=[state.value for state in wanted.states],
            queue=wanted.queues,
        )

    async def queue_history(
        self,
        names: Sequence[str],
        queues: Sequence[str],
        since: datetime | None,
        page: Page,
        fresh: bool,
    ) -> list[QueueSample]:
        await self.look_back(names, Scope.EVERYTHING if fresh else Scope.ROUTINE, fresh)
        read = self._journal.reader.queue_samples
        return await asyncio.to_thread(read, page, since, cluster=names, queue=queues)

    async def work(
        self,
        *,
        clusters: Sequence[str] = (),
        unrouted_of: str | None = None,
        states: Sequence[str] = (),
        kinds: Sequence[str] = (),
        owners: Sequence[str] = (),
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Work]:
        """The newest first."""
        if unknown := set(states) - _WORK_GROUPS.keys():
            raise Invalid(f"{min(unknown)!r} is not a state; use {', '.join(_WORK_GROUPS)}")
        wanted = [state for word in states for state in _WORK_GROUPS[word]]
        read = partial(self._journal.reader.work, state=wanted, kind=kinds, owner=owners)
        stored = await asyncio.to_thread(read, Page(limit, offset), clusters, unrouted_of)
        orders = self._ledger.orders
        return [orders[work.id].work if work.id in orders else work for work in stored]


def _queues(pollers: Sequence[Poller]) -> list[Queue]:
    return [queue for poller in pollers for queue in poller.snapshot.shown_queues]
