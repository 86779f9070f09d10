"""What all listings share: their options, their formats, and saying how old the data is."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import click
from msgspec import Struct

from qherd.cli import terminal
from qherd.cli.columns import ago
from qherd.cli.formats import print_csv, print_json
from qherd.cli.table import Column, render
from qherd.client import Client
from qherd.client.watching import Listing
from qherd.model.cluster import Cluster, ClusterStatus
from qherd.model.errors import Invalid, NotFound, QherdError, ServerUnavailable

Row = TypeVar("Row", bound=Struct)
Function = TypeVar("Function", bound=Callable[..., Any])
_WATCH_PAUSE = 2.0


def complete_cluster(ctx: click.Context, param: click.Parameter, begun: str) -> list[str]:
    try:
        client = Client()
        names = [cluster.name for cluster in client.clusters()] if client.is_running() else []
    except QherdError:
        return []
    return [name for name in names if name.startswith(begun)]


def split_commas(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> list[str]:
    return [word.strip() for text in given for word in text.split(",")]


def names_option(*flags: str, **details: Any) -> Callable[[Function], Function]:
    """It may be repeated, or list several values with commas."""
    return click.option(*flags, multiple=True, callback=split_commas, **details)


def cluster_option(help: str = "Only this cluster.") -> Callable[[Function], Function]:
    return names_option(
        "-c", "--cluster", metavar="CLUSTER", shell_complete=complete_cluster, help=help
    )


def stacked(*options: Callable[[Function], Function]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
fresh_option = click.option("--fresh", is_flag=True, help="Wait for a new poll.")
csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
sort_option = click.option("--sort", metavar="FIELDS", help="Such as queue,-cpus.")
watch_option = click.option("-w", "--watch", is_flag=True, help="Keep the listing up to date.")


def listing_options(function: Function) -> Function:
    return stacked(cluster_option(), json_option, csv_option, fresh_option, watch_option)(function)


def limit_option(default: int | None = None) -> Callable[[Function], Function]:
    kind = click.IntRange(0, 2**53)
    return click.option(
        "-n",
        "--limit",
        type=kind,
        default=default,
        show_default=True,
        metavar="N",
        help="At most this many.",
    )


def print_records(
    rows: Sequence[Row],
    kind: type[Row],
    columns: Sequence[Column[Row]],
    nothing: str,
    as_json: bool,
    as_csv: bool,
) -> None:
    """For a listing that is not of any cluster."""
    if as_json:
        print_json(list(rows))
    elif as_csv:
        print_csv(rows, kind)
    else:
        print("\n".join(render(columns, rows)) if rows else nothing)


class Presenter:
    def __init__(
        self, cluster: list[str], as_json: bool, as_csv: bool, fresh: bool, watch: bool = False
    ) -> None:
        if as_json and as_csv:
            raise Invalid("give either --json or --csv")
        self.client = Client()
        self.names, self.fresh = cluster, fresh
        self.as_json, self.as_csv, self.watch = as_json, as_csv, watch

    @property
    def is_table(self) -> bool:
        return not (self.as_json or self.as_csv)

    def present(
        self,
        fetch: Callable[..., Listing[Row]],
        kind: type[Row],
        columns: Sequence[Column[Row]] | Callable[[Sequence[Row]], list[str]],
        /,
        *,
        nothing: str,
        of_everyone: bool = False,
        **filters: object,
    ) -> None:
        """`of_everyone` marks a listing whose age is that of the last poll of all users' jobs."""
        draw = columns if callable(columns) else partial(render, columns)
        shown: object = None
        while True:
            try:
                with terminal.spinner("Waiting for the clusters"):
                    rows = fetch(self.names, fresh=self.fresh, **filters)
                    clusters, warnings = self.health()
            except ServerUnavailable as error:
                if shown is None:
                    raise
                terminal.warn(str(error))
                time.sleep(_WATCH_PAUSE)
                continue
            if self.is_table:
                lines = draw(rows) if rows else [nothing]
                footer = _footer(rows, clusters if kind is not Cluster else [], of_everyone)
                if self.watch and sys.stdout.isatty():
                    _redraw(lines, [*footer, *map(terminal.plain, warnings)])
                    warnings = []
                else:
                    print("\n".join(lines + footer), flush=True)
            elif rows != shown and self.as_json:
                print_json(rows[:])
            elif rows != shown:
                print_csv(rows, kind)
            for warning in warnings:
                terminal.warn(warning)
            if not self.watch:
                return
            sys.stdout.flush()
            shown, self.fresh = rows, False
            time.sleep(_WATCH_PAUSE)

    def health(self) -> tuple[list[Cluster], list[str]]:
        try:
            clusters: list[Cluster] = self.client.clusters(self.names)
        except NotFound:
            # The history of a cluster that was removed can still be listed.
            clusters = [c for c in self.client.clusters() if c.name in self.names]
        warnings = [warning for cluster in clusters for warning in cluster_warnings(cluster)]
        if error := self.client.server().config_error:
            warnings.append(f"the last good configuration stays in force, since {error}")
        return clusters, warnings


def cluster_warnings(cluster: Cluster) -> list[str]:
    warnings = [f"{cluster.name}: {text}" for text in cluster.warnings]
    if cluster.status is not ClusterStatus.OK:
        age = f"data from {ago(cluster.observed_at)} ago" if cluster.observed_at else "no data yet"
        cause = cluster.error or "its first poll is under way"
        warnings.append(f"{cluster.name} is {cluster.status} ({age}): {cause}")
    return warnings


def _footer(rows: Listing[Row], clusters: list[Cluster], of_everyone: bool) -> list[str]:
    def age(cluster: Cluster) -> str:
        seen = ago((cluster.all_observed_at if of_everyone else None) or cluster.observed_at)
        status = "" if cluster.status is ClusterStatus.OK else f" ({cluster.status})"
        return f"{cluster.name} {f'{seen} ago' if seen else 'never'}{status}"

    parts = [f"{len(rows):,} of {rows.total:,}."] if rows.total > len(rows) else []
    if clusters:
        parts.append(f"Polled: {', '.join(map(age, clusters))}.")
    lines = wrapped(" ".join(parts)) if parts else []
    colour = "dim" if terminal.has_colour(sys.stdout) else None
    return [terminal.painted(line, colour) for line in lines]


def wrapped(text: str) -> list[str]:
    if (limit := terminal.width()) and len(text) > limit:
        from textwrap import wrap

        return wrap(text, limit)
    return [text]


def _redraw(lines: list[str], footer: list[str]) -> None:
    columns, height = os.get_terminal_size()
    room = (height or 24) - 1 - sum(len(line) // (columns or 80) + 1 for line in footer)
    if len(lines) > room > 1:
        lines = [*lines[: room - 1], f"and {len(lines) - room + 1:,} more"]
    print(
        "\x1b[H" + "".join(f"{line}\x1b[K\n" for line in lines + footer), end="\x1b[J", flush=True
    )
