"""Storing changes, and forgetting old ones."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from importlib import import_module
from itertools import islice
from typing import Any

from msgspec import Struct
from msgspec.json import encode
from sqlalchemy import Connection, Engine, Table, bindparam, delete, func, select

from qherd.config import Retention
from qherd.model.change import Change
from qherd.model.job import Job
from qherd.model.work import Order, work_number
from qherd.store import tables
from qherd.store.database import transaction

MOST_EVENTS = 1_000_000
_BATCH = 2000


def write(engine: Engine, change: Change, bodies: Sequence[bytes], now: datetime) -> None:
    """`bodies` are the change's events, encoded."""
    with transaction(engine) as connection:
        if change.cluster:
            _write_records(connection, change.cluster.name, change)
        _write_machines(connection, change)
        upsert(connection, tables.ended_jobs, (_ended_row(job, now) for job in change.ended))
        samples = (
            {"at": s.at.timestamp(), "cluster": s.cluster, "queue": s.queue, "body": encode(s)}
            for s in change.samples
        )
        upsert(connection, tables.queue_samples, samples)
        sources = ({"name": source.name, "body": encode(source)} for source in change.sources)
        upsert(connection, tables.sources, sources)
        for name in change.removed_sources:
            connection.execute(delete(tables.sources).where(tables.sources.c.name == name))
        upsert(connection, tables.work, map(_work_row, change.orders))
        events = (
            {
                "seq": e.seq,
                "at": e.at.timestamp(),
                "kind": e.kind,
                "cluster": e.cluster,
                "body": body,
            }
            for e, body in zip(change.events, bodies, strict=True)
        )
        upsert(connection, tables.events, events)


def erase_traces(engine: Engine) -> None:
    """Empties the write-ahead log, which still holds what was overwritten."""
    connection = engine.raw_connection()
    try:
        connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        connection.close()


def prune(engine: Engine, retention: Retention, now: datetime) -> None:
    """The newest event and work always stay, so that no number is used twice."""
    events, work = tables.events, tables.work
    horizon = now.timestamp() - retention.history
    with transaction(engine) as connection:
        last_seq = connection.scalar(select(func.max(events.c.seq))) or 0
        recent = select(events.c.seq).where(events.c.at >= now.timestamp() - retention.events)
        # By number rather than time, so that a stepped clock leaves no gap in the log.
        first_kept = connection.scalar(recent.order_by(events.c.seq).limit(1)) or last_seq
        last_work = select(func.max(work.c.number)).scalar_subquery()
        for statement in (
            delete(events).where(events.c.seq < max(first_kept, last_seq - MOST_EVENTS + 1)),
            delete(tables.ended_jobs).where(tables.ended_jobs.c.at < horizon),
            delete(tables.queue_samples).where(tables.queue_samples.c.at < horizon),
            delete(work).where(work.c.ended_at < horizon, work.c.number < last_work),
        ):
            connection.execute(statement)


def _write_records(connection: Connection, cluster: str, change: Change) -> None:
    records = tables.records
    of_cluster = delete(records).where(records.c.cluster == cluster)
    if change.forget:
        connection.execute(of_cluster)
    if change.removed:
        one = of_cluster.where(records.c.kind == bindparam("k"), records.c.key == bindparam("id"))
        connection.execute(one, [{"k": kind, "id": key} for kind, key in change.removed])

    def row(record: Any) -> dict[str, Any]:
        key = record.id if isinstance(record, Job) else record.name
        kind = type(record).__name__.lower()
        return {"cluster": cluster, "kind": kind, "key": key, "body": encode(record)}

    saved: list[Struct | None] = [change.cluster, *change.saved]
    upsert(connection, records, map(row, saved))


def _write_machines(connection: Connection, change: Change) -> None:
    columns = tables.records.c
    if change.removed_machines:
        one = delete(tables.records).where(
            columns.cluster == bindparam("c"),
            columns.kind == "machine",
            columns.key == bindparam("n"),
        )
        connection.execute(one, [{"c": c, "n": name} for c, name in change.removed_machines])
    rows = (
        {"cluster": m.cluster, "kind": "machine", "key": m.name, "body": encode(m)}
        for m in change.machines
    )
    upsert(connection, tables.records, rows)


def _ended_row(job: Job, now: datetime) -> dict[str, Any]:
    born = job.submitted_at or job.started_at or job.ended_at or now
    return {
        "cluster": job.cluster,
        "id": job.id,
        "submitted_at": born.timestamp(),
        "at": (job.ended_at or now).timestamp(),
        "parent": job.parent,
        "user": job.user,
        "queue": job.queue,
        "state": job.state.value,
        "body": encode(job),
    }


def _work_row(order: Order) -> dict[str, Any]:
    work = order.work
    return {
        "number": work_number(work.id),
        "owner": work.owner,
        "key": work.key,
        "cluster": work.cluster,
        "job": work.job,
        "state": work.state.value,
        "ended_at": work.ended_at and work.ended_at.timestamp(),
        "body": encode(work),
        "private": None if work.ended_at else encode(order),
    }


def upsert(connection: Connection, table: Table, rows: Iterable[dict[str, Any]]) -> None:
    """Of rows with the same key, the last stays."""
    statement = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(table)
    values = {c.name: statement.excluded[c.name] for c in table.c if not c.primary_key}
    statement = statement.on_conflict_do_update(index_elements=table.primary_key, set_=values)
    rows = iter(rows)
    while batch := list(islice(rows, _BATCH)):
        connection.execute(statement, batch)
