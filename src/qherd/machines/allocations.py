"""Which jobs hold which nodes. It is built once a poll, so that no heartbeat searches the jobs."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from qherd.machines.hosts import expand
from qherd.machines.names import Directory
from qherd.model.errors import Invalid
from qherd.model.job import STARTED, Job, JobState

_HOLDING = STARTED | {JobState.UNKNOWN}
_LEADING_NUMBER = re.compile(r"\d*")


class Allocations:
    def __init__(self, jobs: Iterable[Job], directory: Directory) -> None:
        self._by_node: dict[str, list[Job]] = {}
        self.numbers: set[str] = set()
        """Of the jobs that hold any node."""
        self.unplaced: list[Job] = []
        """Started jobs whose nodes are not known."""
        for job in jobs:
            if job.state in _HOLDING:
                self.numbers |= job_numbers(job)
                names = _nodes_of(job, directory)
                for name in names:
                    self._by_node.setdefault(name, []).append(job)
                if not names and job.state in STARTED:
                    self.unplaced.append(job)

    def on(self, node: str) -> Sequence[Job]:
        return self._by_node.get(node, ())


def job_numbers(job: Job) -> set[str]:
    """What its processes know it by: `12` for each of `12`, `12.server`, `12_3` and `12[3]`."""
    matches = (_LEADING_NUMBER.match(text) for text in (job.id, job.serial) if text)
    return {match[0] for match in matches if match and match[0]}


def shares_of(job: Job, quantum: int) -> int:
    """On each of its nodes. A job that asks for no memory still takes one."""
    return max(-(-(job.memory or 0) // ((job.node_count or 1) * quantum)), 1)


def _nodes_of(job: Job, directory: Directory) -> set[str]:
    try:
        return {directory.find(host) or host for host in _expanded(job.nodes)}
    except Invalid:
        return set()


@lru_cache(maxsize=1 << 14)
def _expanded(nodes: str | None) -> tuple[str, ...]:
    return tuple(expand(nodes)) if nodes else ()
