"""All unfinished work, changed only by way of the store."""

import asyncio
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from qherd.control.journal import Journal, to_the_end
from qherd.control.work.backlog import Backlog
from qherd.model.change import Change
from qherd.model.errors import Conflict, NotFound
from qherd.model.event import Event
from qherd.model.units import now
from qherd.model.work import Order, Work, WorkState, work_number


def amended(order: Order, **changes: object) -> Order:
    """The order with these fields of its public record changed."""
    return replace(order, work=replace(order.work, **changes))


def finished(order: Order, state: WorkState, reason: str | None) -> Order:
    return amended(order, state=state, reason=reason, ended_at=now())


def called_off(order: Order) -> Order:
    """Ends it as soon as that is possible, with no retry."""
    if order.retiring:
        return order
    if order.work.inside and not order.mailbox:
        return finished(order, WorkState.GONE, "abandoned, out of this server's reach")
    if order.token is None and not order.is_supervised:
        return finished(order, WorkState.CANCELLED, "cancelled before it was submitted")
    told = replace(order, retiring=True, cancel=not order.is_supervised)
    return amended(told, retries=order.work.attempt - 1)


def unsent(order: Order, reason: str | None = None) -> Order:
    """Back in line. Only for an order that provably has no live job."""
    if order.cancel:
        return finished(order, WorkState.CANCELLED, "cancelled before it was submitted")
    [sole, *others] = order.request.clusters
    return amended(
        replace(order, token=None, sent_at=None, seen=None),
        state=WorkState.WAITING,
        reason=reason,
        cluster=None if others else sole,
        job=None,
        exit_code=None,
        states={},
        submitted_at=None,
    )


class Ledger:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.orders: dict[str, Order] = {}
        """The oldest first."""
        self.engaged: dict[str, Order] = {}
        """All but the plain jobs that have yet to be sent, of which there may be very many."""
        self.backlog = Backlog()
        for order in journal.reader.orders():
            self._put(order)
        self._last_number = journal.reader.last_work_number()
        self._editing = asyncio.Lock()
        self.changed = asyncio.Event()

    async def add(self, drafts: Sequence[Order]) -> list[Work]:
        """A draft whose owner has used its key before yields that work instead."""
        return await to_the_end(self._add(drafts))

    async def with_keys(self, keys: Sequence[str]) -> dict[tuple[str, str | None], Work]:
        found = await asyncio.to_thread(self._journal.reader.work_with, "key", keys) if keys else []
        return {(work.owner, work.key): work for work in found}

    async def _add(self, drafts: Sequence[Order]) -> list[Work]:
        async with self._editing:
            by_key = await self.with_keys([d.work.key for d in drafts if d.work.key])
            added: list[Order] = []
            result = []
            for draft in drafts:
                key = (draft.work.owner, draft.work.key)
                work = by_key.get(key) if draft.work.key else None
                if work is None:
                    self._refuse_namesake(draft, added)
                    added.append(amended(draft, id=f"w{self._last_number + len(added) + 1}"))
                    work = by_key[key] = added[-1].work
                result.append(work)
            await self._commit(added)
            self._last_number += len(added)
            return result

    def _refuse_namesake(self, draft: Order, added: list[Order]) -> None:
        for other in (*self.engaged.values(), *added) if draft.request.service else ():
            if other.request.service and other.work.name == draft.work.name:
                raise Conflict(f"the service {draft.work.name!r} is already {other.work.id}")

    async def edit(
        self, ids: Iterable[str], change: Callable[[Order], Order | None]
    ) -> list[Order]:
        """Applies `change` to each order as it stands by then, in one transaction."""
        return await to_the_end(self._edit(list(ids), change))

    async def _edit(self, ids: list[str], change: Callable[[Order], Order | None]) -> list[Order]:
        async with self._editing:
            current = (self.orders[work_id] for work_id in ids if work_id in self.orders)
            edited = [new for old in current if (new := change(old)) and new != old]
            await self._commit(edited)
        if any(order.work.ended_at for order in edited):
            await self._journal.erase_traces()
        return edited

    def note(self, work_id: str, **changes: object) -> None:
        """For what is worked out afresh after a restart, such as why work waits."""
        if order := self.orders.get(work_id):
            self.orders[work_id] = amended(order, **changes)
            if work_id in self.engaged:
                self.engaged[work_id] = self.orders[work_id]

    async def get(self, ids: Sequence[str]) -> list[Work]:
        found = {i: self.orders[i].work for i in ids if i in self.orders}
        if numbers := [work_number(i) or 0 for i in ids if i not in found]:
            stored = await asyncio.to_thread(self._journal.reader.work_with, "number", numbers)
            found |= {work.id: work for work in stored}
        try:
            return [found[work_id] for work_id in ids]
        except KeyError as missing:
            raise NotFound(f"there is no work {missing}; `qherd work` lists it all") from None

    def _put(self, order: Order) -> None:
        work = order.work
        self.orders[work.id] = self.engaged[work.id] = order
        if work.ended_at:
            del self.orders[work.id]
        if work.ended_at or not (order.token or work.job or work.role or order.is_supervised):
            del self.engaged[work.id]
        self.backlog.update(order)

    async def _commit(self, orders: list[Order]) -> None:
        if not orders:
            return
        at = now()
        events = [
            Event(at=at, kind=kind, cluster=o.work.cluster, subject=o.work.id, work=o.work)
            for o in orders
            for kind in _event_kinds(self.orders.get(o.work.id), o.work)
        ]

        def publish() -> None:
            for order in orders:
                self._put(order)
            self.changed.set()

        await self._journal.commit(Change(orders=orders, events=events), publish)


def _event_kinds(old: Order | None, new: Work) -> list[str]:
    if old is None:
        return ["work.created"]
    happened = {
        "work.submitted": new.job and not old.work.job,
        "work.unsettled": new.state is WorkState.UNSETTLED and new.state is not old.work.state,
        "work.retried": new.attempt > old.work.attempt,
        "work.ended": new.ended_at,
    }
    return [kind for kind, applies in happened.items() if applies]
