"""Whether work may go yet, given what it has to follow."""

from msgspec import Struct

from qherd.control.clusters.fleet import Fleet
from qherd.control.work.ledger import Ledger
from qherd.control.work.references import References
from qherd.model.errors import ClusterError, NotFound
from qherd.model.work import Detail, Order, WorkState, split_ref, work_number


class Clearance(Struct, frozen=True):
    after: tuple[str, ...] = ()
    after_any: tuple[str, ...] = ()
    """Job ids left for the scheduler to wait on, so that the chain needs no running qherd."""
    waits_for: str | None = None
    failed: str | None = None


def find_service(ledger: Ledger, name: str) -> Order | None:
    services = (order for order in ledger.engaged.values() if order.request.service)
    return next((order for order in services if name in (order.work.id, order.work.name)), None)


class Dependencies:
    """Good for one pass: it looks each reference up once."""

    def __init__(self, fleet: Fleet, references: References, ledger: Ledger) -> None:
        self._fleet, self._references, self._ledger = fleet, references, ledger
        self._details: dict[str, Detail | None] = {}

    async def clear(self, order: Order) -> Clearance:
        request = order.request
        native: dict[bool, list[str]] = {True: [], False: []}
        waits_for = None
        for must_succeed, refs in ((True, request.after), (False, request.after_any)):
            for ref in refs:
                detail = await self._detail(ref)
                if detail and detail.ended:
                    if must_succeed and detail.state is not WorkState.COMPLETED:
                        return Clearance(failed=f"{ref}, which it depends on, is {detail.state}")
                elif detail and (job_id := self._native_id(detail, order, must_succeed)):
                    native[must_succeed].append(job_id)
                else:
                    waits_for = f"it depends on {ref}"
        for name in request.after_services:
            if not (service := find_service(self._ledger, name)):
                return Clearance(failed=f"the service {name}, which it waits for, has ended")
            if not service.work.healthy:
                waits_for = f"it waits for the service {name} to be healthy"
        return Clearance(tuple(native[True]), tuple(native[False]), waits_for)

    def still_to_be_sent(self, order: Order) -> tuple[str, ...]:
        """If the order can go nowhere until one of them changes, the work that it depends on."""
        refs = order.request.after + order.request.after_any
        if order.request.after_services or not all(map(work_number, refs)):
            return ()
        live = tuple(ref for ref in refs if ref in self._ledger.orders)
        is_stuck = any(not self._ledger.orders[ref].work.job for ref in live)
        return live if is_stuck else ()

    async def _detail(self, ref: str) -> Detail | None:
        if ref not in self._details:
            try:
                [self._details[ref]] = await self._references.details([ref], search=False)
            except (NotFound, ClusterError):
                self._details[ref] = None
        return self._details[ref]

    def _native_id(self, detail: Detail, order: Order, must_succeed: bool) -> str | None:
        if work := detail.work:
            # A job that may be run again under another id cannot be named yet.
            other = self._ledger.orders.get(work.id)
            is_last = other and work.attempt > work.retries and not other.earlier
            cluster, job_id = work.cluster, work.job if is_last else None
        else:
            assert detail.job
            (cluster, named), job = split_ref(detail.ref), detail.job.job
            is_whole = job.parent and job.parent.startswith(named)
            job_id = job.parent if is_whole else job.id if job.id.startswith(named) else None
            job_id = None if job.tasks > 1 and not is_whole else job_id
        poller = self._fleet.pollers.get(cluster or "")
        if order.is_supervised:
            return None
        if not poller or order.request.clusters != (cluster,) or detail.state is WorkState.UNKNOWN:
            return None
        return job_id if poller.backend.can_wait_for_success or not must_succeed else None
