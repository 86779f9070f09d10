"""What the state of its job means for work."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from qherd.model.job import ACTIVE, Job, JobState, count_states, deciding_part
from qherd.model.tasks import fold_tasks, task_set
from qherd.model.work import Order, WorkState

_WORTH_RETRYING = (JobState.FAILED, JobState.TIMEOUT)


def advanced(order: Order, parts: Sequence[Job], now: datetime) -> Order:
    """The order as its job's parts leave it. One that is to be run again comes back `waiting`."""
    work, job = order.work, deciding_part(parts)
    states = count_states(parts, order.earlier)
    state = next(iter(states))
    is_over = state not in ACTIVE
    failed = [part for part in parts if part.state in _WORTH_RETRYING]
    # Only a whole job can be rerun, unless it is an array; what is gone may have succeeded.
    can_rerun = job.array_tasks or not {JobState.GONE, JobState.CANCELLED} & states.keys()
    if is_over and failed and can_rerun and work.attempt <= work.retries and not order.cancel:
        return _retried(order, parts, failed)
    is_current = job.state is state
    work = replace(
        work,
        state=WorkState(state),
        states=states,
        queue=job.queue,
        reason=job.reason if is_current else None,
        exit_code=job.exit_code if is_current else None,
        started_at=job.started_at,
        host=job.nodes,
        ended_at=now if is_over else None,
    )
    seen = order.seen
    if seen and (seen.native_state is None or seen.submitted_at != job.submitted_at):
        # Any part of an array will do to say that the array has been listed.
        seen = job if seen.native_state is None or not job.parent else seen
    return replace(order, work=work, seen=seen)


def _retried(order: Order, parts: Sequence[Job], failed: Sequence[Job]) -> Order:
    work = replace(order.work, state=WorkState.WAITING, attempt=order.work.attempt + 1)
    if not failed[0].array_tasks:
        return replace(order, work=work)
    array = fold_tasks(set().union(*(task_set(part.array_tasks) for part in failed)))
    earlier = Counter(order.earlier)
    earlier.update(count_states([part for part in parts if part.state not in _WORTH_RETRYING]))
    return replace(
        order,
        work=work,
        request=replace(order.request, array=array, array_limit=order.needs.array_limit),
        needs=replace(order.needs, array=array),
        earlier=dict(earlier),
    )
