"""How nodes and their processes are shown."""

from collections.abc import Sequence

from msgspec.structs import replace

from qherd.cli.columns import ago, duration, local_time, share, size
from qherd.cli.table import Column
from qherd.machines.hosts import fold
from qherd.model.cluster import Node, NodeStatus
from qherd.model.machine import NodeDetail, NodeTotals, Process


def _state(node: Node) -> str:
    return "drained" if node.is_drained else node.status


def _cpus(node: Node) -> object:
    return share(node.used_cpus, node.cpus) if node.has_scheduler else node.cpus


def _memory(node: Node) -> str | None:
    whole = size(node.memory)
    return share(size(node.used_memory), whole) if node.has_scheduler else whole


def _swap(node: Node) -> str | None:
    if node.used_swap is None:
        return None
    return f"{size(node.used_swap) if node.used_swap else 0}{' swapping' * bool(node.swapping)}"


def _probe(node: Node) -> str:
    if node.heartbeat and (node.status is not NodeStatus.UP or node.probe_error):
        return f"{ago(node.heartbeat.heard_at)} ago"
    return "ok" if node.probed else "not probed"


NODES: list[Column[Node]] = [
    Column("CLUSTER", lambda n: n.cluster, least=8),
    Column("NODE", lambda n: n.name, least=20),
    Column("STATUS", _state, coloured=True),
    Column("PROBE", _probe),
    Column("STATE", lambda n: n.native_state, least=12, spare=8),
    Column("CPUS", _cpus, right=True, spare=4),
    Column("MEMORY", _memory, right=True, spare=7),
    Column("SHARES", lambda n: share(n.used_shares, n.shares), right=True, spare=5),
    Column("GPUS", lambda n: share(n.used_gpus, n.gpus), right=True, spare=6),
    Column("SWAP", _swap, right=True, spare=2),
    Column("ALIENS", lambda n: None if n.aliens is None else len(n.aliens), right=True, spare=1),
    Column("QUEUES", lambda n: ",".join(n.queues), least=10, spare=9),
    Column("REASON", lambda n: n.reason or n.probe_error, least=14, spare=3),
]
OF_ONE_NODE: list[Column[Node]] = [
    Column("ADDRESS", lambda n: n.address, spare=10),
    Column("LOAD", lambda n: n.load, right=True, spare=10),
    Column("HEARD", lambda n: n.heartbeat and ago(n.heartbeat.heard_at), right=True, spare=10),
]
PROCESSES: list[Column[Process]] = [
    Column("NODE", lambda p: f"{p.cluster}:{p.node}", least=14),
    Column("PID", lambda p: p.pid, right=True),
    Column("USER", lambda p: p.user, least=8, spare=2),
    Column("JOB", lambda p: "alien" if p.alien else p.job, least=8, spare=1),
    Column("AGE", lambda p: ago(p.started_at), right=True, spare=4),
    Column("MEMORY", lambda p: size(p.memory), right=True, spare=3),
    Column("COMMAND", lambda p: p.arguments or p.command, least=15),
]


def folded(rows: Sequence[Node]) -> list[Node]:
    groups: dict[tuple[object, ...], list[Node]] = {}
    for row in rows:
        cells = tuple(column.value(row) for column in NODES if column.heading != "NODE")
        groups.setdefault(cells, []).append(row)
    return [replace(same[0], name=fold(row.name for row in same)) for same in groups.values()]


def summary(totals: NodeTotals) -> str:
    counts = {"up": totals.up, "down": totals.down, "defined": totals.defined}
    figures = (
        totals.memory and f"{size(totals.memory)} of memory",
        totals.shares and f"{share(totals.used_shares, totals.shares)} shares in use",
        totals.used_swap is not None and f"{size(totals.used_swap)} of swap in use",
        totals.aliens is not None and f"{totals.aliens} alien{'s' * (totals.aliens != 1)}",
        totals.probed < totals.up and f"{totals.up - totals.probed:,} not probed",
    )
    whole = ", ".join(f"{count:,} {status}" for status, count in counts.items() if count)
    of_up = ", ".join(str(figure) for figure in figures if figure)
    return f"In all: {whole}." + (f" Those up: {of_up}." if totals.up and of_up else "")


def facts_of(detail: NodeDetail) -> dict[str, object]:
    node, beat = detail.node, detail.node.heartbeat
    facts: dict[str, object] = {
        "Node": f"{node.cluster}:{node.name}",
        "Address": node.address,
        "Status": ", ".join(filter(None, (_state(node), node.native_state))),
        "Reason": node.reason,
        "Queues": ", ".join(node.queues),
        "CPUs": _cpus(node),
        "Load": node.load,
        "Memory": _memory(node),
        "Available": size(node.available_memory),
        "Swap": f"{_swap(node)} of {size(node.swap)}" if node.swap else node.swap,
        "Shares": share(node.used_shares, node.shares),
        "Reservable": size(node.reservable),
        "GPUs": share(node.used_gpus, node.gpus),
    }
    for index, gpu in enumerate(detail.gpus or ()):
        busy = None if gpu.busy_percent is None else f"{gpu.busy_percent}% busy"
        parts = (gpu.name, share(size(gpu.used_memory), size(gpu.memory)), busy)
        facts[f"GPU {index}"] = ", ".join(filter(None, parts))
    facts["Aliens"] = "not looked for" if node.aliens is None else len(node.aliens)
    facts["Heard"] = f"{ago(beat.heard_at)} ago, {beat.count:,} in all" if beat else "not probed"
    if beat:
        facts["Message"] = f"{size(beat.size)}, at most {size(beat.largest_size)}"
    if beat and beat.longest_gap:
        facts["Longest gap"] = (
            f"{duration(beat.longest_gap)} from {local_time(beat.longest_gap_at)}"
        )
    return facts | {"Probe error": node.probe_error}
