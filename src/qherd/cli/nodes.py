"""Looking at nodes and their processes, and acting on them."""

from collections.abc import Sequence
from typing import Any

import click
import msgspec
from msgspec.structs import replace

from qherd.cli import columns, terminal
from qherd.cli.columns import ago, duration, local_time, share, size
from qherd.cli.formats import print_json
from qherd.cli.listing import (
    Presenter,
    fresh_option,
    json_option,
    limit_option,
    listing_options,
    names_option,
    sort_option,
    wrapped,
)
from qherd.cli.table import Column, render
from qherd.client import Client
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


_NODES: list[Column[Node]] = [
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
_OF_ONE_NODE: list[Column[Node]] = [
    Column("ADDRESS", lambda n: n.address, spare=10),
    Column("LOAD", lambda n: n.load, right=True, spare=10),
    Column("HEARD", lambda n: n.heartbeat and ago(n.heartbeat.heard_at), right=True, spare=10),
]
_PROCESSES: list[Column[Process]] = [
    Column("NODE", lambda p: f"{p.cluster}:{p.node}", least=14),
    Column("PID", lambda p: p.pid, right=True),
    Column("USER", lambda p: p.user, least=8, spare=2),
    Column("JOB", lambda p: "alien" if p.alien else p.job, least=8, spare=1),
    Column("AGE", lambda p: ago(p.started_at), right=True, spare=4),
    Column("MEMORY", lambda p: size(p.memory), right=True, spare=3),
    Column("COMMAND", lambda p: p.arguments or p.command, least=15),
]


@click.command()
@click.argument("names", nargs=-1, metavar="[NODES]...")
@listing_options
@names_option("-q", "--queue", metavar="QUEUE", help="Only in this queue.")
@names_option("-s", "--status", metavar="STATUS", help="Only those defined, down or up.")
@click.option("--expand", is_flag=True, help="A row for each node, with its address and load.")
@sort_option
@limit_option()
def nodes(
    names: tuple[str, ...],
    queue: list[str],
    status: list[str],
    expand: bool,
    sort: str | None,
    limit: int | None,
    **view: Any,
) -> None:
    """List nodes, those in trouble first.

    CPUs, memory, shares and GPUs are those allocated, out of all. Nodes that read the same share
    a row.
    """
    shown = Presenter(**view)

    def table(rows: Sequence[Node]) -> list[str]:
        lines = render(_NODES + _OF_ONE_NODE, rows) if expand else render(_NODES, _folded(rows))
        return lines + wrapped(_summary(shown.client.node_totals(shown.names)))

    filters: dict[str, Any] = {
        "name": names,
        "queue": queue,
        "status": status,
        "sort": sort,
        "limit": limit,
    }
    shown.present(shown.client.nodes, Node, table, nothing="No nodes.", **filters)


@click.command()
@click.argument("name")
@json_option
@fresh_option
@click.option("--forget", is_flag=True, help="Drop its heartbeats, and itself if it is not listed.")
def node(name: str, as_json: bool, fresh: bool, forget: bool) -> None:
    """Show one node, with its jobs, aliens and heartbeats.

    NAME is a name or an address, with CLUSTER: before it if several clusters have it.
    """
    shown = Presenter([], as_json, as_csv=False, fresh=fresh)
    if forget:
        shown.client.forget_node(name)
        return
    detail = shown.client.node(name, fresh=fresh)
    if as_json:
        extras = {"jobs": detail.jobs, "gpu_devices": detail.gpus, "aliens": detail.aliens}
        print_json(msgspec.to_builtins(detail.node) | extras)
    else:
        for label, value in _facts(detail).items():
            if value not in (None, ""):
                print(f"{label + ':':<13}{terminal.plain(str(value))}")
        if detail.jobs:
            print("", *render(columns.JOBS, detail.jobs), sep="\n")
        if detail.aliens:
            print("", *render(_PROCESSES, detail.aliens), sep="\n")
    shown.names = [detail.node.cluster]
    for warning in shown.health()[1]:
        terminal.warn(warning)


@click.command()
@click.argument("names", nargs=-1, metavar="[NODES]...")
@listing_options
@names_option("-u", "--user", metavar="USER", help="This user's. [default: your own]")
@click.option("--aliens", is_flag=True, help="Only those that belong to no job, of any user.")
@sort_option
@limit_option()
def processes(
    names: tuple[str, ...],
    user: list[str],
    aliens: bool,
    sort: str | None,
    limit: int | None,
    **view: Any,
) -> None:
    """List a user's processes across the probed nodes, or aliens."""
    shown = Presenter(**view)
    filters: dict[str, Any] = {"node": names, "user": user, "sort": sort, "limit": limit}
    nothing = f"No {'aliens' if aliens else 'processes'} on the nodes that are probed."
    fetch = shown.client.processes
    shown.present(fetch, Process, _PROCESSES, nothing=nothing, aliens=aliens, **filters)


_cluster_option = click.option("-c", "--cluster", help="The cluster that the nodes are in.")


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="NODES...")
@click.option("-r", "--reason", required=True, help="Why, for others to read.")
@_cluster_option
@json_option
def drain(names: tuple[str, ...], reason: str, cluster: str | None, as_json: bool) -> None:
    """Keep new jobs off nodes, such as atlas:n[01-04]. Running jobs go on."""
    _print_changed(Client().drain(_within(cluster, names), reason), as_json)


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="NODES...")
@_cluster_option
@json_option
def resume(names: tuple[str, ...], cluster: str | None, as_json: bool) -> None:
    """Let jobs back on to drained nodes."""
    _print_changed(Client().resume(_within(cluster, names)), as_json)


@click.command()
@click.argument("name", metavar="NODE")
@click.argument("pid", type=click.IntRange(1, 2**31))
@click.option("--force", is_flag=True, help="Send SIGKILL rather than SIGTERM.")
def evict(name: str, pid: int, force: bool) -> None:
    """End an alien: a process that belongs to no job."""
    ending = Client().end_alien(name, pid, force=force)
    what = f"{ending.alien.user}'s {ending.alien.command} ({pid}) on {ending.node}"
    told = "is signalled at its agent's next heartbeat" if ending.outcome == "queued" else None
    print(terminal.plain(f"{what} {told or 'was signalled'}."))


def _within(cluster: str | None, names: Sequence[str]) -> list[str]:
    return [f"{cluster}:{n.removeprefix(f'{cluster}:')}" if cluster else n for n in names]


def _print_changed(changed: list[Node], as_json: bool) -> None:
    if as_json:
        print_json(changed)
    else:
        print(*render(_NODES, _folded(changed)), sep="\n")


def _folded(rows: Sequence[Node]) -> list[Node]:
    groups: dict[tuple[object, ...], list[Node]] = {}
    for row in rows:
        cells = tuple(column.value(row) for column in _NODES if column.heading != "NODE")
        groups.setdefault(cells, []).append(row)
    return [replace(same[0], name=fold(row.name for row in same)) for same in groups.values()]


def _summary(totals: NodeTotals) -> str:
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


def _facts(detail: NodeDetail) -> dict[str, object]:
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
