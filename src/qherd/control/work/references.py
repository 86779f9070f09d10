"""Finding the jobs and the work that a reference names."""

import asyncio
import re
from collections.abc import Sequence

from qherd.cache.identity import is_same_job, narrowed
from qherd.cache.query import with_time_left
from qherd.control.clusters.fleet import Fleet
from qherd.control.clusters.poller import Poller
from qherd.control.journal import Journal
from qherd.control.work.ledger import Ledger
from qherd.model.change import Change
from qherd.model.cluster import ClusterStatus
from qherd.model.errors import ClusterError, Invalid, NotFound
from qherd.model.job import ENDED, QUEUED, Job, JobDetail, JobState, count_states, deciding_part
from qherd.model.observation import Scope
from qherd.model.tasks import task_ranges, task_set
from qherd.model.units import format_duration, now
from qherd.model.work import Detail, Work, WorkState, split_ref, work_number

_SOME_TASKS = re.compile(r"(\d+)\D{1,2}(\d[\d,:-]*)")
_PLAUSIBLE_ID = re.compile(r"\d[\w.+\[\]-]{0,200}", re.ASCII)
_LONGEST_SPAN = 10_000_000


def listed_parts(poller: Poller, job_id: str) -> list[Job]:
    """From the snapshot: a job, a whole array, or some tasks of one, wherever they are listed."""
    snapshot = poller.snapshot
    if parts := snapshot.parts(job_id):
        return parts
    plain = re.sub(r"%\d+", "", job_id)
    some = _SOME_TASKS.match(plain)
    try:
        if some and poller.backend.part_id(some[1], some[2]) == plain:
            if sum(map(len, task_ranges(some[2]))) > _LONGEST_SPAN:
                return []
            wanted = task_set(some[2])
            shares = ((row, wanted & task_set(row.array_tasks)) for row in snapshot.parts(some[1]))
            return [narrowed(row, tasks, poller.backend.part_id) for row, tasks in shares if tasks]
    except (Invalid, ClusterError):
        return []
    return []


def scope_for(poller: Poller, job_ids: Sequence[str]) -> Scope:
    """The narrowest poll that shows these jobs."""
    user = poller.snapshot.cluster.user
    theirs = any(part.user != user for i in job_ids for part in listed_parts(poller, i)[:1])
    return Scope.EVERYTHING if theirs else Scope.OWN_JOBS


def _without_server(poller: Poller, job_id: str) -> list[Job]:
    """People leave the server's name off an id such as `12.head`."""
    prefixes = (f"{job_id}.", f"{job_id}[].")
    for job in poller.snapshot.jobs.values():
        for whole in (job.parent, job.id):
            if whole and whole.startswith(prefixes):
                return poller.snapshot.parts(whole)
    return []


class References:
    def __init__(self, fleet: Fleet, ledger: Ledger, journal: Journal) -> None:
        self._fleet, self._ledger, self._reader = fleet, ledger, journal.reader
        self._journal = journal

    async def details(self, refs: Sequence[str], *, search: bool = True) -> list[Detail]:
        """With `search`, a job that is not known is looked for on its cluster before giving up."""
        work_ids = [ref for ref in refs if work_number(ref)]
        works = dict(zip(work_ids, await self._ledger.get(work_ids), strict=True))
        details = []
        for ref in refs:
            if work := works.get(ref):
                job = self._summary(await self.parts_of(work))
                ended = work.ended_at is not None
                details.append(Detail(ref=ref, state=work.state, ended=ended, work=work, job=job))
            else:
                job = self._summary(await self.parts(ref, search=search))
                assert job
                state = job.job.state
                details.append(
                    Detail(ref=ref, state=WorkState(state), ended=state in ENDED, job=job)
                )
        return details

    async def refresh(self, ref: str) -> None:
        if work_number(ref):
            [work] = await self._ledger.get([ref])
            cluster, job_id = work.cluster, work.job
        else:
            cluster, job_id = split_ref(ref)
        if cluster and job_id:
            [poller] = await self._fleet.select([cluster])
            await poller.refresh(scope_for(poller, [job_id]))

    async def parts(self, ref: str, *, search: bool = True) -> list[Job]:
        """Empty only for work that has no listed job."""
        if work_number(ref):
            [work] = await self._ledger.get([ref])
            return await self.parts_of(work)
        cluster, job_id = split_ref(ref)
        [poller] = await self._fleet.select([cluster])
        await poller.first_look()
        parts = await self._known_parts(poller, job_id)
        if not parts and search:
            await poller.refresh(Scope.OWN_JOBS)
            parts = await self._known_parts(poller, job_id) or await self._search(poller, job_id)
        if not parts:
            cluster_now = poller.cluster
            if cluster_now.status is not ClusterStatus.OK:
                trouble = f"{cluster} is {cluster_now.status}: {cluster_now.error}"
                raise ClusterError(f"{ref} is not known, and {trouble}")
            raise NotFound(f"{cluster} has no job {job_id!r}")
        if parts[0].user != poller.snapshot.cluster.user and parts[0].state not in ENDED:
            poller.note_reader()
        return parts

    async def parts_of(self, work: Work) -> list[Job]:
        poller = self._fleet.pollers.get(work.cluster or "")
        if work.log and work.cluster:
            return [_step_record(work, work.cluster)]
        if not (work.cluster and work.job and work.states):
            return []

        def is_its(job: Job) -> bool:
            # The id may since have passed to a job that was submitted after the work ended.
            born, end = job.submitted_at, work.ended_at
            return not (born and end) or (born - end).total_seconds() < 5

        parts = poller.snapshot.parts(work.job) if poller else []
        if not (parts and is_its(parts[0])):
            stored = await asyncio.to_thread(self._reader.ended_parts, work.cluster, work.job)
            parts = _latest([job for job in stored if is_its(job)]) if work.ended_at else []
        return parts

    async def _known_parts(self, poller: Poller, job_id: str) -> list[Job]:
        parts = listed_parts(poller, job_id) or _without_server(poller, job_id)
        is_partial = parts and parts[0].parent == job_id and parts[0].user != poller.cluster.user
        is_folded = parts and parts[0].state in ENDED and parts[0].id not in poller.snapshot.jobs
        if parts and not (is_partial or is_folded):
            return parts
        stored = await asyncio.to_thread(self._reader.ended_parts, poller.name, job_id)
        if is_folded:
            return [job for job in stored if is_same_job(parts[0], job)][-1:] or parts
        return _latest([*stored, *parts])

    async def _search(self, poller: Poller, job_id: str) -> list[Job]:
        if not (poller.site and _PLAUSIBLE_ID.fullmatch(job_id)):
            return []
        await poller.refresh(Scope.EVERYTHING)
        if parts := listed_parts(poller, job_id):
            return parts
        stub = Job(
            cluster=poller.name, id=job_id, name="", user=poller.site.user, state=JobState.UNKNOWN
        )
        try:
            records = await poller.backend.outcomes([stub])
        except ClusterError:
            return []
        named = [job for job in records if job_id in (job.id, job.parent)]
        parts = _latest(sorted(named, key=lambda job: job.submitted_at or now()))
        if not all(part.state in ENDED for part in parts):
            return []
        # Stored, so that the accounting is asked only once.
        await self._journal.commit(Change(ended=parts), lambda: None)
        return parts

    def _summary(self, parts: list[Job]) -> JobDetail | None:
        if not parts:
            return None
        [job] = with_time_left([deciding_part(parts)], self._fleet.now)
        waiting = next((part for part in parts if part.state in QUEUED), None)
        explanation = self._why_waiting(waiting) if waiting else None
        return JobDetail(
            job=job, states=count_states(parts), explanation=explanation or _how_ended(job)
        )

    def _why_waiting(self, job: Job) -> str:
        poller = self._fleet.pollers.get(job.cluster)
        why = poller.backend.explain(job) if poller else None
        why = why or (
            f"The scheduler says: {job.reason}." if job.reason else "The scheduler gives no reason."
        )
        at = self._fleet.now(job.cluster)
        if job.expected_start_at and (ahead := (job.expected_start_at - at).total_seconds()) > 0:
            why += f" It is expected to start in {format_duration(ahead)}."
        return why


def _step_record(work: Work, cluster: str) -> Job:
    """What runs inside a reservation is not in the queue, but is shown and read as a job is."""
    return Job(
        cluster=cluster,
        id=work.id,
        name=work.name,
        user=work.owner,
        state=JobState(work.state) if work.state is not WorkState.REFUSED else JobState.FAILED,
        reason=work.reason,
        exit_code=work.exit_code,
        started_at=work.started_at,
        ended_at=work.ended_at,
        nodes=work.host,
        stdout=work.log,
    )


def _latest(records: list[Job]) -> list[Job]:
    """Of records that share an id or a parent, oldest first, those of the last job to have it."""
    if not records or not records[-1].parent:
        return records[-1:]
    last = records[-1]
    siblings = (
        job
        for job in records
        if job.parent
        and job.user == last.user
        and (job.name == last.name or is_same_job(last, job))
    )
    return list({job.id: job for job in siblings}.values())


def _how_ended(job: Job) -> str | None:
    if job.state is JobState.GONE:
        return (
            "It left the queue, and no record says how it ended: it may or may not have succeeded."
        )
    if job.state is JobState.TIMEOUT:
        return "It was stopped when it reached its time limit."
    if job.state is JobState.FAILED and job.exit_code:
        return f"It exited with code {job.exit_code}."
    if job.state is JobState.FAILED and job.signal:
        return f"It was killed by signal {job.signal}."
    return None
