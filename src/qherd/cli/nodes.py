"""Looking at nodes and their processes."""

from collections.abc import Sequence
from typing import Any

import click
import msgspec

from qherd.cli import columns, terminal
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
from qherd.cli.node_tables import NODES, OF_ONE_NODE, PROCESSES, facts_of, folded, summary
from qherd.cli.table import render
from qherd.model.cluster import Node
from qherd.model.machine import Process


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
        lines = render(NODES + OF_ONE_NODE, rows) if expand else render(NODES, folded(rows))
        return lines + wrapped(summary(shown.client.node_totals(shown.names)))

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
        for label, value in facts_of(detail).items():
            if value not in (None, ""):
                print(f"{label + ':':<13}{terminal.plain(str(value))}")
        if detail.jobs:
            print("", *render(columns.JOBS, detail.jobs), sep="\n")
        if detail.aliens:
            print("", *render(PROCESSES, detail.aliens), sep="\n")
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
    shown.present(fetch, Process, PROCESSES, nothing=nothing, aliens=aliens, **filters)
