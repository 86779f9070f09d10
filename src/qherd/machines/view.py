"""One record for a node, from the scheduler's word and its heartbeats; their order and totals."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace

from qherd.config import ClusterSettings
from qherd.machines.allocations import shares_of
from qherd.machines.pulse import Pulse
from qherd.model.cluster import Node, NodeStatus
from qherd.model.job import Job
from qherd.model.machine import NodeTotals

_RANK = {NodeStatus.DEFINED: 0, NodeStatus.DOWN: 1, NodeStatus.UP: 2}
_SUMMED = ("memory", "swap", "used_swap", "shares", "used_shares")


def status_of(scheduled: Node | None, pulse: Pulse | None, must_report: bool) -> NodeStatus:
    said = scheduled.status if scheduled else None
    if said is NodeStatus.DOWN:
        return said
    if pulse and pulse.machine.is_silent:
        # One that the scheduler has powered off is silent on purpose.
        return NodeStatus.DEFINED if said is NodeStatus.DEFINED else NodeStatus.DOWN
    if pulse and pulse.vitals:
        return NodeStatus.UP
    return said if said and not must_report else NodeStatus.DEFINED


def with_pulse(node: Node, pulse: Pulse, settings: ClusterSettings) -> Node:
    """The scheduler's sizes come first, since they are what jobs can have."""
    machine, vitals = pulse.machine, pulse.vitals
    node = replace(node, address=next(iter(machine.addresses), None), heartbeat=machine.heartbeat)
    if vitals is None:
        return node
    aliens = tuple(suspect.alien for suspect in machine.suspects if suspect.is_flagged)
    return replace(
        node,
        probed=True,
        cpus=node.cpus or vitals.cpus,
        gpus=node.gpus or len(vitals.gpus) or node.gpus,
        memory=node.memory or vitals.memory,
        available_memory=vitals.available_memory,
        swap=vitals.swap,
        used_swap=max(vitals.swap - vitals.free_swap, 0),
        swapping=machine.swapping,
        load=vitals.load,
        aliens=aliens if settings.aliens and (vitals.sees_all or aliens) else None,
    )


def with_shares(node: Node, jobs: Sequence[Job], sees_all_jobs: bool, quantum: int) -> Node:
    used: int | None = sum(shares_of(job, quantum) for job in jobs)
    if node.used_cpus == 0:
        # Nodes are listed more often than other users' jobs.
        used = 0
    elif node.used_memory is not None:
        used = max(used or 0, -(-node.used_memory // quantum))
    elif not sees_all_jobs:
        used = None
    if node.memory is None:
        return replace(node, used_shares=used if jobs else None)
    shares = node.memory // quantum
    return replace(node, shares=shares, used_shares=used, reservable=shares * quantum)


def with_age(node: Node, now: datetime) -> Node:
    if node.heartbeat is None:
        return node
    age = max((now - node.heartbeat.heard_at).total_seconds(), 0)
    return replace(node, heartbeat=replace(node.heartbeat, age=round(age, 3)))


def trouble_first(nodes: Iterable[Node]) -> list[Node]:
    return sorted(
        nodes,
        key=lambda node: (
            _RANK[node.status],
            -(node.used_swap or 0),
            -len(node.aliens or ()),
            not node.is_drained,
            -(node.used_shares or 0),
        ),
    )


class Tally:
    """Running totals, so that a heartbeat costs the same however many nodes there are."""

    def __init__(self, parts: Iterable["Tally"] = ()) -> None:
        self._sums: Counter[str] = Counter()
        self._known: Counter[str] = Counter()
        for part in parts:
            self._sums.update(part._sums)
            self._known.update(part._known)

    def count(self, node: Node, sign: int) -> None:
        self._sums[node.status] += sign
        if node.status is not NodeStatus.UP:
            return
        self._sums["probed"] += sign * node.probed
        figures = {name: getattr(node, name) for name in _SUMMED}
        figures["aliens"] = None if node.aliens is None else len(node.aliens)
        for name, figure in figures.items():
            if figure is not None:
                self._sums[name] += sign * figure
                self._known[name] += sign

    def totals(self) -> NodeTotals:
        sums = self._sums
        return NodeTotals(
            defined=sums["defined"],
            down=sums["down"],
            up=sums["up"],
            probed=sums["probed"],
            **{
                name: sums[name] if self._known[name] or not sums["up"] else None
                for name in (*_SUMMED, "aliens")
            },
        )


def totals_of(nodes: Iterable[Node]) -> NodeTotals:
    tally = Tally()
    for node in nodes:
        tally.count(node, 1)
    return tally.totals()
