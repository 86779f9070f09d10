"""`qherd drain`, `resume` and `evict`."""

from collections.abc import Sequence

import click

from qherd.cli import terminal
from qherd.cli.formats import print_json
from qherd.cli.listing import (
    json_option,
)
from qherd.cli.node_tables import NODES, folded
from qherd.cli.table import render
from qherd.client import Client
from qherd.model.cluster import Node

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
        print(*render(NODES, folded(changed)), sep="\n")
