"""Choosing jobs by a filter."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import compress
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from qherd.cache.ordering import Term, ordered, parse_order
from qherd.model.errors import Invalid
from qherd.model.job import ACTIVE, ENDED, Job, JobState
from qherd.model.tasks import fold_tasks, task_set

_RANK = {state: rank if state in ACTIVE else len(JobState) for rank, state in enumerate(JobState)}
_STATE_GROUPS = {"active": ACTIVE, "ended": ENDED} | {state.value: {state} for state in JobState}
# Running, waiting, then ended jobs, and the newest first in each.
_USUAL_ORDER = [
    Term(lambda job: _RANK[job.state]),
    Term(lambda job: job.submitted_at or job.started_at, descending=True),
    Term(lambda job: job.id.zfill(40), descending=True),
]


class JobFilter(Struct, frozen=True, kw_only=True):
    everyone: bool = False
    owner: str | None = None
    """Of the cluster account's own jobs, only those of this owner's work."""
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


def job_order(sort: str | None) -> list[Term]:
    return parse_order(Job, sort.replace("time_left", "deadline_at")) if sort else _USUAL_ORDER


class Texts(NamedTuple):
    """What a search looks through, made once for any order of these jobs."""

    jobs: list[Job]
    lines: list[str]


def searched_texts(jobs: list[Job]) -> Texts:
    lines = [
        f"{j.id} {j.name} {j.user} {j.queue or ''} {j.account or ''} {j.nodes or ''}".casefold()
        for j in jobs
    ]
    return Texts(jobs, lines)


def search_jobs(in_order: list[Job], texts: Texts, search: str) -> list[Job]:
    jobs, lines = texts
    for word in search.casefold().split():
        has_it = [word in line for line in lines]
        jobs, lines = list(compress(jobs, has_it)), list(compress(lines, has_it))
    is_found = set(map(id, jobs)).__contains__
    return list(compress(in_order, map(is_found, map(id, in_order))))


def select_jobs(jobs: list[Job], wanted: JobFilter) -> list[list[Job]]:
    """Applies all but the search. `jobs` are in the wanted order, as is each list that comes back."""
    if users := set(wanted.users):
        jobs = [job for job in jobs if job.user in users]
    if states := wanted.states:
        jobs = [job for job in jobs if job.state in states]
    if named := set(wanted.queues):
        lists = {q for q in {job.queue for job in jobs} if q and named.intersection(q.split(","))}
        jobs = [job for job in jobs if job.queue in lists]
    if wanted.name is not None:
        matches = re.compile(fnmatch.translate(wanted.name.replace("[", "[[]"))).match
        jobs = [job for job in jobs if matches(job.name)]
    if parent := wanted.parent:
        jobs = [job for job in jobs if job.parent == parent]
    if wanted.fold and (tasks := [job for job in jobs if job.array_tasks]):
        plain = [job for job in jobs if not job.array_tasks]
        return [plain, ordered(_fold_arrays(tasks), job_order(wanted.sort))]
    return [jobs]


def _fold_arrays(tasks: list[Job]) -> Iterator[Job]:
    groups: dict[tuple[str | None, JobState], list[Job]] = {}
    for job in tasks:
        groups.setdefault((job.parent, job.state), []).append(job)
    for group in groups.values():
        if len(group) == 1:
            yield group[0]
            continue
        numbers = set().union(*(task_set(job.array_tasks) for job in group))
        first = min(group, key=lambda job: (len(job.id), job.id))
        varying = {
            name: None
            for name in ("reason", "exit_code", "signal", "nodes", "serial", "stdout", "stderr")
            if len(set(map(attrgetter(name), group))) > 1
        }
        text = fold_tasks(numbers)
        yield replace(first, id=first.parent, array_tasks=text, tasks=len(numbers), **varying)


def with_time_left(jobs: Sequence[Job], now: Callable[[str], datetime]) -> list[Job]:
    """`now` gives the time on a cluster."""
    now = cache(now)
    return [
        replace(job, time_left=int((job.deadline_at - now(job.cluster)).total_seconds()))
        if job.deadline_at
        else job
        for job in jobs
    ]
