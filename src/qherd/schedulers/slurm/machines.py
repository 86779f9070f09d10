"""Partitions and nodes, from `scontrol`, which is thirty times quicker at it than `sinfo -N`."""

import re
from collections.abc import Iterator
from functools import lru_cache
from io import BytesIO
from sys import intern

from qherd.model.cluster import Node, NodeStatus, Queue
from qherd.model.command import Command
from qherd.schedulers.parsing import number, unexpected, why_closed
from qherd.schedulers.slurm import values

PARTITIONS = Command(
    ("scontrol", "--all", "--oneliner", "show", "partition"),
    values.QUERY_ENVIRONMENT,
    required=True,
)
NODES = Command(
    ("scontrol", "--all", "--details", "--oneliner", "show", "node"),
    values.QUERY_ENVIRONMENT,
    required=True,
)

_CLOSED = {
    "DOWN": why_closed(accepts=True, starts=False),
    "DRAIN": why_closed(accepts=False, starts=True),
    "INACTIVE": why_closed(accepts=False, starts=False),
}
# Each begins with a capital, which is far quicker to look for than a space.
_DRIFTING = [
    re.compile(figure)
    for figure in (rb"CPULoad=\S*", rb"FreeMem=\S*", rb"CurrentWatts=\S*(?: AveWatts=\S*)?")
]
_REASON = re.compile(r" Reason=(.*?)(?: \[[^\]]*@[^\]]*\]| Comment=| Extra=|$)")
_DOWN = {"DOWN", "ERROR", "INVAL", "INVALID_REG"}
_SILENT = {"NOT_RESPONDING", "*"}
_ASLEEP = {"POWER", "POWERED_DOWN", "POWERING_DOWN", "POWERING_UP", "~", "#", "%"}
_UNHEARD = {"FUTURE", "UNKNOWN"}
_WITHHELD = {"DRAIN", "DRAINED", "DRAINING", "FAIL", "MAINT", "MAINTENANCE", "RESERVED"}


def parse_partitions(cluster: str, text: str) -> list[Queue]:
    if text.startswith("No partitions in the system"):
        return []
    queues = []
    for line in text.removesuffix("\n").split("\n"):
        name, state = _value(f" {line}", "PartitionName"), _value(line, "State")
        if not (name and state and " TotalCPUs=" in line):
            raise unexpected("scontrol show partition", line)
        queues.append(
            Queue(
                cluster=cluster,
                name=name,
                up=state == "UP",
                native_state=state,
                reason=_CLOSED.get(state),
                default=_value(line, "Default") == "YES",
                max_time=values.limit_seconds(_value(line, "MaxTime")),
                max_nodes=number(_value(line, "MaxNodes")),
            )
        )
    return queues


def node_rows(stdout: bytes) -> Iterator[bytes]:
    """Without the further lines of a comment, or the figures that drift from poll to poll."""
    if stdout.startswith(b"No nodes in the system"):
        return
    if not stdout.endswith(b"\n"):
        raise unexpected("scontrol show node", stdout[-200:])
    free_text = b""
    for line in BytesIO(stdout):
        if not free_text or _is_node(line):
            facts, free_text = _split_free_text(line[:-1])
            for figure in _DRIFTING:
                facts = figure.sub(b"", facts, 1)
            yield facts + free_text


def _split_free_text(row: bytes) -> tuple[bytes, bytes]:
    end = len(row)
    for key in (b" Reason=", b" Comment=", b" Extra="):
        if (found := row.find(key, 0, end)) >= 0:
            end = found
    return row[:end], row[end:]


def _is_node(line: bytes) -> bool:
    return line.startswith(b"NodeName=") and b" State=" in line.partition(b" CPUTot=")[2]


def parse_node(cluster: str, row: bytes) -> Node:
    head, free_text = _split_free_text(row)
    facts = f" {head.decode(errors='replace')}"
    name, state = _value(facts, "NodeName"), _value(facts, "State")
    if not (name and state):
        raise unexpected("scontrol show node", row)
    status, schedulable = _health(state)
    reason = _REASON.match(free_text.decode(errors="replace"))
    gpus = values.gpu_count(_value(facts, "Gres") or "")
    used_gres = _value(facts, "GresUsed")
    if used_gres is None:
        allocated = values.tres_values(_value(facts, "AllocTRES") or "")
        used_gpus = number(allocated.get("gres/gpu")) if gpus else 0
    else:
        used_gpus = values.gpu_count(used_gres)
    return Node(
        cluster=cluster,
        name=name,
        status=status,
        native_state=intern(state),
        reason=reason[1] if reason else None,
        schedulable=schedulable,
        queues=_names(_value(facts, "Partitions")),
        cpus=number(_value(facts, "CPUEfctv") or _value(facts, "CPUTot")),
        used_cpus=number(_value(facts, "CPUAlloc")),
        memory=values.memory_bytes(_value(facts, "RealMemory")),
        used_memory=values.memory_bytes(_value(facts, "AllocMem")),
        gpus=gpus,
        used_gpus=used_gpus,
    )


@lru_cache(maxsize=256)
def _health(state: str) -> tuple[NodeStatus, bool]:
    flags = set(re.findall(r"[A-Z_]+|[*~#%]", state))
    if flags & _DOWN or (flags & _SILENT and not flags & (_ASLEEP | _UNHEARD)):
        return NodeStatus.DOWN, False
    status = NodeStatus.DEFINED if flags & (_ASLEEP | _UNHEARD) else NodeStatus.UP
    return status, not flags & (_WITHHELD | _UNHEARD)


@lru_cache(maxsize=256)
def _names(text: str | None) -> tuple[str, ...]:
    return tuple(text.split(",")) if text else ()


def _value(line: str, key: str) -> str | None:
    _, found, rest = line.partition(f" {key}=")
    return rest.partition(" ")[0] if found else None
