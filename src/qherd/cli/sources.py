"""`qherd sources`."""

from collections import Counter
from typing import Any

import click

from qherd.cli import terminal
from qherd.cli.columns import ago, duration, local_time
from qherd.cli.formats import print_json
from qherd.cli.listing import Presenter, json_option, listing_options
from qherd.cli.look import moment
from qherd.cli.table import Column, render
from qherd.client import Client
from qherd.model.errors import Invalid, NotFound
from qherd.model.source import Source, SourceDecision, SourceNode
from qherd.model.units import parse_duration

_GLANCE = 3


def _nodes(source: Source) -> str:
    return ", ".join(
        f"{n} {state}" for state, n in Counter(node.state for node in source.nodes).items()
    )


def _state(source: Source) -> str:
    is_dry = source.settings.get("dry_run")
    return (
        "paused" if source.paused else "frozen" if source.frozen else "dry run" if is_dry else "ok"
    )


_SOURCES: list[Column[Source]] = [
    Column("SOURCE", lambda s: s.name),
    Column("WATCHES", lambda s: s.settings["watch"], least=8, spare=2),
    Column("POLICY", lambda s: s.settings["policy"]["kind"], spare=3),
    Column("STATE", _state, coloured=True),
    Column("WANTED", lambda s: s.wanted, right=True),
    Column("NODES", _nodes, least=12),
    Column("WHY", lambda s: s.paused or s.frozen or s.reason, least=15, spare=1),
]
_NODES: list[Column[SourceNode]] = [
    Column("NODE", lambda n: n.name),
    Column("STATE", lambda n: n.state, coloured=True),
    Column("FOR", lambda n: ago(n.since), right=True),
    Column("AGE", lambda n: ago(n.started_at), right=True, spare=2),
    Column("ERROR", lambda n: n.error, least=15, spare=1),
]
_DECISIONS: list[Column[SourceDecision]] = [
    Column("AT", lambda d: local_time(d.at)),
    Column("DECISION", lambda d: d.summary, least=20),
]


@click.group(invoke_without_command=True)
@listing_options
@click.pass_context
def sources(ctx: click.Context, /, **view: Any) -> None:
    """List and steer the sources that add and release nodes."""
    if ctx.invoked_subcommand:
        return
    shown = Presenter(**view)
    shown.present(shown.client.sources, Source, _SOURCES, nothing="No sources are configured.")
    for source in shown.client.sources(shown.names) if shown.is_table else ():
        _print_parts(source, _GLANCE)


@sources.command()
@click.argument("name")
@json_option
def show(name: str, as_json: bool) -> None:
    """Show a source's nodes and its last hundred decisions."""
    if not (source := next((s for s in Client().sources() if s.name == name), None)):
        raise NotFound(f"no source is named {name!r}")
    if as_json:
        print_json(source)
        return
    print("\n".join(render(_SOURCES, [source])))
    _print_parts(source, len(source.decisions))


def _print_parts(source: Source, decisions: int) -> None:
    lines = render(_NODES, source.nodes) if source.nodes else []
    lines += render(_DECISIONS, source.decisions[-decisions:]) if source.decisions else []
    if lines:
        print("\n".join(["", f"{source.name}:", *lines]))


@sources.command()
@click.argument("name")
def pause(name: str) -> None:
    """Start and release no more nodes. What is under way goes on."""
    print(f"{Client().pause_source(name).name} is paused.")


@sources.command()
@click.argument("name")
def resume(name: str) -> None:
    """Let a paused source decide again."""
    print(f"{Client().resume_source(name).name} is resumed.")


@sources.command("dry-run")
@click.argument("name")
@json_option
def dry_run(name: str, as_json: bool) -> None:
    """Show what a source would do now, and do nothing."""
    with terminal.spinner("Polling"):
        decision = Client().dry_run_source(name)
    print_json(decision) if as_json else print(terminal.plain(decision.summary))


@sources.command()
@click.argument("name")
@click.option("--since", default="7d", show_default=True, metavar="WHEN", help="Or a date.")
@click.option(
    "--boot", default="3m", show_default=True, metavar="DURATION", help="A node's boot time."
)
@click.option("--set", "keys", multiple=True, metavar="KEY=VALUE", help="Try this in its policy.")
@json_option
def simulate(name: str, since: str, boot: str, keys: tuple[str, ...], as_json: bool) -> None:
    """Replay stored history through a source's policy, as if only its nodes ran the jobs."""
    if not all("=" in text for text in keys):
        raise Invalid("write --set as KEY=VALUE, such as idle=2m")
    pairs = (text.split("=", 1) for text in keys)
    policy = {key: int(value) if value.isdecimal() else value for key, value in pairs}
    with terminal.spinner("Simulating"):
        result = Client().simulate_source(
            name, since=moment(since), boot=parse_duration(boot), policy=policy
        )
    if as_json:
        print_json(result)
        return
    print(f"Jobs:        {result.jobs}, of which {result.unserved} would not have run")
    print(
        f"Wait:        {duration(result.mean_wait)} on average, {duration(result.longest_wait)} at most"
    )
    print(
        f"Node-hours:  {result.node_hours:.1f}, of which {result.idle_node_hours:.1f} idle or booting"
    )
    print(f"Starts:      {result.starts}")
