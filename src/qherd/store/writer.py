"""Storing changes, and forgetting old ones."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from importlib import import_module
from itertools import islice
from typing import Any

from msgspec.json import encode
from sqlalchemy import ColumnElement, Connection, Engine, Table, delete, func, select, tuple_

from qherd.config import Retention
from qherd.model.change import Change
from qherd.model.job import Job
from qherd.model.work import Order, work_number
from qherd.store import tables
from qherd.store.bulk import Row, add, put
from qherd.store.database import transaction, writing
from qherd.store.owners import claim_ended, owners_of, whole_of
from qherd.store.tables import label

MOST_EVENTS = 1_000_000
PRUNED_AT_ONCE = 2000
_BATCH = 2000


def write(engine: Engine, change: Change, bodies: Sequence[bytes], now: datetime) -> None:
    """`bodies` are the change's events, encoded."""
    with writing(engine) as connection:
        _remove(connection, change)
        put(connection, tables.records, _record_rows(change))
        owners = owners_of(connection, change.ended)
        ended = (_ended_row(job, owners.get(whole_of(job)), now) for job in change.ended)
        put(connection, tables.ended_jobs, ended)
        claim_ended(connection, change.orders)
        samples = ((s.at.timestamp(), s.cluster, label(s.queue), encode(s)) for s in change.samples)
        put(connection, tables.queue_samples, samples)
        put(connection, tables.sources, ((s.name, encode(s)) for s in change.sources))
        put(connection, tables.work, map(work_row, change.orders))
        events = zip(change.events, bodies, strict=True)
        rows = ((e.seq, e.at.timestamp(), e.kind, _label(e.cluster), body) for e, body in events)
        add(connection, tables.events, rows)


def upsert(connection: Connection, table: Table, rows: Iterable[dict[str, Any]]) -> None:
    """Of rows with the same key, the last stays."""
    statement = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(table)
    values = {c.name: statement.excluded[c.name] for c in table.c if not c.primary_key}
    statement = statement.on_conflict_do_update(index_elements=table.primary_key, set_=values)
    rows = iter(rows)
    while batch := list(islice(rows, _BATCH)):
        connection.execute(statement, batch)


def erase_traces(engine: Engine) -> bool:
    """Empties SQLite's write-ahead log, which still holds what was overwritten.

    False if a long read, such as a backup, is in the way. PostgreSQL has nothing of the kind.
    """
    if engine.dialect.name != "sqlite":
        return True
    with contextlib.closing(engine.raw_connection()) as connection:
        cursor = connection.cursor()
        try:
            cursor.execute("PRAGMA busy_timeout=100")
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            [(is_busy, _, _)] = cursor.fetchall()
        except engine.dialect.loaded_dbapi.Error:
            return False
        finally:
            cursor.execute("PRAGMA busy_timeout=5000")
    return not is_busy


def prune(engine: Engine, retention: Retention, now: datetime) -> None:
    for _ in pruning(engine, retention, now):
        pass


def pruning(engine: Engine, retention: Retention, now: datetime) -> Iterator[bool]:
    """Each step is one short transaction, so that other writes can come in between.

    The newest event and work always stay, so that no number is used twice.
    """
    events, work, ended, samples = (
        tables.events,
        tables.work,
        tables.ended_jobs,
        tables.queue_samples,
    )
    horizon, seq = now.timestamp() - retention.history, events.c.seq
    with transaction(engine) as connection:
        last_work = connection.scalar(select(func.max(work.c.number))) or 0
        oldest = connection.scalar(select(func.min(seq))) or 0
        newest = connection.scalar(select(func.max(seq))) or 0
        recent = select(seq).where(events.c.at >= now.timestamp() - retention.events)
        # By number rather than time, so that a stepped clock leaves no gap in the log.
        first_kept = connection.scalar(recent.order_by(seq).limit(1)) or newest
        if newest - oldest >= MOST_EVENTS:
            at_limit = select(seq).order_by(seq.desc()).offset(MOST_EVENTS - 1).limit(1)
            first_kept = max(first_kept, connection.scalar(at_limit) or 0)
    for oldest_first, is_old in (
        (seq, seq < first_kept),
        (ended.c.at, ended.c.at < horizon),
        (samples.c.at, samples.c.at < horizon),
        (work.c.ended_at, (work.c.ended_at < horizon) & (work.c.number != last_work)),
    ):
        while _delete_some(engine, oldest_first.table, is_old, oldest_first):
            yield True


def _delete_some(
    engine: Engine, table: Table, is_old: ColumnElement[bool], order: ColumnElement[Any]
) -> int:
    some = select(*table.primary_key).where(is_old).order_by(order).limit(PRUNED_AT_ONCE)
    with writing(engine) as connection:
        return connection.execute(
            delete(table).where(tuple_(*table.primary_key).in_(some))
        ).rowcount


def _remove(connection: Connection, change: Change) -> None:
    records, sources = tables.records, tables.sources
    doomed: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    if change.cluster:
        if change.forget:
            connection.execute(delete(records).where(records.c.cluster == change.cluster.name))
        for kind, key in change.removed:
            doomed[change.cluster.name, kind].append(key)
    for cluster, name in change.removed_machines:
        doomed[cluster, "machine"].append(name)
    for (cluster, kind), keys in doomed.items():
        of_kind = delete(records).where(records.c.cluster == cluster, records.c.kind == kind)
        for start in range(0, len(keys), _BATCH):
            connection.execute(of_kind.where(records.c.key.in_(keys[start : start + _BATCH])))
    if change.removed_sources:
        connection.execute(delete(sources).where(sources.c.name.in_(change.removed_sources)))


def _record_rows(change: Change) -> Iterator[Row]:
    if change.cluster:
        cluster = change.cluster.name
        yield cluster, "cluster", cluster, encode(change.cluster)
        for record in change.saved:
            if isinstance(record, Job):
                yield cluster, "job", label(record.id), encode(record)
            else:
                yield cluster, type(record).__name__.lower(), label(record.name), encode(record)
    for machine in change.machines:
        yield machine.cluster, "machine", label(machine.name), encode(machine)


def _ended_row(job: Job, owner: str | None, now: datetime) -> Row:
    born = job.submitted_at or job.started_at or job.ended_at or now
    return (
        job.cluster,
        label(job.id),
        born.timestamp(),
        (job.ended_at or now).timestamp(),
        _label(job.parent),
        label(job.user),
        _label(job.queue),
        job.state.value,
        owner,
        encode(job),
    )


def work_row(order: Order) -> Row:
    work = order.work
    return (
        work_number(work.id),
        work.kind,
        label(work.owner),
        _label(work.key),
        work.cluster,
        _label(work.job),
        work.state.value,
        work.ended_at and work.ended_at.timestamp(),
        encode(work),
        None if work.ended_at else encode(order),
    )


def _label(text: str | None) -> str | None:
    return text and label(text)
