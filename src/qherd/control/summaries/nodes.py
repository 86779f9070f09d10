"""Nodes as a map, and the room that is left on them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from qherd.cache.ordering import sort_records
from qherd.cache.snapshot import Snapshot
from qherd.model.cluster import Node, NodeStatus
from qherd.model.summary import Condition, NodeMap, Room

_rooms: WeakKeyDictionary[Snapshot, dict[str, list[Room]]] = WeakKeyDictionary()


def condition_of(node: Node) -> Condition:
    if node.status is not NodeStatus.UP:
        return Condition(node.status)
    if node.swapping:
        return Condition.SWAPPING
    if node.aliens:
        return Condition.ALIENS
    return Condition.DRAINED if node.is_drained else Condition.UP


def chosen(
    nodes: list[Node], queues: Sequence[str], conditions: Sequence[Condition], search: str
) -> list[Node]:
    """Each word of `search` must be in the name, address, state or reason, in any case."""
    if queues:
        nodes = [node for node in nodes if not set(queues).isdisjoint(node.queues)]
    if conditions:
        nodes = [node for node in nodes if condition_of(node) in conditions]
    for word in search.casefold().split():
        nodes = [node for node in nodes if word in _searched_text(node)]
    return nodes


def _searched_text(node: Node) -> str:
    return " ".join(
        filter(None, (node.name, node.address, node.native_state, node.reason))
    ).casefold()


def node_maps(nodes: Sequence[Node]) -> list[NodeMap]:
    by_cluster: dict[str, list[Node]] = {node.cluster: [] for node in nodes}
    for node in sort_records(nodes, Node, "name"):
        by_cluster[node.cluster].append(node)
    return [
        NodeMap(
            cluster=cluster,
            names=[node.name for node in own],
            drained=sum(node.is_drained for node in own),
            conditions=list(map(condition_of, own)),
            cpus=[_percent(node.used_cpus, node.cpus) for node in own],
            memory=[_percent(node.used_memory, node.memory) for node in own],
            gpus=[_percent(node.used_gpus, node.gpus) for node in own],
        )
        for cluster, own in by_cluster.items()
    ]


def _percent(used: int | None, total: int | None) -> int | None:
    """Only an idle node is at 0, and only a full one at 100."""
    if not total or used is None:
        return None
    return min(-(-100 * used // total), 100 if used >= total else 99)


def rooms(snapshot: Snapshot) -> dict[str, list[Room]]:
    """By queue, for those whose nodes say what is in use."""
    if snapshot not in _rooms:
        free: defaultdict[str, Counter[tuple[int, int]]] = defaultdict(Counter)
        for node in snapshot.nodes.values():
            if node.cpus is None or node.used_cpus is None:
                continue
            gpus = 0 if node.used_gpus is None else max((node.gpus or 0) - node.used_gpus, 0)
            has_memory = not node.memory or (node.used_memory or 0) < node.memory
            cpus = node.cpus - node.used_cpus if node.schedulable and has_memory else 0
            for queue in node.queues:
                free[queue][cpus, gpus] += 1
        _rooms[snapshot] = {
            queue: [Room(*size, nodes) for size, nodes in sorted(sizes.items()) if size[0] > 0]
            for queue, sizes in free.items()
        }
    return _rooms[snapshot]
