"""What adding and removing nodes needs to know of a scheduler."""

import re

from qherd.model.cluster import Node
from qherd.model.command import Command
from qherd.model.job import Job, JobState

DRAIN_REASON = "qherd: released by its source"

_NOT_FOR_WANT_OF_NODES = re.compile(
    "depend|begin|start time|held|(?<!thres)hold|QOS|Assoc|Max[A-Z]|licen[sc]e|^Reservation|Invalid|NotAllowed"
    "|Partition(Down|Inactive|TimeLimit)|Array.*Limit|(user|group|queue|server|project|job).* limit"
    "|blocked|ClassCap|UserCap",
    re.IGNORECASE,
)
_SHOWING_NO_REASON = ("gridengine", "lsf")
_DEFERRED = ("W", "WAIT")


def startable_tasks(job: Job) -> int:
    """How many of a row's tasks would start, given nodes enough."""
    is_blocked = job.native_state in _DEFERRED or _NOT_FOR_WANT_OF_NODES.search(job.reason or "")
    # Slurm gives a new job no reason until it has looked at it.
    may_depend = job.dependency and (job.reason is None or "unfulfilled" in job.dependency)
    if job.state is not JobState.PENDING or is_blocked or may_depend:
        return 0
    throttle = re.search(r"%(\d+)\]", job.id)
    return min(job.tasks, int(throttle[1])) if throttle else job.tasks


def was_withdrawn_by_qherd(scheduler: str | None, node: Node) -> bool:
    """Anyone else's drain is left alone, where the scheduler's reason lets it be told apart."""
    is_ours = scheduler in _SHOWING_NO_REASON or (node.reason or "").startswith("qherd")
    return not node.schedulable and is_ours


def retire_command(scheduler: str | None, node: Node) -> Command | None:
    """Run once a node is stopped, so that it cannot pass for up when its name is used again."""
    if scheduler != "slurm":
        return None
    # scontrol would delete a node of the configuration just as readily.
    if "DYNAMIC_NORM" in (node.native_state or ""):
        return Command(("scontrol", "delete", f"NodeName={node.name}"), required=True)
    down = ("State=DOWN", f"Reason={DRAIN_REASON}")
    return Command(("scontrol", "update", f"NodeName={node.name}", *down), required=True)
