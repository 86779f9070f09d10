"""Whose work made each ended job. The account cannot say, since submitters share it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from sqlalchemy import Connection, select

from qherd.model.job import CLOCK_SLACK, Job
from qherd.model.work import Order
from qherd.store.reader import named_by
from qherd.store.steering import Unindexed
from qherd.store.tables import ended_jobs, label, work

Whole = tuple[str, str]
"""A cluster, and the label of a job's or a whole array's id."""

_IDS_A_QUERY = 10_000


def whole_of(job: Job) -> Whole:
    return job.cluster, label(job.parent or job.id)


def owners_of(connection: Connection, ended: Iterable[Job]) -> dict[Whole, str]:
    """Work ends after its job does, so work that has ended had an earlier job with that id."""
    columns = work.c
    found: dict[Whole, str] = {}
    for cluster, ids in _batches(map(whole_of, ended)):
        query = select(columns.job, columns.owner).where(
            columns.cluster == cluster, columns.job.in_(ids), columns.ended_at.is_(None)
        )
        # If two have one id, the older job is the first to end.
        rows = connection.execute(query.order_by(columns.number.desc()))
        found |= {(cluster, job): owner for job, owner in rows}
    return found


def claim_ended(connection: Connection, orders: Sequence[Order]) -> None:
    """For jobs that ended before their work learnt their id, as after a lost answer."""
    claims: dict[Whole, tuple[str, str, datetime]] = {
        whole_of(seen): (order.work.owner, seen.user, seen.submitted_at - CLOCK_SLACK)
        for order in orders
        if (seen := order.seen) and seen.submitted_at and not order.work.states
    }
    columns = ended_jobs.c
    for cluster, ids in _batches(claims):
        for column, named in named_by(cluster, ids).items():
            for job in set(connection.scalars(select(columns[column]).where(named))):
                owner, user, earliest = claims[cluster, job]
                claim = ended_jobs.update().where(
                    named_by(cluster, [job])[column],
                    Unindexed(columns.user) == user,
                    columns.submitted_at >= earliest.timestamp(),
                    columns.owner.is_(None),
                )
                connection.execute(claim.values(owner=owner))


def _batches(wholes: Iterable[Whole]) -> Iterator[tuple[str, list[str]]]:
    by_cluster = defaultdict(list)
    for cluster, job in set(wholes):
        by_cluster[cluster].append(job)
    for cluster, ids in by_cluster.items():
        for start in range(0, len(ids), _IDS_A_QUERY):
            yield cluster, ids[start : start + _IDS_A_QUERY]
