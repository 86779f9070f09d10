"""Commands that follow jobs to their end."""

import sys
from collections import Counter

import click

from qherd.cli import terminal
from qherd.cli.columns import outcome
from qherd.cli.formats import print_json
from qherd.cli.listing import json_option
from qherd.client import Client
from qherd.client.output import OutputCursor
from qherd.model.errors import Conflict
from qherd.model.units import format_size, parse_duration, parse_size
from qherd.model.work import Detail, Work, WorkState


@click.command()
@click.argument("refs", nargs=-1, required=True, metavar="REF...")
@click.option("--timeout", metavar="DURATION", help="Give up after this long, with status 124.")
@json_option
def wait(refs: tuple[str, ...], timeout: str | None, as_json: bool) -> None:
    """Wait for jobs; exit 0 only if all completed successfully."""
    client = Client()
    try:
        with terminal.spinner("Waiting") as say:
            details = client.wait(
                refs,
                timeout=parse_duration(timeout) if timeout else None,
                progress=lambda details: say(_progress(details)),
            )
    except TimeoutError as error:
        terminal.warn(str(error))
        sys.exit(124)
    if as_json:
        print_json([d.work or (d.job and d.job.job) for d in details])
    else:
        print("\n".join(terminal.plain(_verdict(detail)) for detail in details))
    if any(detail.state is not WorkState.COMPLETED for detail in details):
        sys.exit(1)


@click.command()
@click.argument("ref")
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("--stderr", is_flag=True, help="Its error output, where that has a file of its own.")
@click.option("--tail", metavar="SIZE", help="Only the last part, such as 20K.")
def logs(ref: str, follow: bool, stderr: bool, tail: str | None) -> None:
    """Print a job's output, whoever submitted it."""
    output = terminal.JobOutput(sys.stdout)
    offset = -max(parse_size(tail), 1) if tail else 0
    for data in Client().logs(
        ref, follow=follow, offset=offset, stream="stderr" if stderr else "stdout"
    ):
        output.write(data)


@click.command()
@click.argument("work")
@click.option("--into", type=click.Path(file_okay=False), default=".", help="[default: here]")
def fetch(work: str, into: str) -> None:
    """Fetch the files that work was submitted with --output for."""
    fetch_outputs(Client(), work, into)


def fetch_outputs(client: Client, work_id: str, directory: str) -> None:
    with terminal.spinner("Fetching outputs") as say:
        paths = client.fetch(
            work_id,
            directory,
            lambda done, total: say(transfer_text("Fetching outputs", done, total)),
        )
    terminal.warn(f"fetched {len(paths)} file{'s' * (len(paths) != 1)}")


def transfer_text(doing: str, done: int, total: int) -> str:
    return f"{doing}: {format_size(done)} of {format_size(total)}"


def watch_to_end(client: Client, work: Work, show_output: bool) -> Work:
    """Shows a spinner until the job starts, and then its output."""
    states = client.track(work.id)
    with terminal.spinner("Waiting") as say:
        for detail in states:
            say(_progress([detail]))
            job = detail.job
            if show_output and job and job.job.started_at and not job.job.array_tasks:
                break
        else:
            show_output = False
    if show_output:
        cursors = {
            OutputCursor(client.read_output, work.id, "stdout"): terminal.JobOutput(sys.stdout),
            OutputCursor(client.read_output, work.id, "stderr"): terminal.JobOutput(sys.stderr),
        }
        for detail in client.track(work.id):
            try:
                for cursor, output in cursors.items():
                    for data in cursor.catch_up(detail, tolerant=True):
                        output.write(data)
            except Conflict as error:
                terminal.warn(str(error))
                cursors.clear()
    if detail.state is not WorkState.COMPLETED or sum((detail.work or work).states.values()) > 1:
        terminal.warn(_verdict(detail))
    return detail.work or work


def _counts(detail: Detail) -> Counter[str]:
    whole = detail.work or detail.job
    return Counter[str](whole.states if whole and whole.states else [detail.state])


def _progress(details: list[Detail]) -> str:
    counts = sum(map(_counts, details), Counter[str]())
    if counts.total() > 1:
        return ", ".join(f"{count} {state}" for state, count in counts.items())
    [detail] = details
    why = (detail.job and detail.job.explanation) or (detail.work and detail.work.reason)
    return f"{detail.ref} is {detail.state}{f': {why}' if why else ''}"


def _verdict(detail: Detail) -> str:
    work, job = detail.work, detail.job.job if detail.job else None
    if _counts(detail).total() > 1:
        return f"{detail.ref} {detail.state}: {_progress([detail])}"
    reason = work.reason if work else job.reason if job else None
    notes = [outcome(job) if job else None, None if detail.state is WorkState.COMPLETED else reason]
    if detail.state is WorkState.UNSETTLED:
        notes.append(f"see `qherd decide {detail.ref}`")
    return "; ".join(filter(None, [f"{detail.ref} {detail.state}", *notes]))
