"""Makes a backup safe to resume from. Whatever it was about to do may have been done since."""

import secrets
from datetime import datetime

from msgspec.structs import replace
from sqlalchemy import Engine, func, select

from qherd.control.work.ledger import amended, finished
from qherd.control.work.marks import RESTORED
from qherd.model.change import Change
from qherd.model.source import NodeState, Source
from qherd.model.work import Order, WorkState
from qherd.store import alerts, tables, writer
from qherd.store.database import writing
from qherd.store.reader import Reader

# More than a server can use in a second.
_NUMBERS_A_SECOND = {"event": 100_000, "work": 10_000}
_SINCE = "it comes from a backup, and may have been {} since that was made"


def age(engine: Engine, now: datetime) -> list[str]:
    """Returns what a person should now see to."""
    reader = Reader(engine)
    old = reader.orders()
    orders, sources = [_aged(order, now) for order in old], list(map(_paused, reader.sources()))
    writer.write(engine, Change(orders=orders, sources=sources), [], now)
    last = {"event": reader.event_range()[1], "work": reader.last_work_number()}
    with writing(engine) as connection:
        last_event_at = connection.scalar(select(func.max(tables.events.c.at))) or now.timestamp()
        seconds = int(max(now.timestamp() - last_event_at, 0)) + 1
        for name, rate in _NUMBERS_A_SECOND.items():
            set_aside = {"name": name, "value": last[name] + rate * seconds}
            writer.upsert(connection, tables.counters, [set_aside])
        # Alerts go on from the break in the log, rather than take it for lost events.
        connection.execute(alerts.bookmarks.delete())
    doubts = {
        "Unsettled work, for `qherd decide`": [
            o.work.id for o in orders if o.work.state is WorkState.UNSETTLED
        ],
        "Services and steps that are no longer looked after": [
            o.work.id for o in orders if o.work.ended_at
        ],
        "Paused sources": [source.name for source in sources],
    }
    return [f"{what}: {_some(names)}" for what, names in doubts.items() if names]


def _aged(order: Order, now: datetime) -> Order:
    work = order.work
    if order.request.service:
        return finished(order, WorkState.GONE, _SINCE.format("given other instances"))
    if order.is_supervised:
        if work.started_at:
            return replace(order, launches=1)
        return finished(order, WorkState.GONE, _SINCE.format("run"))
    if work.job:
        return amended(order, retries=min(work.retries, work.attempt - 1))
    # Even a token that made no job proves nothing, since the work may have had another.
    token = RESTORED + secrets.token_hex(10)
    return amended(
        replace(order, token=token, sent_at=order.sent_at or now),
        state=WorkState.UNSETTLED,
        reason=_SINCE.format("submitted"),
        cluster=work.cluster or order.request.clusters[0],
    )


def _paused(source: Source) -> Source:
    """A start is not repeated, and a node that was to be stopped may be in use again."""
    going = (NodeState.STARTING, NodeState.DRAINING, NodeState.STOPPING, NodeState.LOST)
    nodes = tuple(
        replace(node, state=NodeState.DEPLOYING, is_told=True) if node.state in going else node
        for node in source.nodes
    )
    return replace(source, nodes=nodes, paused="restored from a backup", is_paused_by_user=True)


def _some(names: list[str]) -> str:
    return " ".join(names[:10]) + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")
