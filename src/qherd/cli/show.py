"""`qherd show`."""

import click
import msgspec

from qherd.cli import terminal
from qherd.cli.columns import ago, duration, local_time, outcome, run_time, size
from qherd.cli.formats import print_json
from qherd.cli.listing import Presenter, fresh_option, json_option
from qherd.model.job import JobDetail
from qherd.model.work import Detail, Work, WorkState


@click.command()
@click.argument("ref")
@json_option
@fresh_option
def show(ref: str, as_json: bool, fresh: bool) -> None:
    """Show one job, and why it waits.

    REF is CLUSTER:ID, or a work id such as w12.
    """
    shown = Presenter([], as_json, as_csv=False, fresh=fresh)
    with terminal.spinner(f"Looking for {ref}"):
        detail = shown.client.show(ref, fresh=fresh)
    named = detail.job.job.cluster if detail.job else detail.work and detail.work.cluster
    shown.names = [named] if named else []
    clusters, warnings = shown.health()
    if as_json:
        print_json(_flattened(detail))
    else:
        facts = _work_facts(detail.work) if detail.work else {}
        facts |= _job_facts(detail.job) if detail.job else {}
        if detail.job and detail.job.job.state.value != detail.state.value:
            facts["State"] = detail.state
        if named and clusters and (seen := ago(clusters[0].observed_at)):
            facts["Polled"] = f"{seen} ago"
        for label, value in facts.items():
            if value not in (None, ""):
                print(f"{label + ':':<12}{terminal.plain(str(value))}")
    for warning in warnings:
        terminal.warn(warning)


def _flattened(detail: Detail) -> dict[str, object]:
    """The record that the reference names, as in its listing, with the rest alongside."""
    job = detail.job
    record: dict[str, object] = msgspec.to_builtins(detail.work or (job and job.job))
    record["explanation"] = job and job.explanation
    if detail.work:
        return record | {"job_record": job and job.job}
    return record | {"states": job and job.states}


def _work_facts(work: Work) -> dict[str, object]:
    advice = f"{work.reason}. Settle it with `qherd decide {work.id}`."
    return {
        "Work": work.id,
        "Job": f"{work.cluster}:{work.job}" if work.job else None,
        "Name": work.name,
        "State": work.state,
        "Why": advice if work.state is WorkState.UNSETTLED else work.reason,
        "Class": work.class_,
        "Part of": work.parent,
        "Inside": work.inside,
        "Healthy": None if work.instances is None else f"{work.healthy} of {work.instances}",
        "Route": work.route,
        "Attempt": f"{work.attempt} of {work.retries + 1}" if work.retries else None,
        "Message": work.message,
        "Created": local_time(work.created_at),
        "Outputs": ", ".join(work.outputs),
    }


def _job_facts(detail: JobDetail) -> dict[str, object]:
    job = detail.job
    parts = ", ".join(f"{count} {state}" for state, count in detail.states.items())
    is_whole = sum(detail.states.values()) > 1
    native = job.native_state if (job.native_state or "").lower() != job.state else None
    resources = (
        job.cpus and f"{job.cpus} CPU{'s' * (job.cpus > 1)}",
        job.gpus and f"{job.gpus} GPU{'s' * (job.gpus > 1)}",
        size(job.memory),
        job.node_count and f"{job.node_count} node{'s' * (job.node_count > 1)}",
    )
    return {
        "Job": f"{job.cluster}:{job.parent}" if is_whole else job.ref,
        "Name": job.name,
        "State": ", ".join(filter(None, (job.state, native, outcome(job)))),
        "Parts": parts if is_whole else None,
        "Why": detail.explanation,
        "Reason": job.reason,
        "Below is": job.ref if is_whole else None,
        "User": job.user,
        "Account": job.account,
        "Queue": job.queue,
        "Resources": ", ".join(str(part) for part in resources if part),
        "Nodes": job.nodes,
        "Submitted": local_time(job.submitted_at),
        "Expected": local_time(job.expected_start_at),
        "Started": local_time(job.started_at),
        "Ended": local_time(job.ended_at),
        "Run time": run_time(job),
        "Time left": duration(job.time_left),
        "Limit": duration(job.time_limit),
        "Requeued": f"{job.restarts} time{'s' * (job.restarts > 1)}" if job.restarts else None,
        "Depends on": job.dependency,
        "Directory": job.workdir,
        "Comment": job.comment,
    }
