"""`qherd service`."""

from typing import Any

import click

from qherd.cli import terminal
from qherd.cli.columns import ago
from qherd.cli.formats import print_json
from qherd.cli.job_options import COUNT, TakesCommand, common_options, request_fields, size_options
from qherd.cli.listing import Presenter, json_option, listing_options
from qherd.cli.table import Column
from qherd.client import Client
from qherd.model.errors import Invalid
from qherd.model.work import Work

_INSTANCES = click.IntRange(0, 1000)
_SERVICES: list[Column[Work]] = [
    Column("SERVICE", lambda w: w.name, least=12),
    Column("WORK", lambda w: w.id),
    Column("CLUSTER", lambda w: w.cluster, least=8, spare=2),
    Column("STATE", lambda w: w.state, coloured=True),
    Column("HEALTHY", lambda w: f"{w.healthy}/{w.instances}", right=True),
    Column("AGE", lambda w: ago(w.created_at), right=True, spare=3),
    Column("NOTE", lambda w: w.reason, least=15, spare=1),
]


@click.group()
def service() -> None:
    """Keep instances of a command running."""


@service.command(cls=TakesCommand, options_metavar="[OPTIONS] -- COMMAND [ARGS]...")
@common_options
@size_options
@click.option("-n", "--instances", type=_INSTANCES, metavar="N", help="[default: 1]")
@click.option("--health", metavar="TEXT", help="Shell text that passes while an instance is well.")
@click.option("--startup", metavar="DURATION", help="How long it may take to pass. [default: 5m]")
@click.option("--max-failures", type=COUNT, metavar="N", help="In 30 minutes. [default: 5]")
def start(command: list[str] | None, name: str | None, as_json: bool, **fields: Any) -> None:
    """Start a service. It needs --name."""
    if not (command and name):
        raise Invalid("give the service a --name, and its command after --")
    with terminal.spinner("Starting"):
        work = Client().start_service(name, command, **request_fields(fields))
    _report(work, as_json)


@service.command()
@click.argument("name")
@json_option
def stop(name: str, as_json: bool) -> None:
    """Stop a service and its instances."""
    with terminal.spinner(f"Stopping {name}"):
        work = Client().stop_service(name)
    _report(work, as_json)


@service.command()
@click.argument("name")
@click.argument("instances", type=_INSTANCES)
@json_option
def scale(name: str, instances: int, as_json: bool) -> None:
    """Change the number of instances."""
    _report(Client().scale_service(name, instances), as_json)


@service.command("list")
@listing_options
def list_(**view: Any) -> None:
    """List services, the newest first; `qherd work` has their instances."""
    shown = Presenter(**view)
    shown.present(shown.client.services, Work, _SERVICES, nothing="No services.")


def _report(work: Work, as_json: bool) -> None:
    if as_json:
        print_json(work)
    else:
        count = f"{work.healthy} of {work.instances} healthy"
        print(terminal.plain(f"{work.name} ({work.id}) is {work.state}, with {count}"))
