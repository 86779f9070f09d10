"""Telling whether two records are of one job, and what happened between them."""

from collections.abc import Callable, Collection

from msgspec.structs import replace

from qherd.model.job import CLOCK_SLACK, ENDED, QUEUED, STARTED, Job, JobState
from qherd.model.tasks import count_tasks, fold_tasks

PartId = Callable[[str, str], str]


def is_expected(job: Job) -> bool:
    """qherd has submitted it but no scheduler has listed it, so its submit time is a guess."""
    return job.native_state is None


def is_same_job(known: Job, seen: Job) -> bool:
    """For records with the same id. Ids are reused, and a requeue may reset the submit time."""
    if known.user != seen.user:
        return False
    before, after = known.submitted_at, seen.submitted_at
    if is_expected(known) and before and after:
        return after >= before - CLOCK_SLACK
    if before and before == after:
        return True
    alive_at = before or known.started_at
    if alive_at and seen.ended_at and seen.ended_at < alive_at:
        return False
    if before is None or after is None:
        return True
    # A row of waiting tasks takes its submit time from any one of them.
    shares_row = any(job.state in QUEUED and job.array_tasks for job in (known, seen))
    # Slurm counts a restart while it cleans up the last run, and resets the submit time only after.
    is_counted = known.state is JobState.FINISHING and seen.restarts == known.restarts > 0
    has_restarted = seen.restarts > known.restarts or is_counted
    return (has_restarted and after > before) or (shares_row and known.name == seen.name)


def transitions(before: Job | None, after: Job) -> list[str]:
    """The kinds of event that lead from one record to the other, in order."""
    kinds = []
    was = JobState.PENDING
    if before is None or is_expected(before):
        kinds.append("job.submitted")
    elif _was_requeued(before, after):
        kinds.append("job.requeued")
    elif before.state in ENDED:
        return []
    else:
        was = (
            JobState.RUNNING
            if before.started_at and before.state is JobState.UNKNOWN
            else before.state
        )
    state = after.state
    if was not in STARTED and (state in STARTED or (state in ENDED and after.started_at)):
        kinds.append("job.started")
    if state in ENDED:
        kinds.append("job.ended")
    elif state is JobState.HELD and was is not JobState.HELD:
        kinds.append("job.held")
    elif state is JobState.PENDING and was is JobState.HELD:
        kinds.append("job.released")
    elif state is JobState.SUSPENDED and was is not JobState.SUSPENDED:
        kinds.append("job.suspended")
    elif state is JobState.RUNNING and was is JobState.SUSPENDED:
        kinds.append("job.resumed")
    return kinds


def _was_requeued(before: Job, after: Job) -> bool:
    if before.state in ENDED:
        return after.state not in ENDED and after.state is not JobState.FINISHING
    if before.state in STARTED and after.state is JobState.FINISHING:
        # Its last run is being cleaned up; the event comes once it is back in the queue.
        return False
    restarted = after.restarts > before.restarts or before.state is JobState.FINISHING
    ran_again = restarted and after.restarts > 0 and before.started_at != after.started_at
    return before.state in STARTED and (after.state in QUEUED or ran_again)


def narrowed(job: Job, tasks: Collection[int], part_id: PartId) -> Job:
    """The row for just these of an array row's tasks."""
    return job if len(tasks) == job.tasks else for_tasks(job, fold_tasks(tasks), part_id)


def for_tasks(job: Job, tasks: str, part_id: PartId) -> Job:
    if not job.parent:
        return job
    return replace(job, id=part_id(job.parent, tasks), array_tasks=tasks, tasks=count_tasks(tasks))
