"""Cancel, hold and release. Each result comes from a listing, since exit codes mislead."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from qherd.control.clusters.fleet import Fleet
from qherd.control.clusters.poller import Poller
from qherd.control.work.ledger import Ledger, amended, called_off
from qherd.control.work.references import References, listed_parts, scope_for
from qherd.control.work.tracker import Tracker
from qherd.model.cluster import ClusterStatus
from qherd.model.errors import ClusterError, QherdError
from qherd.model.job import ENDED, QUEUED, Job, JobState, deciding_part
from qherd.model.observation import Scope
from qherd.model.request import Action
from qherd.model.work import ActionResult, Order, WorkState, split_ref, work_number

_DONE = {Action.CANCEL: "cancelled", Action.HOLD: "held", Action.RELEASE: "released"}
_IDS_A_CALL = 20_000
_PAUSES_BEFORE_LOOKS = (0, 1, 2, 4)
_ON_THEIR_WAY_OUT = ENDED | {JobState.FINISHING, JobState.UNKNOWN}
Result = tuple[bool, str]


class _Target(Struct):
    ref: str
    job_id: str
    ids: list[str] = []
    """What the scheduler is given."""
    parts: list[Job] = []
    """The parts that the action should change."""


class Actions:
    def __init__(
        self, fleet: Fleet, ledger: Ledger, references: References, tracker: Tracker
    ) -> None:
        self._fleet, self._ledger, self._references = fleet, ledger, references
        self._tracker = tracker

    async def act(self, action: Action, refs: Sequence[str]) -> list[ActionResult]:
        refs = list(dict.fromkeys(refs))
        results = await self._act_on_work(action, [ref for ref in refs if work_number(ref)])
        targets: defaultdict[str, list[_Target]] = defaultdict(list)
        for ref in refs:
            if ref in results:
                continue
            try:
                cluster, job_id = await self._job_named(ref)
                targets[cluster].append(_Target(ref, job_id))
            except QherdError as error:
                results[ref] = (False, str(error))
        for found in await asyncio.gather(
            *(self._act_on(action, *pair) for pair in targets.items())
        ):
            results |= found
        self._ledger.changed.set()
        return [ActionResult(ref, *results[ref]) for ref in refs]

    async def _act_on_work(self, action: Action, ids: list[str]) -> dict[str, Result]:
        """Deals with work that has no job, and stops cancelled work from being retried."""
        results: dict[str, Result] = {}

        def apply(order: Order) -> Order | None:
            work = order.work
            ends_it = action is Action.CANCEL or (
                action is Action.RELEASE
                and order.request.reservation
                and work.state is not WorkState.HELD
            )
            if order.is_supervised or (order.request.reservation and ends_it):
                refusal = f"only a job that waits can be {_DONE[action]}"
                results[work.id] = (ends_it, "it is being ended" if ends_it else refusal)
                return called_off(order) if ends_it else None
            if work.job:
                return amended(order, retries=work.attempt - 1) if action is Action.CANCEL else None
            if order.token and action is Action.CANCEL:
                results[work.id] = (True, "it will be cancelled as soon as its job is known")
                return called_off(order)
            if order.token:
                results[work.id] = (False, f"it is {work.state}; try again when it has a job")
                return None
            results[work.id] = (True, _DONE[action])
            if action is Action.CANCEL:
                return called_off(order)
            if action is Action.HOLD:
                return amended(order, state=WorkState.HELD, reason="held before it was submitted")
            if work.state is not WorkState.HELD:
                results[work.id] = (False, "it is not held")
            return amended(order, state=WorkState.WAITING, reason=None)

        await self._ledger.edit(ids, apply)
        return results

    async def _job_named(self, ref: str) -> tuple[str, str]:
        if work_number(ref):
            [work] = await self._ledger.get([ref])
            if work.ended_at or not (work.cluster and work.job):
                raise QherdError(f"it is already {work.state}")
            return self._fleet.poller(work.cluster).name, work.job
        cluster, job_id = split_ref(ref)
        [poller] = await self._fleet.select([cluster])
        return poller.name, job_id

    async def _act_on(self, action: Action, name: str, targets: list[_Target]) -> dict[str, Result]:
        poller = self._fleet.poller(name)
        results: dict[str, Result] = {}
        try:
            # What is acted on must be what was meant: the id may have been reused, and holding a
            # job that has since started would suspend it on some schedulers.
            await _look(poller, scope_for(poller, [target.job_id for target in targets]))
            if any(not listed_parts(poller, target.job_id) for target in targets):
                await _look(poller, Scope.EVERYTHING)
            displaced = await self._displaced(targets)
            for target in targets:
                if refusal := displaced.get(target.ref) or await self._aim(action, poller, target):
                    results[target.ref] = (False, refusal)
            if aimed := [target for target in targets if target.ids]:
                await self._carry_out(action, poller, aimed, results)
        except ClusterError as error:
            results = {target.ref: (False, str(error)) for target in targets} | results
        return results

    async def _displaced(self, targets: list[_Target]) -> dict[str, str]:
        """Why not, for work whose job's id cannot be trusted to name that job any more."""
        ids = [target.ref for target in targets if work_number(target.ref)]
        orders = [self._ledger.orders[i] for i in ids if i in self._ledger.orders]
        owned = {(o.work.id, o.work.job) for o in await self._tracker.still_owning(orders)}
        lost = [t.ref for t in targets if work_number(t.ref) and (t.ref, t.job_id) not in owned]
        return {
            work.id: f"it is already {work.state}"
            if work.ended_at
            else "its job has left the queue"
            for work in await self._ledger.get(lost)
        }

    async def _aim(self, action: Action, poller: Poller, target: _Target) -> str | None:
        """Chooses the ids to send, or says why there are none."""
        if not (parts := listed_parts(poller, target.job_id)):
            try:
                parts = await self._references.parts(f"{poller.name}:{target.job_id}", search=False)
            except QherdError as error:
                return str(error)
        state = deciding_part(parts).state
        if state in ENDED:
            return f"it is already {state}"
        if action is Action.CANCEL:
            target.parts = [part for part in parts if part.state not in ENDED]
        elif action is Action.HOLD:
            target.parts = [part for part in parts if part.state in QUEUED]
        else:
            # A row of waiting tasks may hide some that are held.
            held = (
                p
                for p in parts
                if p.state is JobState.HELD or (p.state in QUEUED and p.array_tasks)
            )
            target.parts = list(held)
        if not target.parts:
            return f"it is {state}, not {'waiting' if action is Action.HOLD else 'held'}"
        parent = parts[0].parent
        names_whole = (
            parent and parts == poller.snapshot.parts(parent) and target.job_id != parts[0].id
        )
        if parent and names_whole and (action is Action.CANCEL or target.parts == parts):
            target.ids = [parent]
        else:
            target.ids = [part.id for part in target.parts]
        return None

    async def _carry_out(
        self, action: Action, poller: Poller, targets: list[_Target], results: dict[str, Result]
    ) -> None:
        ids = list(dict.fromkeys(job_id for target in targets for job_id in target.ids))
        complaints: dict[str, str] = {}
        try:
            for start in range(0, len(ids), _IDS_A_CALL):
                complaints |= await poller.backend.act(action, ids[start : start + _IDS_A_CALL])
        finally:
            poller.note_action()
        for target in targets:
            if all(job_id in complaints for job_id in target.ids):
                results[target.ref] = (False, complaints[target.ids[0]])
        open_targets = [target for target in targets if target.ref not in results]
        if action is Action.CANCEL:
            poller.note_cancelled(part for target in open_targets for part in target.parts)
        scope = scope_for(poller, [target.job_id for target in open_targets])
        for pause in _PAUSES_BEFORE_LOOKS:
            if not open_targets:
                return
            await asyncio.sleep(pause)
            try:
                await _look(poller, scope)
            except ClusterError as error:
                raise ClusterError(
                    f"it was sent, but its effect cannot be checked: {error}"
                ) from error
            for target in open_targets:
                parts = [now for part in target.parts for now in listed_parts(poller, part.id)]
                if result := _effect(action, poller, parts):
                    results[target.ref] = result
            open_targets = [target for target in open_targets if target.ref not in results]
        poller.retract_cancelled(part for target in open_targets for part in target.parts)
        for target in open_targets:
            state = deciding_part(listed_parts(poller, target.job_id) or target.parts).state
            results[target.ref] = (
                False,
                f"the scheduler made no complaint, but it is still {state}",
            )


async def _look(poller: Poller, scope: Scope) -> None:
    await poller.refresh(scope, spaced=False)
    cluster = poller.cluster
    if cluster.status is not ClusterStatus.OK:
        raise ClusterError(f"{cluster.name} is {cluster.status}: {cluster.error}")


def _effect(action: Action, poller: Poller, parts: list[Job]) -> Result | None:
    """Null while the action has not shown yet."""
    states = {part.state for part in parts}
    if action is Action.CANCEL:
        if not states <= _ON_THEIR_WAY_OUT:
            return None
        if states and states <= ENDED and JobState.CANCELLED not in states:
            return False, f"it ended first, as {deciding_part(parts).state}"
        return True, _DONE[action]
    # A row that stands for other tasks too cannot show the state of just some.
    shown = {part.state for part in parts if part.id in poller.snapshot.jobs}
    if (JobState.PENDING if action is Action.HOLD else JobState.HELD) in shown:
        return None
    if action is Action.HOLD and not states & QUEUED:
        return False, f"it is already {deciding_part(parts).state if parts else 'gone'}"
    return True, _DONE[action]
