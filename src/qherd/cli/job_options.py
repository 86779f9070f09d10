"""The options that jobs, services, reservations and drivers share."""

import os
import shlex
from typing import Any

import click

from qherd.cli.listing import Function, cluster_option, json_option, names_option, stacked
from qherd.model.errors import Invalid

COUNT = click.IntRange(1, 10**9)


class TakesCommand(click.Command):
    """Keeps what follows `--` apart from a script's name, which click would run together."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["command"] = args[split + 1 :] if "--" in args else None
        return rest


def common_options(function: Function) -> Function:
    return stacked(
        cluster_option("Where to run. With several, or `any`, qherd chooses."),
        names_option(
            "-q", "--queue", "queues", metavar="QUEUE", help="With several, qherd chooses."
        ),
        click.option("--class", "class_", metavar="NAME", help="Its scheduling class."),
        click.option("--name", help="Its name."),
        click.option("-A", "--account", help="The account or project to charge."),
        click.option(
            "-t", "--time", metavar="DURATION", help="The limit, such as 2h or 1-12:00:00."
        ),
        names_option("--after", metavar="REF", help="Start once this has completed successfully."),
        names_option("--after-any", metavar="REF", help="Start once this has ended, in any way."),
        names_option(
            "--after-service", "after_services", metavar="NAME", help="Once this is healthy."
        ),
        click.option("-e", "--env", multiple=True, metavar="NAME[=VALUE]", help="Set a variable."),
        click.option("--chdir", metavar="DIRECTORY", help="The working directory, on the cluster."),
        click.option("--owner", metavar="USER", help="Whose share it counts in. [default: yours]"),
        click.option("--key", help="A repeat with the same key returns the first one's work."),
        json_option,
    )(function)


def size_options(function: Function) -> Function:
    return stacked(
        click.option("--cpus", type=COUNT, metavar="N", help="CPUs on each node."),
        click.option("--gpus", type=COUNT, metavar="N", help="GPUs on each node."),
        click.option("--memory", metavar="SIZE", help="Memory on each node, such as 8G."),
        click.option("--nodes", type=COUNT, metavar="N", help="How many nodes."),
        click.option("--native", multiple=True, metavar="TEXT", help="Options for the scheduler."),
    )(function)


def request_fields(given: dict[str, Any]) -> dict[str, Any]:
    """The options as `Client.request` takes them."""
    try:
        native = [word for text in given.get("native", ()) for word in shlex.split(text)]
    except ValueError as error:
        raise Invalid(f"--native: {error}") from None
    fields = given | {"native": native, "env": dict(map(_variable, given["env"]))}
    if len(fields["queues"]) == 1:
        [fields["queue"]] = fields.pop("queues")
    return fields


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise Invalid(f"--env {name}: that variable is not set here; write {name}=VALUE")
    return name, value if equals else os.environ[name]
