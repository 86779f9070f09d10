"""Reading the store. Each method blocks, and may run in any thread."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.json import Decoder
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Engine,
    GenerativeSelect,
    Select,
    Table,
    and_,
    desc,
    false,
    func,
    literal,
    or_,
    select,
    true,
)

from qherd.model.cluster import Cluster, Node, Queue, QueueSample
from qherd.model.job import Job
from qherd.model.machine import Machine
from qherd.model.source import Source
from qherd.model.work import Order, Work
from qherd.store import tables
from qherd.store.database import transaction

Record = TypeVar("Record")
Stored = TypeVar("Stored", Cluster, Job, Queue, Node, Machine)
Query = TypeVar("Query", bound=GenerativeSelect)
_VALUES_A_QUERY = 10_000


class Page(Struct, frozen=True):
    limit: int | None = None
    offset: int = 0


class Reader:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def records(self, cluster: str, kind: type[Stored]) -> list[Stored]:
        columns = tables.records.c
        where = (columns.cluster == cluster, columns.kind == kind.__name__.lower())
        return self._decoded(select(columns.body).where(*where), kind)

    def event_range(self) -> tuple[int, int]:
        """The numbers of the oldest and the newest event; (1, 0) before there is any.

        A restore breaks the log, and only what follows the break counts.
        """
        seq = tables.events.c.seq
        with transaction(self._engine) as connection:
            first = connection.scalar(select(func.min(seq))) or 0
            last = connection.scalar(select(func.max(seq))) or 0
            set_aside = _counter(connection, "event")
        return max(first, set_aside + 1), max(last, set_aside)

    def events(
        self,
        *,
        after: int | None,
        through: int,
        limit: int,
        kinds: Collection[str] = (),
        clusters: Collection[str] = (),
    ) -> list[tuple[int, str, str | None, bytes]]:
        """The first after a number, or else the last; in order either way."""
        columns = tables.events.c
        query = select(columns.seq, columns.kind, columns.cluster, columns.body).where(
            columns.seq <= through,
            columns.seq > (after or 0),
            *_among(tables.events, kind=kinds, cluster=clusters),
        )
        order = columns.seq.desc() if after is None else columns.seq
        with transaction(self._engine) as connection:
            rows = connection.execute(paged(query.order_by(order), Page(limit)))
            return sorted((seq, kind, cluster, body) for seq, kind, cluster, body in rows)

    def ended_jobs(
        self,
        page: Page,
        *,
        accounts: Mapping[str, str | None] | None,
        since: datetime | None = None,
        **among: Collection[str],
    ) -> list[Job]:
        """The newest first. `accounts` keeps only those of each cluster's own account."""
        columns = tables.ended_jobs.c
        query = select(columns.body).where(
            _since(columns.at, since), *_among(tables.ended_jobs, **among)
        )
        if accounts is not None:
            own = (and_(columns.cluster == name, columns.user == u) for name, u in accounts.items())
            query = query.where(columns.user.in_(set(accounts.values())), or_(false(), *own))
        # Jobs that ended in the same second must keep their order from one page to the next.
        order = (columns.at, columns.cluster, columns.id, columns.submitted_at)
        return self._decoded(paged(query.order_by(*map(desc, order)), page), Job)

    def ended_parts(self, cluster: str, job_id: str) -> list[Job]:
        """Every ended job that has had this id or parent, the oldest first."""
        columns = tables.ended_jobs.c
        found = []
        for column in (columns.id, columns.parent):
            query = select(columns.body).where(columns.cluster == cluster, column == job_id)
            found += self._decoded(query.order_by(columns.submitted_at, columns.id), Job)
        return found

    def queue_samples(
        self, page: Page, since: datetime | None, **among: Collection[str]
    ) -> list[QueueSample]:
        table = tables.queue_samples
        query = select(table.c.body).where(_since(table.c.at, since), *_among(table, **among))
        return self._decoded(
            paged(query.order_by(*map(desc, table.primary_key)), page), QueueSample
        )

    def sources(self) -> list[Source]:
        return self._decoded(select(tables.sources.c.body), Source)

    def orders(self) -> list[Order]:
        columns = tables.work.c
        unfinished = select(columns.private).where(columns.ended_at.is_(None))
        return self._decoded(unfinished.order_by(columns.number), Order)

    def last_work_number(self) -> int:
        with transaction(self._engine) as connection:
            last = connection.scalar(select(func.max(tables.work.c.number))) or 0
            return max(last, _counter(connection, "work"))

    def work(
        self,
        page: Page,
        cluster: Collection[str] = (),
        unrouted_of: str | None = None,
        **among: Collection[str],
    ) -> list[Work]:
        """The newest first. Work with no cluster yet counts as on any, if it is `unrouted_of`'s."""
        columns = tables.work.c
        placed = and_(true(), *_among(tables.work, cluster=cluster))
        if unrouted_of:
            placed |= columns.cluster.is_(None) & (columns.owner == unrouted_of)
        query = select(columns.body).where(placed, *_among(tables.work, **among))
        return self._decoded(paged(query.order_by(tables.work.c.number.desc()), page), Work)

    def work_with(self, column: str, values: Sequence[Any], **among: Collection[str]) -> list[Work]:
        starts = range(0, len(values), _VALUES_A_QUERY)
        batches = ({column: values[start : start + _VALUES_A_QUERY]} for start in starts)
        return [
            work
            for batch in batches
            for work in self.work(Page(), unrouted_of=None, **batch, **among)
        ]

    def _decoded(self, query: Select[Any], kind: type[Record]) -> list[Record]:
        with transaction(self._engine) as connection:
            decode, batches = Decoder(kind).decode, connection.scalars(query).partitions(2000)
            return [decode(body) for batch in batches for body in batch]


def paged(query: Query, page: Page) -> Query:
    """A plain number would reach PostgreSQL as one of 32 bits."""
    limit = None if page.limit is None else literal(page.limit, BigInteger)
    return query.limit(limit).offset(literal(page.offset, BigInteger))


def _counter(connection: Connection, name: str) -> int:
    columns = tables.counters.c
    return connection.scalar(select(columns.value).where(columns.name == name)) or 0


def _among(table: Table, **choices: Collection[str]) -> list[ColumnElement[bool]]:
    return [table.c[name].in_(list(values)) for name, values in choices.items() if values]


def _since(column: ColumnElement[float], since: datetime | None) -> ColumnElement[bool]:
    return column >= since.timestamp() if since else true()
