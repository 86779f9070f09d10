"""Reading history for charts, at a cost that hardly grows with the amount of it. Times are epochs."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import count

from msgspec import Struct
from msgspec.json import Decoder, encode
from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    Table,
    bindparam,
    cast,
    func,
    literal_column,
    select,
    text,
)

from qherd.model.cluster import QueueSample
from qherd.model.event import Event
from qherd.store.tables import Label, ended_jobs, events, metadata, queue_samples, work
from qherd.store.writer import upsert

SOURCE_FIGURES = ("waiting", "wanted", "nodes", "busy")
_MOST_TURNS = 200_000
# A partial index serves only a query that spells its condition the same way.
_TURNS = text(
    "kind IN ('job.held', 'job.released', 'job.suspended', 'job.resumed', 'job.requeued')"
)
_STATUS = text(
    "kind IN ('cluster.ok', 'cluster.stale', 'cluster.unreachable', 'cluster.needs_login')"
)

source_samples = Table(
    "source_samples",
    metadata,
    Column("source", Label, primary_key=True),
    Column("at", Double, primary_key=True),
    *(Column(name, Integer) for name in SOURCE_FIGURES),
)
Index("queue_samples_by_queue", *queue_samples.c["cluster", "queue", "at"])
Index("ended_jobs_by_queue", *ended_jobs.c["cluster", "queue", "at", "submitted_at"])
Index("events_of_turns", *events.c["cluster", "at"], sqlite_where=_TURNS, postgresql_where=_TURNS)
Index(
    "events_of_status", *events.c["cluster", "at"], sqlite_where=_STATUS, postgresql_where=_STATUS
)

Figures = tuple[int | None, ...]


class Start(Struct, gc=False):
    """As much of a job as tells how long it waited."""

    submitted_at: datetime | None
    started_at: datetime | None


def first_sample_time(connection: Connection, cluster: str, queue: str) -> float | None:
    columns = queue_samples.c
    query = select(func.min(columns.at)).where(columns.cluster == cluster, columns.queue == queue)
    first: float | None = connection.scalar(query)
    return first


def samples_in_force(
    connection: Connection, cluster: str, queues: Sequence[str], times: Sequence[float]
) -> Iterator[tuple[str, list[QueueSample | None]]]:
    """Each queue, and its sample at each of these evenly spaced times."""
    steps = select(literal_column("0", Integer).label("back")).cte(recursive=True)
    steps = steps.union_all(select(steps.c.back + 1).where(steps.c.back < len(times) - 1))
    columns, step = queue_samples.c, cast(times[1] - times[0], Double)
    latest = select(columns.body).where(
        columns.cluster == cluster,
        columns.queue == bindparam("queue"),
        columns.at <= cast(times[-1], Double) - steps.c.back * step,
    )
    body = latest.order_by(columns.at.desc()).limit(1).correlate(steps).scalar_subquery()
    query = select(body).select_from(steps).order_by(steps.c.back.desc())
    decode = Decoder(QueueSample).decode
    for queue in queues:
        bodies = connection.scalars(query, {"queue": queue})
        yield queue, [decode(found) if found else None for found in bodies]


def blind_spells(connection: Connection, cluster: str, since: float) -> list[tuple[float, float]]:
    """From each failure until the next good poll.

    Nothing marks a server's stop, so that spell begins at the last sign of life before it.
    """
    changes = select(events.c.at, events.c.kind).where(events.c.cluster == cluster, _STATUS)
    samples = queue_samples.c
    spells, failed_at, good_at = [], None, 0.0
    for at, kind in connection.execute(changes.order_by(events.c.at)).all():
        if kind != "cluster.ok":
            failed_at = failed_at or at
            continue
        if at > since:
            # As a plain column it draws SQLite to the index by queue, all of which it then reads.
            before = select(samples.at).where(
                samples.cluster.concat("") == cluster, samples.at < at
            )
            began = failed_at or connection.scalar(before.order_by(samples.at.desc()).limit(1))
            spells.append((max(began or 0, good_at), at))
        failed_at, good_at = None, at
    return spells


def sampled_starts(
    connection: Connection, cluster: str, queues: Sequence[str], since: float, most: int
) -> Iterator[tuple[str | None, float, list[Start]]]:
    """Of the jobs that ended since then: each queue, how many jobs each start stands for, and those."""
    columns, decode = ended_jobs.c, Decoder(Start).decode
    within = [columns.cluster == cluster, columns.at >= since]
    counted = select(columns.queue, func.count()).where(*within).group_by(columns.queue)
    totals = connection.execute(
        counted.where(columns.queue.in_(queues)) if queues else counted
    ).all()
    share = most // max(len(totals), 1) + 1
    for queue, total in totals:
        every = select(columns.body).where(*within, columns.queue == queue).limit(2 * share)
        bodies: Sequence[bytes] = ()
        if total > 2 * share:
            # The index holds both times, so the rows that are passed over are never read.
            lot = cast(columns.at + 2 * columns.submitted_at, BigInteger) % _stride(total // share)
            bodies = connection.scalars(every.where(lot == 0)).all()
        # Jobs that all came and went together are drawn all or none, and any of them will do.
        bodies = bodies or connection.scalars(every).all()
        if bodies:
            yield queue, total / len(bodies), list(map(decode, bodies))


def _stride(least: int) -> int:
    """Shares no factor with a minute, an hour or a day."""
    return next(number for number in count(least) if all(number % f for f in (2, 3, 5)))


def turns_of(connection: Connection, cluster: str, job_id: str, since: float) -> list[Event]:
    query = select(events.c.body).where(events.c.cluster == cluster, events.c.at >= since, _TURNS)
    query = query.order_by(events.c.at.desc()).limit(_MOST_TURNS)
    marker, decode = b'"subject":' + encode(job_id), Decoder(Event).decode
    bodies = connection.scalars(query.execution_options(yield_per=2000))
    return sorted((decode(body) for body in bodies if marker in body), key=lambda event: event.seq)


def count_work(connection: Connection, clusters: Sequence[str]) -> dict[str, int]:
    query = select(work.c.state, func.count()).group_by(work.c.state)
    rows = connection.execute(query.where(work.c.cluster.in_(clusters)) if clusters else query)
    return dict(rows.tuples().all())


def save_source_sample(
    connection: Connection, source: str, at: float, figures: Figures, horizon: float
) -> None:
    row = dict(zip(SOURCE_FIGURES, figures, strict=True))
    upsert(connection, source_samples, [{"source": source, "at": at, **row}])
    old = source_samples.c.source == source, source_samples.c.at < horizon
    connection.execute(source_samples.delete().where(*old))


def delete_source_samples(connection: Connection, source: str) -> None:
    connection.execute(source_samples.delete().where(source_samples.c.source == source))


def read_source_samples(
    connection: Connection, source: str, since: float
) -> list[tuple[float, Figures]]:
    """From the one that was in force then."""
    columns = source_samples.c
    own = columns.source == source
    first = connection.scalar(select(func.max(columns.at)).where(own, columns.at <= since))
    query = select(columns.at, *(columns[name] for name in SOURCE_FIGURES))
    rows = connection.execute(query.where(own, columns.at >= (first or since)).order_by(columns.at))
    return [(row[0], tuple(row[1:])) for row in rows]
