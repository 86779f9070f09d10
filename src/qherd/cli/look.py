"""The listings."""

from datetime import datetime, timedelta
from typing import Any

import click

from qherd.cli import columns
from qherd.cli.listing import (
    Presenter,
    limit_option,
    listing_options,
    names_option,
    sort_option,
    stacked,
)
from qherd.model.cluster import Cluster, Queue, QueueSample
from qherd.model.errors import Invalid
from qherd.model.job import Job
from qherd.model.units import now, parse_duration

queue_option = names_option("-q", "--queue", metavar="QUEUE", help="Only in this queue.")
job_options = stacked(
    click.option("-a", "--all", "everyone", is_flag=True, help="Everyone's jobs."),
    names_option("-u", "--user", metavar="USER", help="This user's jobs."),
    names_option("-s", "--state", metavar="STATE", help="In this state, or `active` or `ended`."),
    queue_option,
)


@click.command()
@listing_options
@sort_option
def clusters(sort: str | None, **view: Any) -> None:
    """List clusters, with their status and the age of their data."""
    shown = Presenter(**view)
    shown.present(shown.client.clusters, Cluster, columns.CLUSTERS, nothing="", sort=sort)


@click.command()
@listing_options
@sort_option
def queues(sort: str | None, **view: Any) -> None:
    """List queues, with their jobs and idle CPUs and GPUs.

    A star marks the default queue. An array counts by its tasks.
    """
    shown = Presenter(**view)
    shown.present(
        shown.client.queues,
        Queue,
        columns.QUEUES,
        nothing="No queues.",
        of_everyone=True,
        sort=sort,
    )


@click.command()
@listing_options
@job_options
@click.option("--name", metavar="PATTERN", help="With this name; * and ? are wildcards.")
@click.option("--search", metavar="WORDS", help="In the id, name, user, queue, account or nodes.")
@click.option("--expand", is_flag=True, help="Do not fold an array's tasks together in the table.")
@sort_option
@limit_option()
def jobs(
    everyone: bool,
    user: list[str],
    state: list[str],
    queue: list[str],
    name: str | None,
    search: str | None,
    expand: bool,
    sort: str | None,
    limit: int | None,
    **view: Any,
) -> None:
    """List your active and lately ended jobs, or everyone's."""
    shown, others_too = Presenter(**view), everyone or bool(user)
    shown.present(
        shown.client.jobs,
        Job,
        [column for column in columns.JOBS if others_too or column.heading != "USER"],
        nothing="No jobs." if others_too else "No jobs of yours; --all shows everyone's.",
        of_everyone=others_too,
        all=everyone,
        user=user,
        state=state,
        queue=queue,
        name=name,
        search=search,
        fold=shown.is_table and not expand,
        sort=sort,
        limit=limit,
    )


@click.command()
@listing_options
@job_options
@click.option("--queues", "of_queues", is_flag=True, help="Show the queues' figures instead.")
@click.option("--since", metavar="WHEN", help="A time back, such as 2d, or a date: 2027-01-31.")
@limit_option(100)
def history(
    everyone: bool,
    user: list[str],
    state: list[str],
    queue: list[str],
    of_queues: bool,
    since: str | None,
    limit: int,
    **view: Any,
) -> None:
    """List ended jobs, or how the queues have changed."""
    shown = Presenter(**view)
    filters: dict[str, Any] = {"since": since and moment(since), "queue": queue, "limit": limit}
    if of_queues:
        fetch = shown.client.queue_history
        shown.present(fetch, QueueSample, columns.QUEUE_SAMPLES, nothing="No history.", **filters)
    else:
        filters |= {"all": everyone, "user": user, "state": state}
        shown.present(shown.client.history, Job, columns.ENDED_JOBS, nothing="No jobs.", **filters)


def moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        pass
    try:
        return now() - timedelta(seconds=parse_duration(text))
    except Invalid:
        raise Invalid(
            f"{text!r} is neither a time back, such as 2d, nor a date, such as 2027-01-31"
        ) from None
