"""A source's nodes from start to stop, and the guard rails around every policy."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from qherd.config.sources import SourceSettings
from qherd.model.cluster import Node, NodeStatus
from qherd.model.policy import Wish
from qherd.model.source import IN_SERVICE, NodeSize, NodeState, Source, SourceDecision, SourceNode
from qherd.model.units import format_duration

DECISIONS_KEPT = 100
_HOUR = timedelta(hours=1)
_LONGEST_BACKOFF = 900


def moved(
    node: SourceNode, state: NodeState, now: datetime, error: str | None = None
) -> SourceNode:
    return (
        node
        if node.state is state
        else replace(node, state=state, since=now, is_told=False, error=error)
    )


def with_node(source: Source, node: SourceNode) -> Source:
    return replace(source, nodes=tuple(node if n.name == node.name else n for n in source.nodes))


def lost(
    source: Source, node: SourceNode, why: str, settings: SourceSettings, now: datetime
) -> Source:
    source = with_node(source, moved(node, NodeState.LOST, now, why))
    source = replace(source, failures=source.failures + 1, failed_at=now)
    if source.failures >= settings.max_failures and not source.paused:
        return replace(
            source, paused=f"{source.failures} nodes failed in a row; {node.name}: {why}"
        )
    return source


def backoff(failures: int, settings: SourceSettings) -> timedelta:
    return timedelta(seconds=min(settings.cooldown * 2 ** min(failures, 20), _LONGEST_BACKOFF))


def no_later_than(source: Source, now: datetime) -> Source:
    """Times that a step of the clock has put in the future would hold everything up until then."""
    nodes = tuple(
        replace(node, since=min(node.since, now), started_at=min(node.started_at, now))
        for node in source.nodes
    )
    return replace(
        source,
        nodes=nodes,
        starts=tuple(min(at, now) for at in source.starts),
        failed_at=source.failed_at and min(source.failed_at, now),
        acted_at=source.acted_at and min(source.acted_at, now),
        surplus_since=source.surplus_since and min(source.surplus_since, now),
    )


def observed(
    source: Source,
    listed: Mapping[str, Node],
    seen_at: datetime,
    settings: SourceSettings,
    now: datetime,
) -> Source:
    """Only a listing that began after a node's last change says anything about it."""
    patience = timedelta(seconds=settings.boot_timeout)
    for node in source.nodes:
        if seen_at < node.since or node.state in (
            NodeState.STARTING,
            NodeState.STOPPING,
            NodeState.LOST,
        ):
            continue
        seen = listed.get(node.name)
        # Suspended jobs hold only memory, and what is not known may be in use.
        in_use = bool(seen and (seen.used_cpus != 0 or seen.used_memory))
        is_usable = bool(seen and seen.status is NodeStatus.UP and (seen.schedulable or in_use))
        if node.state is NodeState.DRAINING:
            if seen and seen.schedulable:
                node = replace(node, is_told=False)
            elif node.is_told and not in_use:
                node = moved(node, NodeState.STOPPING, now)
        elif seen and is_usable and (seen.schedulable or node.state is not NodeState.DEPLOYING):
            if node.state is NodeState.DEPLOYING:
                size = NodeSize(seen.cpus or 1, seen.gpus or 0, seen.memory)
                source = replace(source, failures=0, node_size=size)
            node = moved(node, NodeState.BUSY if in_use else NodeState.FREE, now)
        elif node.state in (NodeState.FREE, NodeState.BUSY):
            node = moved(node, NodeState.DOWN, now)
        elif seen_at - node.since > patience and not (seen and seen.used_cpus):
            fault = "was down for" if node.state is NodeState.DOWN else "did not appear within"
            source = lost(
                source, node, f"it {fault} {format_duration(settings.boot_timeout)}", settings, now
            )
            continue
        source = with_node(source, node)
    return source


def decided(
    source: Source,
    wish: Wish,
    names: Sequence[tuple[int, str]],
    settings: SourceSettings,
    now: datetime,
) -> tuple[Source, SourceDecision]:
    """`names` are those that a new node may take, with their numbers."""
    policy = settings.policy
    wanted = min(max(wish.nodes, policy.min), policy.max)
    serving = [node for node in source.nodes if node.state in IN_SERVICE]
    source = replace(
        source,
        starts=tuple(at for at in source.starts if now - at < _HOUR),
        surplus_since=(source.surplus_since or now) if wanted < len(serving) else None,
    )
    start: list[SourceNode] = []
    release: list[SourceNode] = []
    obstacle = None
    is_cooling = source.acted_at and (now - source.acted_at).total_seconds() < settings.cooldown
    if wanted != len(serving) and is_cooling:
        obstacle = "it is cooling down"
    elif wanted > len(serving):
        start, obstacle = _growth(source, wanted - len(serving), names, settings, now)
    elif wanted < len(serving):
        force = wish.force or len(serving) > policy.max
        spare = _spare(serving, replace(wish, force=force), source.surplus_since or now, now)
        chosen = spare[: min(len(serving) - wanted, settings.step)]
        release = [moved(node, NodeState.DRAINING, now) for node in chosen]
        obstacle = None if release else "no node is due for release yet"
    bounds = (
        ""
        if wanted == wish.nodes
        else f", and {'min' if wanted > wish.nodes else 'max'} is {wanted}"
    )
    reason = f"{wish.reason}{bounds}{f'; {obstacle}' if obstacle else ''}"
    decision = SourceDecision(
        at=now,
        wanted=wanted,
        reason=reason,
        start=tuple(node.name for node in start),
        release=tuple(node.name for node in release),
    )
    source = replace(source, wanted=wanted, reason=reason)
    if not (start or release):
        return source, decision
    nodes = {node.name: node for node in (*source.nodes, *start, *release)}
    new = sum(node.state is NodeState.STARTING for node in start)
    source = replace(
        source,
        nodes=tuple(nodes.values()),
        acted_at=now,
        starts=(*source.starts, *[now] * new),
        serial=source.serial + new,
    )
    return noted(source, decision), decision


def noted(source: Source, decision: SourceDecision) -> Source:
    return replace(source, decisions=(*source.decisions, decision)[-DECISIONS_KEPT:])


def _growth(
    source: Source,
    lacking: int,
    names: Sequence[tuple[int, str]],
    settings: SourceSettings,
    now: datetime,
) -> tuple[list[SourceNode], str | None]:
    if source.paused:
        return [], "it is paused"
    draining = [node for node in source.nodes if node.state is NodeState.DRAINING]
    revived = [moved(node, NodeState.DEPLOYING, now) for node in draining[:lacking]]
    lacking -= len(revived)
    taken = {node.name for node in source.nodes}
    free = [(number, name) for number, name in names if name not in taken]
    is_backing_off = (
        source.failures
        and source.failed_at
        and now < source.failed_at + backoff(source.failures, settings)
    )
    limits = {
        "it is backing off after a failure": 0 if is_backing_off else lacking,
        "nodes that are on their way out still count": settings.policy.max - len(source.nodes),
        "its starts for this hour are used up": settings.hourly_starts - len(source.starts),
        "no more of its names are free": len(free),
        f"it starts at most {settings.step} at a time": settings.step,
    }
    tightest = min(limits, key=limits.__getitem__)
    count = max(min(lacking, limits[tightest]), 0)
    new = [
        SourceNode(
            name=name,
            number=number,
            serial=serial,
            state=NodeState.STARTING,
            started_at=now,
            since=now,
        )
        for serial, (number, name) in enumerate(free[:count], source.serial + 1)
    ]
    return revived + new, tightest if count < lacking else None


def _spare(
    nodes: list[SourceNode], wish: Wish, surplus_since: datetime, now: datetime
) -> list[SourceNode]:
    """Those that have not arrived go first, and busy ones last."""
    order = [NodeState.DEPLOYING, NodeState.DOWN, NodeState.FREE, NodeState.BUSY]

    def is_due(node: SourceNode) -> bool:
        if wish.force:
            return True
        since = node.since if node.state is NodeState.FREE else surplus_since
        is_allowed = wish.releasable is None or node.name in wish.releasable
        return (
            node.state is not NodeState.BUSY
            and is_allowed
            and (now - since).total_seconds() >= wish.idle
        )

    due = (node for node in nodes if node.state in order and is_due(node))
    return sorted(due, key=lambda node: (order.index(node.state), node.since))
