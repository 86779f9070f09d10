"""Starts, replaces and retires the instances of services."""

from msgspec.structs import replace

from qherd.control.clusters.fleet import Fleet
from qherd.control.work.drafts import new_mailbox, new_order
from qherd.control.work.ledger import Ledger, amended, called_off
from qherd.control.work.submission import mailbox_root
from qherd.model.errors import Conflict
from qherd.model.units import format_duration, now
from qherd.model.work import Order, Work, WorkState
from qherd.planning.services import FAILURE_WINDOW, Instance, next_start, plan_service, recent
from qherd.transport.mailbox import HEALTH_INTERVAL, watched


class Services:
    def __init__(self, fleet: Fleet, ledger: Ledger) -> None:
        self._fleet, self._ledger = fleet, ledger

    async def scale(self, work_id: str, instances: int) -> Work:
        order = self._ledger.orders.get(work_id)
        if not (order and order.request.service) or order.retiring or order.outcome:
            raise Conflict(f"{work_id} is not a service that is running")
        await self._ledger.edit([work_id], lambda order: amended(order, instances=instances))
        [work] = await self._ledger.get([work_id])
        return work

    async def tend(self, service: Order, children: list[Order]) -> None:
        spec, at = service.request.service, now()
        assert spec
        kept = [c for c in children if not c.retiring and c.work.id in self._ledger.orders]
        lost = await self._ledger.get([i for i in service.members if i not in self._ledger.orders])
        # Reaching the time limit is no fault of the instance's.
        failed = [work for work in lost if work.state is not WorkState.TIMEOUT]
        failures = recent([*service.failures, *(at for _ in failed)], at)
        reason = _last_words(failed[-1]) if failed else service.work.reason if failures else None
        outcome = None
        if len(failures) >= spec.max_failures:
            window = format_duration(FAILURE_WINDOW.total_seconds())
            outcome = (
                WorkState.FAILED,
                f"stopped after {len(failures)} failures in {window}; {reason}",
            )
        instances = [self._instance(child, bool(spec.health)) for child in kept]
        limit = service.needs.time or max(
            (c.seen.time_limit or 0 for c in kept if c.seen), default=0
        )
        starts, retiring = plan_service(service.work.instances or 0, instances, limit)
        if outcome or (next_start(failures) or at) > at:
            starts = []
        healthy = len({i.slot for i in instances if i.is_healthy and i.id not in retiring})
        waits = next((child.work.reason for child in kept if child.work.reason), None)
        drafts = [self._draft(service, slot, number) for number, slot in enumerate(starts)]
        added = await self._ledger.add([draft for draft in drafts if draft]) if drafts else []
        members = (
            *(c.work.id for c in kept if c.work.id not in retiring),
            *(work.id for work in added),
        )

        def apply(order: Order) -> Order:
            launches = service.launches + len(added)
            order = replace(
                order, members=members, failures=failures, launches=launches, outcome=outcome
            )
            state = WorkState.RUNNING if healthy else WorkState.PENDING
            return amended(order, state=state, healthy=healthy, reason=reason or waits)

        # In one transaction, so that no retired instance can come to count as a failure.
        await self._ledger.edit(
            [service.work.id, *retiring], lambda o: apply(o) if o.request.service else called_off(o)
        )

    def _instance(self, child: Order, has_check: bool) -> Instance:
        work, poller = child.work, self._fleet.pollers.get(child.work.cluster or "")
        is_running = work.state is WorkState.RUNNING
        parts = poller.snapshot.parts(work.job) if poller and work.job and is_running else []
        is_healthy = is_running and (bool(work.healthy) or not has_check)
        deadline = parts[0].deadline_at if parts else None
        time_left = deadline - poller.now() if poller and deadline else None
        return Instance(work.id, child.slot, is_healthy, time_left)

    def _draft(self, service: Order, slot: int, number: int) -> Order | None:
        request, work, spec = service.request, service.work, service.request.service
        assert spec and request.command
        poller = self._fleet.pollers.get(work.cluster or "")
        command, mailbox = request.command, None
        if spec.health:
            if not (poller and poller.site):
                return None
            mailbox = new_mailbox()
            directory = f"{mailbox_root(poller)}/{mailbox}"
            command = watched(command, directory, spec.health, spec.startup, every=HEALTH_INTERVAL)
        request = replace(
            request,
            service=None,
            command=command,
            env=request.env | {"QHERD_INSTANCE": str(slot)},
            after=(),
            after_any=(),
            after_services=(),
            # With this key, a crash before the service has noted it makes no second instance.
            key=f"{work.id}/instance/{service.launches + number}",
        )
        draft = new_order(
            request, work.owner, work.class_ or "", poller, role="instance", parent=work.id
        )
        return replace(draft, slot=slot, mailbox=mailbox)


def _last_words(work: Work) -> str:
    how = f"exit code {work.exit_code}" if work.exit_code is not None else work.reason
    return f"the last failure was {work.id}: {work.state}{f' ({how})' if how else ''}"
