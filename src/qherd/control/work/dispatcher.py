"""The loop that moves work along: tracks it, routes it, and hands it to each cluster's courier."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Coroutine, Sequence
from typing import Any

import structlog
from msgspec.structs import replace

from qherd.control.clusters.fleet import Fleet
from qherd.control.clusters.poller import Poller
from qherd.control.journal import Journal
from qherd.control.work.courier import Courier, Parcel
from qherd.control.work.ledger import Ledger, amended, finished, unsent
from qherd.control.work.placing import Ending, Placing, Turn
from qherd.control.work.references import References
from qherd.control.work.router import Route
from qherd.control.work.submission import directory_on, resolve, share_of
from qherd.control.work.supervisor import Supervisor
from qherd.control.work.tracker import Tracker
from qherd.control.work.uploads import Uploads
from qherd.model.cluster import ClusterStatus
from qherd.model.errors import ClusterError, Conflict, Invalid, NotFound, QherdError
from qherd.model.observation import Scope
from qherd.model.request import Action
from qherd.model.work import Decision, Order, Work, WorkState
from qherd.transport.waiting import at_most

log = structlog.get_logger()

_RETRY_PAUSE = 1.0


class Dispatcher:
    def __init__(
        self,
        fleet: Fleet,
        ledger: Ledger,
        journal: Journal,
        references: References,
        uploads: Uploads,
    ) -> None:
        self._fleet, self._ledger, self._journal = fleet, ledger, journal
        self._references, self._uploads = references, uploads
        self.tracker = Tracker(fleet, ledger, journal)
        self.supervisor = Supervisor(fleet, ledger, references)
        self._couriers: dict[str, Courier] = {}
        self._errands: dict[tuple[str, str], asyncio.Task[None]] = {}

    async def run(self) -> None:
        supervising = asyncio.create_task(self.supervisor.run())
        try:
            while True:
                self._ledger.changed.clear()
                try:
                    await self.tracker.track()
                    await self._dispatch()
                except Exception as error:
                    is_bug = not isinstance(error, QherdError)
                    log.error("work is held up", error=str(error), exc_info=is_bug)
                    await asyncio.sleep(_RETRY_PAUSE)
                    continue
                self._journal.wake_readers()
                self.supervisor.wake()
                is_paused = any(c.paused_until > time.monotonic() for c in self._couriers.values())
                await at_most(_RETRY_PAUSE if is_paused else None, self._ledger.changed.wait())
        finally:
            for errand in (supervising, *self._errands.values()):
                errand.cancel()

    async def caught_up(self) -> None:
        """Returns when work shows all that the clusters' snapshots do."""
        await self.tracker.track()

    async def dispatched(self, works: Sequence[Work], patience: float) -> list[Work]:
        """The work, once each has a job, has ended, is held up, or is uploading its inputs."""

        def is_moving(work: Work) -> bool:
            order = self._ledger.orders.get(work.id)
            return bool(order and order.work.is_on_its_way and order.work.uploaded in (None, 1))

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while any(map(is_moving, works)):
                    await self._journal.changed()
        return await self._ledger.get([work.id for work in works])

    async def decide(self, work_id: str, decision: Decision) -> Work:
        [work] = await self._ledger.get([work_id])
        if work.state is not WorkState.UNSETTLED:
            raise Conflict(f"{work_id} is {work.state}; only unsettled work needs a decision")
        if (decision.choice == "job") != bool(decision.job):
            raise Invalid("name a job if, and only if, the choice is `job`")
        poller = self._fleet.poller(work.cluster or "")
        if decision.job:
            [job, *_] = await self._references.parts(f"{poller.name}:{decision.job}")
            if job.user != poller.cluster.user:
                raise Conflict(f"{job.ref} belongs to {job.user}, so qherd did not submit it")

        def apply(order: Order) -> Order | None:
            if order.work.state is not WorkState.UNSETTLED:
                return None
            if decision.job:
                return replace(
                    self._courier(poller).accepted(order, job.parent or job.id), seen=job
                )
            if decision.choice == "resubmit":
                return unsent(order)
            return finished(order, WorkState.GONE, "abandoned; it may or may not have run")

        await self._ledger.edit([work_id], apply)
        poller.note_action()
        [work] = await self.dispatched([work], 60)
        return work

    async def _dispatch(self) -> None:
        self._couriers = {name: self._courier(p) for name, p in self._fleet.pollers.items()}
        in_doubt: defaultdict[str | None, list[Order]] = defaultdict(list)
        to_cancel: defaultdict[str | None, list[Order]] = defaultdict(list)
        for order in self._ledger.engaged.values():
            if order.token and not order.work.job:
                in_doubt[order.work.cluster].append(order)
            elif order.cancel and order.work.job:
                to_cancel[order.work.cluster].append(order)
        for name, courier in self._couriers.items():
            if courier.poller.cluster.status is ClusterStatus.OK and self._is_free("submit", name):
                if due := courier.due_for_inquiry(in_doubt[name]):
                    self._start("submit", name, courier.settle(due))
                elif to_cancel[name]:
                    self._start("submit", name, self._cancel(courier.poller, to_cancel[name]))
        await self._place()

    async def _place(self) -> None:
        placing, couriers = Placing(self._fleet, self._ledger, self._references), self._couriers
        await placing.clear()
        full = {(n, q): words for n, c in couriers.items() for q, words in c.full_queues().items()}
        turns = placing.turns(full)
        endings = placing.endings
        for name in turns.keys() & couriers.keys():
            endings |= self._send(couriers[name], turns[name])

        def end(order: Order) -> Order | None:
            return None if order.token else finished(order, *endings[order.work.id])

        await self._ledger.edit(endings, end)

    def _send(self, courier: Courier, turns: list[Turn]) -> dict[str, Ending]:
        """Sends the next chunk. Returns what cannot ever go."""
        name, classes = courier.poller.name, self._fleet.settings.classes
        is_free = self._is_free("submit", name) and courier.paused_until <= time.monotonic()
        chunk: list[Parcel] = []
        refusals = {}
        for order, route, clearance in turns:
            if order.request.inputs and order.work.uploaded != 1:
                if self._is_free("upload", name):
                    self._start("upload", name, self._upload(order, route))
            elif is_free and len(chunk) < courier.chunk_size:
                share, after = share_of(order, classes), (clearance.after, clearance.after_any)
                try:
                    submission = resolve(order, route.poller, route.queue, share, *after)
                except Invalid as error:
                    refusals[order.work.id] = (WorkState.REFUSED, str(error))
                    continue
                chunk.append(Parcel(order.work.id, submission, route.why or order.work.route))
        if chunk:
            self._start("submit", name, courier.send(chunk))
        return refusals

    async def _upload(self, order: Order, route: Route) -> None:
        work_id, request, name = order.work.id, order.request, route.poller.name

        def pin(order: Order) -> Order:
            # Where its inputs go, it goes.
            pinned = replace(order, request=replace(order.request, clusters=(name,)))
            return amended(pinned, cluster=name, route=route.why or order.work.route)

        def progress(fraction: float) -> None:
            self._ledger.note(work_id, uploaded=min(round(fraction, 2), 0.99))
            self._journal.wake_readers()

        await self._ledger.edit([work_id], pin)
        try:
            self._uploads.path(request.inputs or "")
            archive = self._uploads.chunks(request.inputs or "", progress)
            directory = directory_on(route.poller, request)
            await route.poller.backend.files.unpack(archive, directory, request.overwrite)
        except (Conflict, NotFound) as error:
            words = str(error)
            await self._ledger.edit([work_id], lambda o: finished(o, WorkState.REFUSED, words))
        except ClusterError:
            route.poller.note_action()
            raise
        else:
            await self._ledger.edit([work_id], lambda order: amended(order, uploaded=1.0))

    async def _cancel(self, poller: Poller, orders: list[Order]) -> None:
        """Pays the cancellations that were asked for while the job's id was not known."""
        await poller.refresh(Scope.OWN_JOBS, spaced=False)
        if poller.cluster.status is not ClusterStatus.OK:
            return
        if owning := await self.tracker.still_owning(orders):
            complaints = await poller.backend.act(Action.CANCEL, [o.work.job or "" for o in owning])
            poller.note_cancelled(o.seen for o in owning if o.seen and o.work.job not in complaints)
            poller.note_action()
        await self._ledger.edit((o.work.id for o in orders), lambda o: replace(o, cancel=False))

    def _courier(self, poller: Poller) -> Courier:
        known = self._couriers.get(poller.name)
        return (
            known
            if known and known.poller is poller
            else Courier(poller, self._ledger, self._fleet)
        )

    def _is_free(self, errand: str, cluster: str) -> bool:
        return (errand, cluster) not in self._errands

    def _start(self, errand: str, cluster: str, steps: Coroutine[Any, Any, None]) -> None:
        async def run() -> None:
            try:
                await steps
            except Exception as error:
                expected = isinstance(error, QherdError)
                log.warning(
                    f"cannot {errand}", cluster=cluster, error=str(error), exc_info=not expected
                )
                await asyncio.sleep(_RETRY_PAUSE)
            finally:
                del self._errands[errand, cluster]
                self._ledger.changed.set()

        self._errands[errand, cluster] = asyncio.create_task(run())
