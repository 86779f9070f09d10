"""Tells a reader which topics have changed, however many records did."""

import asyncio
import time
from collections.abc import AsyncIterator

from msgspec.structs import replace

from qherd import __version__
from qherd.control.service import Service
from qherd.model.principal import Principal
from qherd.model.summary import Changes
from qherd.model.units import now
from qherd.model.work import WorkState
from qherd.transport.waiting import at_most

_SPACING = 0.25
# Data goes stale, heartbeats come and reasons change with no commit to announce it.
_LONGEST_WAIT = 1.0
_KEEPALIVE = 10.0


async def follow_changes(service: Service, principal: Principal) -> AsyncIterator[Changes]:
    """The first names every topic. It keeps no poll going: reading the topics again does that."""
    seen: dict[str, object] = {}
    last, sent_at = None, 0.0
    while not service.stopping.is_set():
        fleet = service.fleet
        pollers = [poller for poller in fleet.pollers.values() if principal.sees(poller.name)]
        polls = [(poller.name, poller.snapshot.cluster.polls) for poller in pollers]
        rosters = (m.roster for name, m in fleet.monitors.items() if principal.sees(name))
        orders, runners = service.ledger.orders.values(), service.sources.runners.values()
        works = [order.work for order in orders if principal.sees(order.work.cluster)]
        # Records are replaced, never changed, so lists of them compare at the speed of identity.
        state: dict[str, object] = {
            "jobs": polls,
            "nodes": (polls, [list(roster.nodes.values()) for roster in rosters]),
            "work": (works, fleet.settings.classes, service.journal.seq),
            "sources": [
                (r.source, r.recorded) for r in runners if principal.sees(r.settings.watch)
            ],
            "events": service.journal.seq,
        }
        changes = Changes(
            now=now(),
            version=__version__,
            topics=[topic for topic, value in state.items() if value != seen.get(topic)],
            clusters=[poller.cluster for poller in pollers],
            unsettled=sum(work.state is WorkState.UNSETTLED for work in works),
            has_config_error=bool(fleet.config_error),
        )
        seen = state
        is_news = not last or changes != replace(last, now=changes.now, topics=[])
        if is_news or time.monotonic() - sent_at > _KEEPALIVE:
            last, sent_at = changes, time.monotonic()
            yield changes
        await at_most(_LONGEST_WAIT, service.journal.changed())
        await asyncio.sleep(_SPACING)
