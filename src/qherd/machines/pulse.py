"""What a node's heartbeats have told. `clock` is monotonic seconds, and `at` the time of day."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from qherd.machines.report import Report
from qherd.model.cluster import Heartbeat, NodeStatus
from qherd.model.machine import Machine, Suspect

# Bytes a second. The gap between them keeps a node on the edge from flapping.
_SWAPPING_BEGINS = 256 << 10
_SWAPPING_ENDS = 32 << 10


class Pulse(Struct, frozen=True, gc=False):
    machine: Machine
    clock: float
    """When it was last heard or, if that was by an earlier server, when this one began to wait."""
    vitals: Report | None = None
    """The last report to this server, without its processes."""
    packed: bytes = b""


def first_pulse(
    cluster: str, name: str, announced: NodeStatus | None, at: datetime, clock: float
) -> Pulse:
    unheard = Heartbeat(heard_at=at, count=0, size=0, largest_size=0)
    return Pulse(Machine(cluster=cluster, name=name, status=announced, heartbeat=unheard), clock)


def beat(
    old: Pulse,
    given_name: str,
    size: int,
    packed: bytes,
    report: Report,
    suspects: tuple[Suspect, ...],
    at: datetime,
    clock: float,
) -> Pulse:
    figures = old.machine.heartbeat
    gap = _gap(old, at, clock)
    if gap is not None and gap > (figures.longest_gap or 0):
        figures = replace(figures, longest_gap=round(gap, 3), longest_gap_at=figures.heard_at)
    machine = replace(
        old.machine,
        given_name=given_name,
        addresses=report.addresses,
        is_silent=False,
        swapping=_is_swapping(old, report),
        suspects=suspects,
        heartbeat=replace(
            figures,
            heard_at=at,
            count=figures.count + 1,
            size=size,
            largest_size=max(size, figures.largest_size),
        ),
    )
    return Pulse(machine, clock, replace(report, processes=()), packed)


def _gap(old: Pulse, at: datetime, clock: float) -> float | None:
    if old.vitals:
        return clock - old.clock
    # The time for which no server listened is not held against a node that was up.
    silence = at - old.machine.heartbeat.heard_at
    return silence.total_seconds() if old.machine.is_silent else None


def _is_swapping(old: Pulse, report: Report) -> bool | None:
    before, was = old.vitals, old.machine.swapping
    if not report.swap:
        return False
    if not before or before.boot != report.boot or report.uptime <= before.uptime:
        return was
    rate = (report.swapped - before.swapped) / (report.uptime - before.uptime)
    return rate >= (_SWAPPING_ENDS if was else _SWAPPING_BEGINS)
