"""Matching jobs that have left the queue with records of how they ended."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import asdict, replace

from qherd.cache.identity import PartId, is_expected, is_same_job, narrowed
from qherd.model.job import ENDED, Job
from qherd.model.tasks import task_set


class Evidence:
    def __init__(self, records: Iterable[Job], part_id: PartId) -> None:
        self._part_id = part_id
        self._by_unit: defaultdict[tuple[str, int | None], list[Job]] = defaultdict(list)
        self._by_parent: defaultdict[str, list[Job]] = defaultdict(list)
        for record in records:
            if record.parent:
                self._by_parent[record.parent].append(record)
            for unit in _units(record):
                self._by_unit[unit].append(record)

    def match(self, job: Job) -> Iterator[tuple[Job, Job | None]]:
        """Splits the job into pieces, each with the record of its end, if there is one."""
        if is_expected(job) and not job.parent and job.id in self._by_parent:
            parts = [part for part in self._by_parent[job.id] if is_same_job(job, part)]
            if parts and all(part.state in ENDED for part in parts):
                yield from ((replace(job, **_identity(part)), part) for part in parts)
                return
        groups: defaultdict[Job | None, list[int]] = defaultdict(list)
        for unit in _units(job):
            groups[self._best(job, unit)].append(unit[1] or 0)
        for record, tasks in groups.items():
            yield narrowed(job, tasks, self._part_id), record

    def _best(self, job: Job, unit: tuple[str, int | None]) -> Job | None:
        def doubt(record: Job) -> tuple[int, float, int]:
            known, seen = job.submitted_at, record.submitted_at
            distance = abs((seen - known).total_seconds()) if known and seen else 0
            return record.tasks, distance, -record.restarts

        records = [record for record in self._by_unit.get(unit, ()) if is_same_job(job, record)]
        best = min(records, key=doubt, default=None)
        return best if best and best.state in ENDED else None


def concluded(job: Job, record: Job) -> Job:
    """The job as last listed, with what the record knows laid over it."""
    facts = {name: value for name, value in asdict(record).items() if value is not None}
    facts |= _identity(job) | {"restarts": max(job.restarts, record.restarts)}
    if not is_expected(job):
        facts["name"] = job.name
    cleared = replace(job, reason=None, expected_start_at=None, deadline_at=None)
    return replace(cleared, **facts)


def _identity(job: Job) -> dict[str, object]:
    return {"id": job.id, "parent": job.parent, "array_tasks": job.array_tasks, "tasks": job.tasks}


def _units(job: Job) -> list[tuple[str, int | None]]:
    if job.parent and job.array_tasks:
        return [(job.parent, task) for task in task_set(job.array_tasks)]
    return [(job.id, None)]
