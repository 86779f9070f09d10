"""`qherd submit`."""

import re
import shlex
import sys
from pathlib import Path
from typing import Any

import click

from qherd.cli import terminal
from qherd.cli.follow import fetch_outputs, transfer_text, watch_to_end
from qherd.cli.formats import print_json
from qherd.cli.job_options import TakesCommand, common_options, request_fields, size_options
from qherd.client import Client
from qherd.model.errors import Invalid
from qherd.model.request import MOST_RETRIES
from qherd.model.work import Plan, Work, WorkState


@click.command(cls=TakesCommand)
@click.argument(
    "script", required=False, metavar="SCRIPT | -- COMMAND [ARGS]...", type=click.Path()
)
@common_options
@size_options
@click.option("--array", metavar="TASKS", help="Such as 1-100, or 1-100%10 for ten at a time.")
@click.option("--inside", metavar="WORK", help="Run in this reservation.")
@click.option("--preemptable", is_flag=True, help="On `local`, it may be stopped and requeued.")
@click.option("--input", "inputs", multiple=True, type=click.Path(), help="Upload this first.")
@click.option("--overwrite", is_flag=True, help="Let inputs replace different files there.")
@click.option("--output", "outputs", multiple=True, metavar="PATH", help="Wait, then fetch this.")
@click.option(
    "--retries",
    type=click.IntRange(0, MOST_RETRIES),
    default=0,
    metavar="N",
    help="Rerun on failure.",
)
@click.option("--wait", is_flag=True, help="Print the job's output, and exit as it does.")
@click.option("--dry-run", is_flag=True, help="Print what would be sent, and send nothing.")
def submit(
    script: str | None,
    command: list[str] | None,
    array: str | None,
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
    client = Client()
    with terminal.spinner("Submitting") as say:
        request = client.request(
            command,
            inputs=() if dry_run else inputs,
            progress=lambda done, total: say(transfer_text("Reading inputs", done, total)),
            **request_fields(fields),
        )
        outcome = client.dry_run(request) if dry_run else client.submit(request)
        while isinstance(outcome, Work) and outcome.is_on_its_way:
            if outcome.uploaded is not None:
                say(f"Uploading inputs to {outcome.cluster}: {outcome.uploaded:.0%}")
            outcome = client.lookup(outcome, wait=0.5)[0].work or outcome
    if isinstance(outcome, Plan):
        _print_plan(outcome, inputs, as_json)
    else:
        see_through(client, outcome, wait, as_json)


def see_through(client: Client, work: Work, wait: bool, as_json: bool) -> None:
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
    if stays and work.outputs and (work.job or work.log) and work.ended_at:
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
