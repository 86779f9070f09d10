"""All that is known of one cluster at one moment. It is replaced, never changed."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from msgspec import Struct

from qherd.model.cluster import Cluster, Node, Queue
from qherd.model.job import ENDED, Job


class Absence(Struct, frozen=True):
    """A job that has left the queue, as it was last listed."""

    job: Job
    since: datetime


@dataclass(frozen=True, eq=False)
class Snapshot:
    cluster: Cluster
    jobs: dict[str, Job] = field(default_factory=dict)
    queues: dict[str, Queue] = field(default_factory=dict)
    nodes: dict[str, Node] = field(default_factory=dict)
    awaited: dict[str, Absence] = field(default_factory=dict)
    """Jobs whose outcome is not known yet. They stand in `jobs` as `unknown`."""
    unlisted_since: dict[str, datetime] = field(default_factory=dict)
    """Ended jobs that the scheduler no longer lists, but that are still shown for a while."""
    others_hidden: bool = False
    watched: frozenset[str] | None = None
    """Other queues are known, so that a job that moves there is not lost, but are not shown."""

    def parts(self, job_id: str) -> list[Job]:
        """The job with this id, or all the parts that have it as their parent."""
        job = self.jobs.get(job_id)
        if job and job.parent != job_id and not self._has_lost_its_id(job):
            return [job]
        return self._by_parent.get(job_id, [])

    def _has_lost_its_id(self, job: Job) -> bool:
        """To a later array, whose rows have ids of their own and so do not replace it."""
        born, is_over = job.submitted_at, job.state in ENDED or job.id in self.awaited
        heirs = self._by_parent.get(job.id, ()) if is_over else ()
        return any(born and heir.submitted_at and heir.submitted_at > born for heir in heirs)

    @cached_property
    def _by_parent(self) -> dict[str, list[Job]]:
        index = defaultdict(list)
        for job in self.jobs.values():
            if job.parent:
                index[job.parent].append(job)
        return dict(index)

    @cached_property
    def shown_jobs(self) -> list[Job]:
        jobs = list(self.jobs.values())
        return jobs if self.watched is None else [job for job in jobs if self.shows(job)]

    @property
    def shown_queues(self) -> list[Queue]:
        return list(filter(self.shows, self.queues.values()))

    @cached_property
    def own_jobs(self) -> list[Job]:
        return [job for job in self.shown_jobs if job.user == self.cluster.user]

    def shows(self, record: Job | Queue | Node) -> bool:
        if self.watched is None:
            return True
        if isinstance(record, Queue):
            return record.name in self.watched
        names = (
            record.queues if isinstance(record, Node) else record.queue and record.queue.split(",")
        )
        return not (names and self.watched.isdisjoint(names))
