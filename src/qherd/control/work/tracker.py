"""Keeps submitted work in step with its jobs."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta

from msgspec.structs import replace

from qherd.cache.identity import is_expected, is_same_job
from qherd.control.clusters.fleet import Fleet
from qherd.control.clusters.poller import Poller
from qherd.control.journal import Journal
from qherd.control.work.ledger import Ledger, unsent
from qherd.model.job import ENDED, Job, JobState
from qherd.model.tasks import count_tasks
from qherd.model.work import Order, WorkState
from qherd.planning.progress import advanced

FORGOTTEN = "the scheduler has given its id to another job, and has no record of how it ended"
# Schedulers count in whole seconds, and so does our reading of their clock.
_ROUNDING = timedelta(seconds=2)


class Tracker:
    """A controller that crashes forgets its last jobs, and gives their ids out again at once."""

    def __init__(self, fleet: Fleet, ledger: Ledger, journal: Journal) -> None:
        self._fleet, self._ledger, self._reader = fleet, ledger, journal.reader
        self._announced: dict[str, tuple[Poller, str | None]] = {}
        self._tracked: dict[str, object] = {}
        self._tracking = asyncio.Lock()

    async def track(self) -> None:
        async with self._tracking:
            await self._track()

    async def still_owning(self, orders: Sequence[Order]) -> list[Order]:
        """Those whose job's id, by the last poll, is not another job's, so that it is safe to use."""
        await self.track()
        holders, owning = self._holders(), []
        for order in orders:
            work, poller = order.work, self._fleet.pollers.get(order.work.cluster or "")
            holder = holders.get((work.cluster, work.job))
            if poller and holder and holder.seen and holder.token == order.token:
                live = (p for p in poller.snapshot.parts(work.job or "") if p.state not in ENDED)
                owning += [holder] * all(_is_its(holder.seen, part) for part in live)
        return owning

    def _holders(self) -> dict[tuple[str | None, str | None], Order]:
        """For each job id, the order that was given it last."""
        holders: dict[tuple[str | None, str | None], Order] = {}
        for order in self._ledger.engaged.values():
            if order.work.job and order.sent_at:
                key = order.work.cluster, order.work.job
                if order.sent_at >= (holders.get(key, order).sent_at or order.sent_at):
                    holders[key] = order
        return holders

    def _announce(self, order: Order, poller: Poller) -> None:
        """Until a poll has looked for the new job, whatever has its id may be an older one."""
        assert order.seen
        self._announced[order.work.id] = (poller, order.token)
        poller.expect([order.seen])

    def _is_unannounced(self, order: Order, poller: Poller) -> bool:
        is_new = order.seen and is_expected(order.seen)
        return bool(is_new) and self._announced.get(order.work.id) != (poller, order.token)

    async def _track(self) -> None:
        found: dict[str, tuple[Order, Poller, list[Job]]] = {}
        snapshots = {name: poller.snapshot.jobs for name, poller in self._fleet.pollers.items()}
        orders, holders = list(self._ledger.engaged.values()), self._holders()
        in_flight = {o.work.name for o in orders if o.work.state is WorkState.SUBMITTING}
        for order in orders:
            work, poller = order.work, self._fleet.pollers.get(order.work.cluster or "")
            if not (poller and work.job and order.seen) or poller.expects(work.job):
                continue
            if (heir := holders.get((work.cluster, work.job), order)) is not order:
                if not self._is_unannounced(heir, poller):
                    found[work.id] = (order, poller, await self._last_parts(order, poller, heir))
            elif self._is_unannounced(order, poller):
                self._announce(order, poller)
            elif self._tracked.get(poller.name) is not snapshots[poller.name]:
                if not (parts := await self._parts(order.seen, poller, work.job)):
                    self._announce(order, poller)
                # Under another's name, it may be the job of work whose answer is still to come.
                elif parts[0].name == order.seen.name or parts[0].name not in in_flight:
                    found[work.id] = (order, poller, parts)

        def apply(order: Order) -> Order | None:
            known, poller, parts = found[order.work.id]
            if order.token != known.token:
                return None
            new = advanced(order, parts, poller.now())
            return unsent(new) if new.work.state is WorkState.WAITING else new

        await self._ledger.edit(found, apply)
        self._tracked = dict(snapshots)
        for work_id in self._announced.keys() - self._ledger.engaged.keys():
            del self._announced[work_id]

    async def _parts(self, seen: Job, poller: Poller, job_id: str) -> list[Job]:
        if parts := [part for part in poller.snapshot.parts(job_id) if _is_its(seen, part)]:
            return parts
        return await self._stored_parts(seen, poller, job_id)

    async def _stored_parts(self, seen: Job, poller: Poller, job_id: str) -> list[Job]:
        stored = await asyncio.to_thread(self._reader.ended_parts, poller.name, job_id)
        return list({part.id: part for part in stored if is_same_job(seen, part)}.values())

    async def _last_parts(self, order: Order, poller: Poller, heir: Order) -> list[Job]:
        """Only a record of the whole job, made before its id was given out again, is evidence."""
        assert order.seen and order.work.job and heir.sent_at
        stored = await self._stored_parts(order.seen, poller, order.work.job)
        parts = [p for p in stored if p.submitted_at and p.submitted_at < heir.sent_at - _ROUNDING]
        size = count_tasks(order.needs.array or "0")
        if sum(part.tasks for part in parts) == size:
            return parts
        return [replace(order.seen, state=JobState.GONE, reason=FORGOTTEN, tasks=size)]


def _is_its(seen: Job, part: Job) -> bool:
    by_id_alone = is_expected(seen) or (seen.parent and part.parent)
    return part.user == seen.user if by_id_alone else is_same_job(seen, part)
