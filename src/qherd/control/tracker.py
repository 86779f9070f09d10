"""Keeps submitted work in step with its jobs."""

import asyncio

from qherd.cache.identity import is_expected, is_same_job
from qherd.control.fleet import Fleet
from qherd.control.journal import Journal
from qherd.control.ledger import Ledger, unsent
from qherd.control.poller import Poller
from qherd.model.job import Job
from qherd.model.units import now
from qherd.model.work import Order, WorkState
from qherd.planning.progress import advanced


class Tracker:
    def __init__(self, fleet: Fleet, ledger: Ledger, journal: Journal) -> None:
        self._fleet, self._ledger, self._reader = fleet, ledger, journal.reader
        self._announced: dict[str, tuple[Poller, str | None]] = {}
        self._tracked: dict[str, object] = {}
        self._tracking = asyncio.Lock()

    def _announce(self, order: Order, poller: Poller) -> None:
        """Until a poll has looked for the new job, whatever has its id may be an older one."""
        assert order.seen
        self._announced[order.work.id] = (poller, order.token)
        poller.expect([order.seen])

    async def track(self) -> None:
        async with self._tracking:
            await self._track()

    async def _track(self) -> None:
        found: dict[str, tuple[str | None, list[Job]]] = {}
        snapshots = {name: poller.snapshot.jobs for name, poller in self._fleet.pollers.items()}
        for order in list(self._ledger.orders.values()):
            work, poller = order.work, self._fleet.pollers.get(order.work.cluster or "")
            if not (poller and work.job and order.seen) or poller.expects(work.job):
                continue
            if is_expected(order.seen) and self._announced.get(work.id) != (poller, order.token):
                self._announce(order, poller)
            elif self._tracked.get(poller.name) is not snapshots[poller.name]:
                if parts := await self._parts(order.seen, poller, work.job):
                    found[work.id] = (order.token, parts)
                else:
                    self._announce(order, poller)

        def apply(order: Order) -> Order | None:
            token, parts = found[order.work.id]
            if order.token != token:
                return None
            new = advanced(order, parts, now())
            return unsent(new) if new.work.state is WorkState.WAITING else new

        await self._ledger.edit(found, apply)
        self._tracked = dict(snapshots)
        for work_id in self._announced.keys() - self._ledger.orders.keys():
            del self._announced[work_id]

    async def _parts(self, seen: Job, poller: Poller, job_id: str) -> list[Job]:
        def is_its(part: Job) -> bool:
            by_id_alone = is_expected(seen) or (seen.parent and part.parent)
            return part.user == seen.user if by_id_alone else is_same_job(seen, part)

        if parts := list(filter(is_its, poller.snapshot.parts(job_id))):
            return parts
        stored = await asyncio.to_thread(self._reader.ended_parts, poller.name, job_id)
        return list({part.id: part for part in stored if is_same_job(seen, part)}.values())
