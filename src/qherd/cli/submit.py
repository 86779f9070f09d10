"""`qherd submit`."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import click

from qherd.cli import terminal
from qherd.cli.follow import fetch_outputs, transfer_text, watch_to_end
from qherd.cli.formats import print_json
from qherd.cli.listing import cluster_option, json_option, names_option
from qherd.client import Client
from qherd.model.errors import Invalid
from qherd.model.work import Plan, Work, WorkState

_COUNT = click.IntRange(1, 10**9)


class _TakesCommand(click.Command):
    """Keeps what follows `--` apart from a script's name, which click would run together."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["command"] = args[split + 1 :] if "--" in args else None
        return rest


@click.command(cls=_TakesCommand)
@click.argument(
    "script", required=False, metavar="SCRIPT | -- COMMAND [ARGS]...", type=click.Path()
)
@cluster_option("Where to run. With several, or `any`, qherd chooses.")
@names_option("-q", "--queue", "queues", metavar="QUEUE", help="With several, qherd chooses.")
@click.option("--name", help="The job's name.")
@click.option("-A", "--account", help="The account or project to charge.")
@click.option("--cpus", type=_COUNT, metavar="N", help="CPUs on each node.")
@click.option("--gpus", type=_COUNT, metavar="N", help="GPUs on each node.")
@click.option("--memory", metavar="SIZE", help="Memory on each node, such as 8G.")
@click.option("--nodes", type=_COUNT, metavar="N", help="How many nodes.")
@click.option("-t", "--time", metavar="DURATION", help="The time limit, such as 2h or 1-12:00:00.")
@click.option("--array", metavar="TASKS", help="Such as 1-100, or 1-100%10 for ten at a time.")
@names_option("--after", metavar="REF", help="Start only once this has completed successfully.")
@names_option("--after-any", metavar="REF", help="Start once this has ended, in any way.")
@click.option("-e", "--env", multiple=True, metavar="NAME[=VALUE]", help="Set a variable.")
@click.option("--chdir", metavar="DIRECTORY", help="The working directory, on the cluster.")
@click.option("--native", multiple=True, metavar="TEXT", help="Options for the scheduler itself.")
@click.option("--input", "inputs", multiple=True, type=click.Path(), help="Upload this first.")
@click.option("--overwrite", is_flag=True, help="Let inputs replace different files there.")
@click.option("--output", "outputs", multiple=True, metavar="PATH", help="Wait, then fetch this.")
@click.option(
    "--retries", type=click.IntRange(0, 1000), default=0, metavar="N", help="Rerun on failure."
)
@click.option("--key", help="A repeat with the same key returns the first one's work.")
@click.option("--wait", is_flag=True, help="Print the job's output, and exit as it does.")
@click.option("--dry-run", is_flag=True, help="Print what would be sent, and send nothing.")
@json_option
def submit(
    script: str | None,
    command: list[str] | None,
    array: str | None,
    env: tuple[str, ...],
    native: tuple[str, ...],
    inputs: tuple[str, ...],
    wait: bool,
    dry_run: bool,
    as_json: bool,
    **fields: Any,
) -> None:
    """Submit a batch script, or a command after --.

    SCRIPT is a file here, or CLUSTER:PATH for one on a cluster. A task of an array finds its
    number in QHERD_TASK_ID if it is a command, and in the scheduler's own variable if a script.
    """
    if (script is None) == (command is None):
        raise Invalid("give either a script, or a command after --")
    if script is not None:
        fields |= _script_fields(script, fields["cluster"])
    if array is not None:
        fields["array"], percent, limit = array.partition("%")
        if percent and not limit.isdecimal():
            raise Invalid(f"{array!r} needs a number after its %")
        fields["array_limit"] = int(limit) if percent else None
    try:
        fields["native"] = [word for text in native for word in shlex.split(text)]
    except ValueError as error:
        raise Invalid(f"--native: {error}") from None
    client = Client()
    with terminal.spinner("Submitting") as say:
        request = client.request(
            command,
            env=dict(map(_variable, env)),
            inputs=() if dry_run else inputs,
            progress=lambda done, total: say(transfer_text("Reading inputs", done, total)),
            **fields,
        )
        outcome = client.dry_run(request) if dry_run else client.submit(request)
        while isinstance(outcome, Work) and outcome.is_on_its_way:
            if outcome.uploaded is not None:
                say(f"Uploading inputs to {outcome.cluster}: {outcome.uploaded:.0%}")
            outcome = client.lookup(outcome, wait=0.5)[0].work or outcome
    if isinstance(outcome, Plan):
        _print_plan(outcome, inputs, as_json)
    else:
        _see_through(client, outcome, wait, as_json)


def _see_through(client: Client, work: Work, wait: bool, as_json: bool) -> None:
    stays = (wait or bool(work.outputs)) and work.state is not WorkState.REFUSED
    if work.state is not WorkState.REFUSED and not as_json:
        where = f"submitted as {work.cluster}:{work.job}" if work.job else f"is {work.state}"
        print(terminal.plain(f"{work.id} {where}"), file=sys.stderr if stays else sys.stdout)
    for remark in (work.route, work.message, None if work.job else work.reason):
        if remark:
            is_refusal = work.state is WorkState.REFUSED and remark == work.reason
            terminal.warn(f"{work.id} was refused: {remark}" if is_refusal else remark)
    if stays:
        work = watch_to_end(client, work, show_output=wait and not as_json)
    if as_json:
        print_json(work)
    if stays and work.outputs and work.job and work.ended_at:
        fetch_outputs(client, work.id, ".")
    if work.state is not WorkState.COMPLETED and (stays or (work.ended_at and not work.job)):
        sys.exit(work.exit_code if stays and 0 < (work.exit_code or 0) < 256 else 1)


def _script_fields(script: str, clusters: list[str]) -> dict[str, object]:
    remote = re.fullmatch(r"(\w[\w.-]*):(.+)", script, re.DOTALL)
    if not remote or Path(script).exists():
        return {"script_file": script}
    if clusters not in ([], [remote[1]]):
        raise Invalid(f"a script on {remote[1]} can be submitted only there")
    return {"script_path": remote[2], "cluster": [remote[1]]}


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise Invalid(f"--env {name}: that variable is not set here; write {name}=VALUE")
    return name, value if equals else os.environ[name]


def _print_plan(plan: Plan, inputs: tuple[str, ...], as_json: bool) -> None:
    if as_json:
        print_json(plan)
        return
    lines = [
        f"Cluster:    {plan.cluster}{f' ({plan.route})' if plan.route else ''}",
        f"Directory:  {plan.directory}",
        *(f"Upload:     {path}" for path in inputs),
        *(f"Variable:   {name}={shlex.quote(value)}" for name, value in plan.environment.items()),
        f"Command:    {shlex.join(plan.command)}",
    ]
    print("\n".join(map(terminal.plain, lines)), end="\n\n")
    terminal.JobOutput(sys.stdout).write(plan.script.encode())
