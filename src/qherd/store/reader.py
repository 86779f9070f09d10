"""Reading the store. Each method blocks, and may run in any thread."""

import math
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
from qherd.model.work import WORK_ENDS, Order, Work
from qherd.store import tables
from qherd.store.database import transaction
from qherd.store.steering import Unindexed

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
        numbers = select(columns.seq).where(
            columns.seq <= through,
            columns.seq > (after or 0),
            *_sifted(tables.events, kind=kinds, cluster=clusters),
        )
        # The numbers come from an index, so that only the events that are wanted are read.
        numbers = numbers.order_by(columns.seq.desc() if after is None else columns.seq)
        query = select(columns.seq, columns.kind, columns.cluster, columns.body).where(
            columns.seq.in_(paged(numbers, Page(limit)).correlate(None))
        )
        with transaction(self._engine) as connection:
            rows = connection.execute(query)
            return sorted((seq, kind, cluster, body) for seq, kind, cluster, body in rows)

    def ended_jobs(
        self,
        page: Page,
        *,
        accounts: Mapping[str, str | None] | None,
        since: datetime | None = None,
        user: Collection[str] = (),
        owner: str | None = None,
        **among: Collection[str],
    ) -> list[Job]:
        """The newest first. `accounts` keeps only those of each cluster's own account."""
        table, columns = tables.ended_jobs, tables.ended_jobs.c
        where = [_since(columns.at, since), *_sifted(table, **among)]
        if accounts is not None:
            known = {name: u for name, u in accounts.items() if u is not None}
            own = (and_(*_sifted(table, cluster=[name], user=[u])) for name, u in known.items())
            where += [or_(false(), *own), *_sifted(table, user=user)]
            user = set(known.values())
        order: list[ColumnElement[Any]] = list(columns[tables.HISTORY_ORDER])
        if owner:
            where += [columns.owner == owner, *_sifted(table, user=user)]
        elif len(user) > 1:
            where += [columns.at >= self._floor(page, user, where), *_among(table, user=user)]
            order[0] = Unindexed(columns.at)
        else:
            where += _among(table, user=user)
        query = select(columns.body).where(*where).order_by(*map(desc, order))
        return self._decoded(paged(query, page), Job)

    def _floor(
        self, page: Page, users: Collection[str], where: Sequence[ColumnElement[bool]]
    ) -> float:
        """No index orders several users' jobs, but none counts from before one has filled the page."""
        columns, floor = tables.ended_jobs.c, -math.inf
        if page.limit is None:
            return floor
        with transaction(self._engine) as connection:
            for user in users:
                times = select(columns.at).where(*where, columns.user == user, columns.at >= floor)
                past_page = paged(
                    times.order_by(columns.at.desc()), Page(1, page.offset + page.limit)
                )
                floor = connection.scalar(past_page) or floor
        return floor

    def ended_parts(self, cluster: str, job_id: str) -> list[Job]:
        """Every ended job that has had this id or parent, the oldest first."""
        columns = tables.ended_jobs.c
        found = []
        for named in named_by(cluster, [job_id]).values():
            query = select(columns.body).where(named)
            found += self._decoded(query.order_by(columns.submitted_at, columns.id), Job)
        return found

    def queue_samples(
        self, page: Page, since: datetime | None, **among: Collection[str]
    ) -> list[QueueSample]:
        table = tables.queue_samples
        query = select(table.c.body).where(_since(table.c.at, since), *_sifted(table, **among))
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
        placed = and_(
            true(), *(_among if "job" in among else _sifted)(tables.work, cluster=cluster)
        )
        if unrouted_of:
            placed |= columns.cluster.is_(None) & (columns.owner == unrouted_of)
        query = select(columns.body).where(placed, *_among(tables.work, **among))
        if (states := among.get("state")) and WORK_ENDS.isdisjoint(states):
            query = query.where(columns.ended_at.is_(None))
        return self._decoded(paged(query.order_by(columns.number.desc()), page), Work)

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


def named_by(cluster: str, ids: Sequence[str]) -> dict[str, ColumnElement[bool]]:
    """The conditions for ended jobs to have one of these as their `id`, and as their `parent`."""
    columns = tables.ended_jobs.c
    return {
        "id": and_(columns.cluster == cluster, columns.id.in_(ids)),
        "parent": and_(Unindexed(columns.cluster) == cluster, columns.parent.in_(ids)),
    }


def _counter(connection: Connection, name: str) -> int:
    columns = tables.counters.c
    return connection.scalar(select(columns.value).where(columns.name == name)) or 0


def _among(table: Table, **choices: Collection[str]) -> list[ColumnElement[bool]]:
    return [table.c[name].in_(list(values)) for name, values in choices.items() if values]


def _sifted(table: Table, **choices: Collection[str]) -> list[ColumnElement[bool]]:
    """As `_among`, for rows that another condition, or the order, has found."""
    return [
        Unindexed(table.c[name]).in_(list(values)) for name, values in choices.items() if values
    ]


def _since(column: ColumnElement[float], since: datetime | None) -> ColumnElement[bool]:
    return column >= since.timestamp() if since else true()
