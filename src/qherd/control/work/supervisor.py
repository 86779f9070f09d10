"""The loop for work that is made of other work: services, drivers and steps."""

import asyncio
import time
from collections import defaultdict

import structlog
from msgspec.structs import replace

from qherd.control.clusters.fleet import Fleet
from qherd.control.clusters.poller import Poller
from qherd.control.work.dependencies import Dependencies
from qherd.control.work.drafts import new_order, worker_request
from qherd.control.work.ledger import Ledger, amended, called_off, finished
from qherd.control.work.pools import Pools
from qherd.control.work.references import References
from qherd.control.work.services import Services
from qherd.control.work.steps import delivery, placed_in, reported
from qherd.control.work.submission import mailbox_of, mailbox_root
from qherd.model.cluster import ClusterStatus
from qherd.model.errors import QherdError
from qherd.model.work import Order, WorkState
from qherd.transport import mailbox
from qherd.transport.waiting import at_most

log = structlog.get_logger()

_TICK = 0.5
_STEADY_PAUSE = 5.0


class Supervisor:
    def __init__(self, fleet: Fleet, ledger: Ledger, references: References) -> None:
        self._fleet, self._ledger, self._references = fleet, ledger, references
        self.services = Services(fleet, ledger)
        self._pools = Pools(fleet, ledger)
        self._wake = asyncio.Event()
        self._visits: dict[str, asyncio.Task[None]] = {}
        self._visited_at: defaultdict[str, float] = defaultdict(float)

    def wake(self) -> None:
        self._wake.set()

    async def run(self) -> None:
        try:
            while True:
                self._wake.clear()
                orders = [
                    o
                    for o in self._ledger.engaged.values()
                    if o.is_supervised or o.work.role not in (None, "node")
                ]
                try:
                    await self._step(orders)
                except Exception as error:
                    is_bug = not isinstance(error, QherdError)
                    log.error("services and drivers are held up", error=str(error), exc_info=is_bug)
                    await asyncio.sleep(1)
                await at_most(_TICK if orders else None, self._wake.wait())
        finally:
            for visit in self._visits.values():
                visit.cancel()

    async def sweep(self, poller: Poller) -> None:
        """Clears away the directories of reservations and instances that ended long ago."""
        in_use = {o.mailbox.partition("/")[0] for o in self._ledger.orders.values() if o.mailbox}
        await mailbox.sweep(poller.backend.shell.sessions, mailbox_root(poller), in_use)

    async def _step(self, orders: list[Order]) -> None:
        children: defaultdict[str | None, list[Order]] = defaultdict(list)
        for order in orders:
            children[order.work.parent].append(order)
        dependencies = Dependencies(self._fleet, self._references, self._ledger)
        without_slice = []
        for order in filter(lambda order: order.is_supervised, orders):
            work = order.work
            if order.outcome or (order.retiring and not work.inside):
                await self._wind_down(order, children[work.id])
            elif work.inside:
                await self._start_workers(order)
            elif order.request.service:
                if order.launches or await self._is_cleared(order, dependencies):
                    await self.services.tend(order, children[work.id])
            elif await self._is_cleared(order, dependencies):
                if order.request.driver:
                    without_slice.append(order)
                else:
                    await self._enter_reservation(order)
        current = [
            self._ledger.orders[o.work.id] for o in orders if o.work.id in self._ledger.orders
        ]
        await self._pools.tend(current, without_slice)
        self._visit_mailboxes(current)

    async def _is_cleared(self, order: Order, dependencies: Dependencies) -> bool:
        clearance = await dependencies.clear(order)
        if clearance.failed:
            await self._conclude(order, WorkState.CANCELLED, clearance.failed)
        elif clearance.waits_for:
            self._ledger.note(order.work.id, reason=clearance.waits_for)
        return not (clearance.failed or clearance.waits_for)

    async def _conclude(self, order: Order, state: WorkState, reason: str) -> None:
        await self._ledger.edit([order.work.id], lambda o: replace(o, outcome=(state, reason)))

    async def _wind_down(self, order: Order, children: list[Order]) -> None:
        """It ends last, so that whoever waited for it finds nothing of it left."""
        state, reason = order.outcome or (WorkState.CANCELLED, None)

        def apply(one: Order) -> Order:
            if one.work.id != order.work.id:
                return called_off(one)
            one = amended(one, healthy=0 if one.request.service else None)
            return (
                amended(one, state=WorkState.FINISHING)
                if children
                else finished(one, state, reason)
            )

        await self._ledger.edit([order.work.id, *(child.work.id for child in children)], apply)

    async def _enter_reservation(self, step: Order) -> None:
        holder = self._ledger.orders.get(step.request.inside or "")
        poller = self._fleet.pollers.get(step.work.cluster or "")
        if not holder or holder.retiring:
            await self._conclude(step, WorkState.CANCELLED, f"{step.request.inside} ended first")
        elif poller and poller.site and holder.work.state is WorkState.RUNNING:
            await self._ledger.edit([step.work.id], lambda order: placed_in(order, holder, poller))
        else:
            self._ledger.note(step.work.id, reason=f"{holder.work.id} has not started yet")

    async def _start_workers(self, driver: Order) -> None:
        work, spec = driver.work, driver.request.driver
        if (
            not (spec and spec.workers and work.healthy and work.host)
            or driver.launches
            or driver.retiring
        ):
            return
        poller, drafts = self._fleet.pollers.get(work.cluster or ""), []
        for number in range(spec.workers.count):
            request = worker_request(driver, spec.workers, number, work.host)
            # With this key, a crash before the driver has noted it makes no second worker.
            request = replace(request, key=f"{work.id}/worker/{number}")
            drafts.append(
                new_order(
                    request, work.owner, work.class_ or "", poller, role="worker", parent=work.id
                )
            )
        await self._ledger.add(drafts)
        await self._ledger.edit([work.id], lambda order: replace(order, launches=1))

    def _visit_mailboxes(self, orders: list[Order]) -> None:
        """Reads files on the login node, so it costs the scheduler nothing."""
        by_cluster: defaultdict[str | None, list[Order]] = defaultdict(list)
        for order in orders:
            work = order.work
            is_starting = (
                work.role == "instance" and work.state is WorkState.RUNNING and not work.healthy
            )
            if order.mailbox and (is_starting or (work.inside and not order.outcome)):
                by_cluster[work.cluster].append(order)
        for name, poller in self._fleet.pollers.items():
            if not (watched := by_cluster[name]) or name in self._visits or not poller.site:
                continue
            is_steady = all(order.work.healthy and not order.retiring for order in watched)
            pause = _STEADY_PAUSE if is_steady and poller.backend.settings.ssh else _TICK / 2
            is_reachable = poller.cluster.status in (ClusterStatus.OK, ClusterStatus.STALE)
            if is_reachable and time.monotonic() - self._visited_at[name] >= pause:
                self._visits[name] = asyncio.create_task(self._visit(poller, watched))

    async def _visit(self, poller: Poller, orders: list[Order]) -> None:
        sessions, name = poller.backend.shell.sessions, poller.name
        paths = {order.work.id: mailbox_of(order, poller) for order in orders}
        steps = [order for order in orders if order.work.inside]
        orphans = {o.work.id for o in steps if o.work.inside not in self._ledger.orders}
        try:
            new = {paths[o.work.id]: delivery(o, poller) for o in steps if not o.work.started_at}
            stops = {paths[order.work.id] for order in steps if order.retiring}
            found = await mailbox.exchange(sessions, list(paths.values()), new, stops)
            reports = dict(zip(paths, found, strict=True))

            def apply(order: Order) -> Order:
                report = reports[order.work.id]
                if order.work.inside:
                    return reported(order, report, order.work.id in orphans)
                return amended(order, healthy=int(report.is_ready))

            await self._ledger.edit(paths, apply)
        except QherdError as error:
            log.warning("cannot look at steps and instances", cluster=name, error=str(error))
            await asyncio.sleep(_STEADY_PAUSE)
        finally:
            self._visited_at[name] = time.monotonic()
            del self._visits[name]
