"""Gives drivers slices of shared reservations, which it asks for and returns.

No slice is recorded apart from its driver: it is in use for exactly as long as that work is
unfinished, so it cannot leak or be freed twice.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from math import inf

from msgspec.structs import replace

from qherd.control.clusters.fleet import Fleet
from qherd.control.clusters.poller import Poller
from qherd.control.work.drafts import new_order
from qherd.control.work.ledger import Ledger, amended, called_off
from qherd.control.work.steps import placed_in
from qherd.model.classes import class_for
from qherd.model.errors import Invalid
from qherd.model.request import Request
from qherd.model.units import format_duration
from qherd.model.work import Order, WorkState
from qherd.planning.slices import MARGIN, Holding, Need, plan_pool

Pool = tuple[tuple[str, ...], str | None, str | None]
"""Drivers share reservations if they have the same cluster, queue and account."""

_PAUSE_AFTER_FAILURE = 60.0


def _pool(order: Order) -> Pool:
    return order.request.clusters, order.request.queue, order.request.account


class Pools:
    def __init__(self, fleet: Fleet, ledger: Ledger) -> None:
        self._fleet, self._ledger = fleet, ledger
        self._unproven: dict[str, Pool] = {}
        self._paused_until: dict[Pool, float] = {}

    async def tend(self, orders: Sequence[Order], waiting: Sequence[Order]) -> None:
        """`waiting` are the drivers that could start, given a slice."""
        reservations: defaultdict[Pool, list[Order]] = defaultdict(list)
        drivers: defaultdict[Pool, list[Order]] = defaultdict(list)
        used: Counter[str | None] = Counter()
        for order in orders:
            if order.work.role == "pool" and not order.retiring:
                reservations[_pool(order)].append(order)
            elif order.request.driver:
                used[order.work.inside] += order.request.driver.slices
        for driver in waiting:
            drivers[_pool(driver)].append(driver)
        for pool, fault in (await self._faults()).items():
            await self._fail(drivers.pop(pool, []), fault)
        for pool in reservations.keys() | drivers.keys():
            poller = self._fleet.pollers.get(pool[0][0])
            if poller and poller.site:
                await self._tend_pool(pool, poller, reservations[pool], drivers[pool], used)

    async def _tend_pool(
        self,
        pool: Pool,
        poller: Poller,
        held: list[Order],
        drivers: list[Order],
        used: Counter[str | None],
    ) -> None:
        settings = self._fleet.settings.drivers
        slices, longest = settings.reservation // settings.slice, _longest(poller, pool[1])
        needs = []
        for driver in drivers:
            need = Need(driver.work.id, driver.work.slices or 1, driver.request.time)
            if need.slices > slices:
                await self._fail([driver], f"a reservation has only {slices} slices")
            elif need.time and need.time + 2 * MARGIN > longest:
                most = format_duration(longest - 2 * MARGIN)
                await self._fail([driver], f"in this queue a driver's time can be at most {most}")
            else:
                needs.append(need)
        holdings = [_holding(order, poller, used[order.work.id]) for order in held]
        plan = plan_pool(holdings, needs, slices, min(settings.spare, slices))

        def apply(order: Order) -> Order | None:
            if order.work.role == "pool":
                return called_off(order)
            if holder := self._ledger.orders.get(plan.assignments.get(order.work.id, "")):
                return placed_in(order, holder, poller)
            return amended(order, reason="it waits for a reservation with a free slice")

        await self._ledger.edit([*plan.releases, *(need.id for need in needs)], apply)
        for work_id in (*plan.releases, *plan.assignments.values()):
            self._unproven.pop(work_id, None)
        is_paused = time.monotonic() < self._paused_until.get(pool, 0)
        for limit in plan.requests if needs or not is_paused else ():
            lasts = int(min(max((limit or 0) + 5 * MARGIN, settings.time), longest))
            owner = (drivers or held)[0].work.owner
            try:
                await self._request(
                    pool, poller, owner, None if poller.backend.is_embedded else lasts
                )
            except Invalid as error:
                await self._fail(drivers, str(error))

    async def _request(self, pool: Pool, poller: Poller, owner: str, lasts: int | None) -> None:
        settings = self._fleet.settings
        request = Request(
            reservation=True,
            name="qherd-drivers",
            clusters=pool[0],
            queue=pool[1],
            account=pool[2],
            memory=int(settings.drivers.reservation),
            time=lasts,
        )
        class_ = class_for(settings.classes, "reservation", None, None)
        slices = settings.drivers.reservation // settings.drivers.slice
        draft = new_order(request, owner, class_.name, poller, role="pool", slices=slices)
        [work] = await self._ledger.add([draft])
        self._unproven[work.id] = pool

    async def _faults(self) -> dict[Pool, str]:
        """A reservation that fails before it has served would only do so again."""
        faults = {}
        for work in await self._ledger.get(
            [i for i in self._unproven if i not in self._ledger.orders]
        ):
            pool = self._unproven.pop(work.id)
            if work.state in (WorkState.REFUSED, WorkState.FAILED):
                self._paused_until[pool] = time.monotonic() + _PAUSE_AFTER_FAILURE
                faults[pool] = f"the reservation {work.id} is {work.state}: {work.reason}"
        return faults

    async def _fail(self, drivers: Sequence[Order], reason: str) -> None:
        outcome = (WorkState.REFUSED, reason)
        await self._ledger.edit((d.work.id for d in drivers), lambda o: replace(o, outcome=outcome))


def _longest(poller: Poller, queue: str | None) -> float:
    queues = poller.snapshot.queues.values()
    chosen = (q for q in queues if q.name == queue or (queue is None and q.default))
    return min((q.max_time or inf for q in chosen), default=inf)


def _holding(order: Order, poller: Poller, used: int) -> Holding:
    work = order.work
    is_running = work.state is WorkState.RUNNING
    lasts: float = order.request.time or inf
    if work.started_at:
        lasts -= (poller.now() - work.started_at).total_seconds()
    if work.state is WorkState.FINISHING:
        lasts = 0
    return Holding(work.id, work.slices or 0, used, is_running, lasts)
