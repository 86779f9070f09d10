"""`qherd classes`, `reserve` and `drive`."""

from typing import Any

import click

from qherd.cli import terminal
from qherd.cli.columns import size
from qherd.cli.job_options import COUNT, TakesCommand, common_options, request_fields, size_options
from qherd.cli.listing import Presenter, listing_options
from qherd.cli.submit import see_through
from qherd.cli.table import Column
from qherd.client import Client
from qherd.model.classes import ClassUse
from qherd.model.errors import Invalid


def _caps(c: ClassUse) -> str:
    caps = {
        "CPUs": c.max_cpus,
        "memory": size(c.max_memory),
        "CPUs a user": c.max_user_cpus,
        "memory a user": size(c.max_user_memory),
    }
    return ", ".join(f"{cap} {what}" for what, cap in caps.items() if cap)


_CLASSES: list[Column[ClassUse]] = [
    Column("CLASS", lambda c: c.name + "*" * c.default, least=10),
    Column("POLICY", lambda c: c.policy, spare=3),
    Column("PRIORITY", lambda c: c.priority, right=True, spare=4),
    Column("WEIGHT", lambda c: c.weight, right=True, spare=2),
    Column("WAITING", lambda c: c.waiting, right=True),
    Column("RUNNING", lambda c: c.running, right=True),
    Column("CPUS", lambda c: c.running_cpus, right=True, spare=1),
    Column("MEMORY", lambda c: size(c.running_memory or None), right=True, spare=5),
    Column("CAPS", _caps, least=12, spare=6),
    Column("USERS", lambda c: ",".join(c.users or ()), least=10, spare=7),
]


@click.command()
@listing_options
def classes(**view: Any) -> None:
    """List scheduling classes, with their demand and use.

    A star marks the default class of each policy.
    """
    shown = Presenter(**view)
    shown.present(shown.client.classes, ClassUse, _CLASSES, nothing="No classes.")


@click.command()
@common_options
@size_options
def reserve(as_json: bool, **fields: Any) -> None:
    """Hold resources until they are released or their time is up.

    `qherd submit --inside w12 -- COMMAND` runs in it, and `qherd release w12` lets go. Its time
    is an hour unless you say.
    """
    client = Client()
    with terminal.spinner("Reserving"):
        work = client.reserve(**request_fields(fields | {"time": fields["time"] or "1h"}))
    see_through(client, work, wait=False, as_json=as_json)


@click.command(cls=TakesCommand, options_metavar="[OPTIONS] -- COMMAND [ARGS]...")
@common_options
@click.option("--slices", type=COUNT, metavar="N", help="Of a shared reservation. [default: 1]")
@click.option("--ready", metavar="TEXT", help="Shell text that passes once workers may connect.")
@click.option("--startup", metavar="DURATION", help="How long that may take. [default: 5m]")
@click.option("--workers", "count", type=click.IntRange(0), metavar="N", help="[default: 1 if any]")
@click.option("--worker", metavar="TEXT", help="Shell text that each worker job runs.")
@click.option("--worker-cpus", type=COUNT, metavar="N", help="CPUs for each worker.")
@click.option("--worker-gpus", type=COUNT, metavar="N", help="GPUs for each worker.")
@click.option("--worker-memory", metavar="SIZE", help="Memory for each worker.")
@click.option("--worker-queue", metavar="QUEUE", help="[default: the driver's]")
@click.option("--output", "outputs", multiple=True, metavar="PATH", help="Wait, then fetch this.")
@click.option("--wait", is_flag=True, help="Print the driver's output, and exit as it does.")
def drive(
    command: list[str] | None,
    count: int | None,
    worker: str | None,
    wait: bool,
    as_json: bool,
    **fields: Any,
) -> None:
    """Run a driver, and worker jobs that last as long as it does.

    Workers start once it runs, and find its host in QHERD_DRIVER_HOST.
    """
    if not command:
        raise Invalid("give the driver's command after --")
    if count and not worker:
        raise Invalid("--workers needs --worker, the command that they run")
    own = {name: fields.pop(f"worker_{name}") for name in ("cpus", "gpus", "memory", "queue")}
    workers = own | {"count": 1 if count is None else count, "command": ["sh", "-c", worker]}
    client = Client()
    with terminal.spinner("Submitting"):
        work = client.drive(command, workers=workers if worker else None, **request_fields(fields))
    see_through(client, work, wait, as_json)
