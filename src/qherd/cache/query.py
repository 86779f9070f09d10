"""Filtering and sorting records."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from qherd.cache.snapshot import Snapshot
from qherd.model.errors import Invalid
from qherd.model.job import ACTIVE, ENDED, Job, JobState
from qherd.model.tasks import fold_tasks, task_set

Record = TypeVar("Record", bound=Struct)

_RANK = {state: rank if state in ACTIVE else len(JobState) for rank, state in enumerate(JobState)}
_NEVER = datetime.fromtimestamp(0, UTC)
_STATE_GROUPS = {"active": ACTIVE, "ended": ENDED} | {state.value: {state} for state in JobState}
_NATURALLY_SORTED = ("id", "name")


class JobFilter(Struct, frozen=True, kw_only=True):
    everyone: bool = False
    users: tuple[str, ...] = ()
    states: frozenset[JobState] = frozenset()
    queues: tuple[str, ...] = ()
    name: str | None = None
    """A pattern in which `*` and `?` are wildcards."""
    search: str | None = None
    """Words that must each be in the id, name, user, queue, account or nodes, in any case."""
    parent: str | None = None
    fold: bool = False
    """One row for all the tasks of an array that share a state."""
    sort: str | None = None


def job_states(words: Iterable[str]) -> frozenset[JobState]:
    try:
        return frozenset().union(*(_STATE_GROUPS[word.lower()] for word in words))
    except KeyError as unknown:
        raise Invalid(f"{unknown} is not a state; use {', '.join(_STATE_GROUPS)}") from None


def select_jobs(snapshots: Sequence[Snapshot], wanted: JobFilter) -> list[Job]:
    """Unless sorted otherwise: running, waiting, then ended jobs, and the newest first in each."""
    others_too = wanted.everyone or wanted.users
    jobs = [job for s in snapshots for job in (s.shown_jobs if others_too else s.own_jobs)]
    if wanted.users:
        jobs = [job for job in jobs if job.user in wanted.users]
    if wanted.states:
        jobs = [job for job in jobs if job.state in wanted.states]
    if wanted.queues:
        named = set(wanted.queues)
        lists = {q for q in {job.queue for job in jobs} if q and named.intersection(q.split(","))}
        jobs = [job for job in jobs if job.queue in lists]
    if wanted.name is not None:
        matches = re.compile(fnmatch.translate(wanted.name.replace("[", "[[]"))).match
        jobs = [job for job in jobs if matches(job.name)]
    for word in (wanted.search or "").casefold().split():
        jobs = [job for job in jobs if word in _searched_text(job)]
    if wanted.parent:
        jobs = [job for job in jobs if job.parent == wanted.parent]
    if wanted.fold:
        jobs = _fold_arrays(jobs)
    if wanted.sort:
        return sort_records(jobs, Job, wanted.sort.replace("time_left", "deadline_at"))
    # Several stable sorts on plain keys take half the time of one on a tuple.
    jobs.sort(key=lambda job: job.id, reverse=True)
    jobs.sort(key=lambda job: len(job.id), reverse=True)
    jobs.sort(key=lambda job: job.submitted_at or job.started_at or _NEVER, reverse=True)
    jobs.sort(key=lambda job: _RANK[job.state])
    return jobs


def _searched_text(job: Job) -> str:
    fields = (job.id, job.name, job.user, job.queue, job.account, job.nodes)
    return " ".join(filter(None, fields)).casefold()


def sort_records(records: Iterable[Record], kind: type[Record], order: str) -> list[Record]:
    """By fields such as `queue,-cpus`, where a minus reverses. Nulls always come last."""
    result = list(records)
    fields = dict(zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True))
    for term in reversed(order.split(",")):
        if not (name := fields.get(term.strip().removeprefix("-"))):
            raise Invalid(f"cannot sort by {term!r}; the fields are {', '.join(fields)}")
        known = [record for record in result if getattr(record, name) is not None]
        try:
            known.sort(key=_sort_key(name), reverse=term.strip().startswith("-"))
        except TypeError:
            raise Invalid(f"cannot sort by {name}, which is not a single value") from None
        result = known + [record for record in result if getattr(record, name) is None]
    return result


def _sort_key(name: str) -> Callable[[Struct], Any]:
    if name not in _NATURALLY_SORTED:
        return lambda record: getattr(record, name)
    digits = re.compile(r"\d+")

    def natural(record: Struct) -> str:
        text: str = getattr(record, name)
        return text.zfill(20) if text.isdecimal() else digits.sub(lambda m: m[0].zfill(20), text)

    return natural


def _fold_arrays(jobs: list[Job]) -> list[Job]:
    groups: dict[tuple[str, str | None, JobState], list[Job]] = {}
    folded = [job for job in jobs if not job.array_tasks]
    for job in jobs:
        if job.array_tasks:
            groups.setdefault((job.cluster, job.parent, job.state), []).append(job)
    for first, *rest in groups.values():
        if not rest:
            folded.append(first)
            continue
        tasks = set().union(*(task_set(job.array_tasks) for job in (first, *rest)))
        varying = {
            name: None
            for name in ("reason", "exit_code", "signal", "nodes", "serial", "stdout", "stderr")
            if any(getattr(job, name) != getattr(first, name) for job in rest)
        }
        whole = replace(first, id=first.parent, array_tasks=fold_tasks(tasks), tasks=len(tasks))
        folded.append(replace(whole, **varying))
    return folded


def with_time_left(jobs: Sequence[Job], now: datetime) -> list[Job]:
    return [
        replace(job, time_left=int((job.deadline_at - now).total_seconds()))
        if job.deadline_at
        else job
        for job in jobs
    ]
