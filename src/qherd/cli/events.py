"""`qherd events`."""

import sys
from typing import Any

import click

from qherd.cli.columns import local_time, outcome
from qherd.cli.formats import print_csv, print_json
from qherd.cli.listing import Presenter, limit_option, listing_options, names_option
from qherd.cli.table import Column
from qherd.cli.terminal import plain, warn
from qherd.model.event import Event


def _subject(event: Event) -> str:
    return (
        event.subject
        if event.work or event.cluster in (None, event.subject)
        else f"{event.cluster}:{event.subject}"
    )


def _summary(event: Event) -> str | None:
    if job := event.job:
        words = (job.name, f"({job.user})", job.state, outcome(job))
        return " ".join(filter(None, words))
    if work := event.work:
        return " ".join(filter(None, (work.name, work.state, work.reason)))
    if alien := event.alien:
        return f"{alien.command} ({alien.user}), process {alien.pid}"
    record = event.node or event.queue
    return record.reason or record.native_state if record else event.error or event.detail


_COLUMNS: list[Column[Event]] = [
    Column("SEQ", lambda e: e.seq, right=True, spare=2),
    Column("AT", lambda e: local_time(e.at)),
    Column("KIND", lambda e: e.kind),
    Column("SUBJECT", _subject, least=16),
    Column("NOTE", _summary, least=14, spare=1),
]


@click.command()
@listing_options
@click.option("-f", "--follow", is_flag=True, help="Go on printing; JSON is then a line an event.")
@names_option("-k", "--kind", metavar="KIND", help="Such as job.ended, or a topic such as node.")
@click.option("--after", type=click.IntRange(0, 2**53), metavar="SEQ", help="Those after this one.")
@limit_option()
def events(
    follow: bool, kind: list[str], after: int | None, limit: int | None, **view: Any
) -> None:
    """List or follow changes to jobs, queues, nodes and clusters.

    A table shows the last 50 unless given --after or --limit; JSON and CSV show all.
    """
    shown = Presenter(**view)
    client = shown.client
    if limit is None:
        is_glance = after is None and (shown.is_table or follow)
        limit = 50 if is_glance else 2**53
    filters: dict[str, Any] = {"kind": kind, "after": after, "limit": limit}
    if not follow:
        shown.present(client.events, Event, _COLUMNS, nothing="No events.", **filters)
        return
    if shown.as_csv:
        print_csv([], Event)
    if after is None:
        backlog = client.events(shown.names, fresh=shown.fresh, **filters)
        after = backlog.seq
        for event in backlog:
            _print(event, shown)
    for warning in shown.health()[1]:
        warn(warning)
    for item in client.follow(shown.names, kind=kind, after=after):
        if isinstance(item, Event):
            _print(item, shown)
        else:
            warn(f"the log does not reach that position; going on from event {item.seq}")


def _print(event: Event, shown: Presenter) -> None:
    if shown.as_json:
        print_json(event)
    elif shown.as_csv:
        print_csv([event], Event, heading=False)
    else:
        line = (
            f"{local_time(event.at)}  {event.kind:<15}  {_subject(event)}  {_summary(event) or ''}"
        )
        print(plain(line.rstrip()))
    sys.stdout.flush()
