"""Taking over from the server of another home, which keeps its `local` jobs and its uploads."""

import socket

from msgspec.structs import replace

from qherd.control.journal import Journal
from qherd.control.work.ledger import Ledger, amended
from qherd.control.work.marks import RESTORED, mark_of
from qherd.home import Home
from qherd.model.change import Change
from qherd.model.cluster import LOCAL, Cluster
from qherd.model.work import Order, WorkState
from qherd.store.homes import KnownHome, known_homes, save_homes


async def succeed(home: Home, journal: Journal, ledger: Ledger) -> None:
    """Must run before anything else acts. If it is cut short, it can be run again."""
    mark = mark_of(home.state / LOCAL / "staging")
    homes = {known.mark: known for known in await journal.load(known_homes)}
    last = next((known for known in homes.values() if known.led_last), None)
    place = f"{socket.gethostname()}:{home.state}"
    own = homes.get(mark) or KnownHome(mark=mark, number=len(homes), place=place)

    def hand_over(order: Order) -> Order | None:
        if (order.token or "").startswith((mark, RESTORED)):
            return None
        if order.work.reason == _reason(own):
            return _taken_back(order, ledger)
        return _left_with(order, last, home) if last and last is not own else None

    await ledger.edit(ledger.orders, hand_over)
    if last is own:
        return
    if last:
        # Its jobs are not here, and must not come to look as if they had left.
        await journal.commit(Change(cluster=Cluster(name=LOCAL), forget=True), lambda: None)
    changed = [*([replace(last, led_last=False)] if last else []), replace(own, led_last=True)]
    await journal.store(lambda connection: save_homes(connection, changed))


def _reason(keeper: KnownHome) -> str:
    return f"it is with the server of {keeper.place}, and goes on when that leads again"


def _left_with(order: Order, keeper: KnownHome, home: Home) -> Order | None:
    work, request, reason = order.work, order.request, _reason(keeper)
    is_local = request.clusters == (LOCAL,) or work.cluster == LOCAL
    if is_local and work.inside and order.mailbox and not order.outcome:
        step = replace(order, mailbox=None)
        return amended(step, state=WorkState.UNKNOWN, reason=reason, healthy=None)
    if is_local and (order.token or "").startswith(keeper.mark):
        # Its own server finds the job again by the token.
        return amended(
            replace(order, seen=None),
            state=WorkState.UNSETTLED,
            reason=reason,
            job=None,
            states={},
            healthy=None,
        )
    if work.state is not WorkState.WAITING or order.is_supervised:
        return None
    lacks_inputs = request.inputs and not (home.state / "uploads" / request.inputs).exists()
    if (is_local and not work.role) or (lacks_inputs and work.uploaded != 1):
        return amended(order, state=WorkState.HELD, reason=reason)
    return None


def _taken_back(order: Order, ledger: Ledger) -> Order | None:
    work = order.work
    if work.state is WorkState.HELD:
        return amended(order, state=WorkState.WAITING, reason=None)
    if not work.inside:
        return None
    if not (holder := ledger.orders.get(work.inside)):
        return replace(
            order, outcome=(WorkState.GONE, f"its reservation {work.inside} was abandoned")
        )
    state = WorkState.RUNNING if work.started_at else WorkState.WAITING
    return amended(replace(order, mailbox=f"{holder.mailbox}/{work.id}"), state=state, reason=None)
