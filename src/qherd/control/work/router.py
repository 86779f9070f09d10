"""Finds where waiting work can go now, from the clusters' snapshots."""

from collections import Counter
from collections.abc import Iterable, Sequence
from copy import copy
from weakref import WeakKeyDictionary

from msgspec import Struct

from qherd.cache.snapshot import Snapshot
from qherd.control.clusters.fleet import Fleet
from qherd.control.clusters.poller import Poller
from qherd.control.work.submission import share_of
from qherd.model.cluster import ClusterStatus
from qherd.model.errors import Invalid
from qherd.model.job import ACTIVE
from qherd.model.tasks import count_tasks
from qherd.model.units import now
from qherd.model.work import Order, WorkState
from qherd.planning.routing import Offer, choose, make_offers, too_small

_offers: WeakKeyDictionary[Snapshot, dict[str, Offer]] = WeakKeyDictionary()


class Route(Struct, frozen=True):
    poller: Poller
    queue: str | None
    why: str | None


def size_of(order: Order) -> int:
    """How many of `max_jobs` it takes up."""
    if order.work.states:
        return sum(count for state, count in order.work.states.items() if state in ACTIVE)
    return count_tasks(order.needs.array) if order.needs.array else 1


class Router:
    """Good for one pass: it counts what it has routed, so that a batch is spread out."""

    def __init__(
        self, fleet: Fleet, orders: Iterable[Order], full: dict[tuple[str, str | None], str]
    ) -> None:
        self._fleet = fleet
        self._full = full
        self._ready = {
            name: poller
            for name, poller in fleet.pollers.items()
            if poller.site and poller.cluster.status is ClusterStatus.OK
        }
        self._submitted: Counter[str] = Counter()
        self._promised: Counter[str] = Counter()
        for order in orders:
            if order.sent_at and (cluster := order.work.cluster):
                self._submitted[cluster] += size_of(order)
                seen_at = cluster in self._ready and self._ready[cluster].resources_seen_at
                if seen_at and (order.sent_at > seen_at or order.work.state is WorkState.PENDING):
                    self._promised[cluster] += cpus_of(order)
        self._at_first = self._submitted.copy(), self._promised.copy()

    def afresh(self) -> "Router":
        """One that has routed nothing yet."""
        other = copy(self)
        other._submitted, other._promised = (counts.copy() for counts in self._at_first)
        return other

    def route(self, order: Order) -> Route | str:
        """A route, or why there is none yet. Raises `Invalid` if there never will be."""
        request = order.request
        if len(request.clusters) == 1 and len(request.queues) <= 1:
            # With nothing to choose, whether the job fits is for the scheduler to say.
            [cluster] = request.clusters
            queue = next(iter(self._named_queues(order, cluster)), None)
            obstacle = self._obstacle(cluster, queue, order)
            return obstacle or self._take(Route(self._ready[cluster], queue, None), order)
        usable, not_now, never = [], [], []
        for cluster in request.clusters:
            if cluster not in self._ready:
                not_now.append(self._unready(cluster))
                continue
            named = self._named_queues(order, cluster)
            offers = self._offers_of(cluster, named or (order.needs.queue or "").split(","))
            if not offers:
                never.append(f"{cluster} has no such queue")
            for offer in offers:
                queue = offer.queue.name if named else None
                if cause := too_small(offer, order.needs):
                    never.append(f"{offer.label} {cause}")
                elif not offer.queue.up:
                    not_now.append(f"{offer.label} is not up")
                elif obstacle := self._obstacle(cluster, queue, order):
                    not_now.append(obstacle)
                else:
                    usable.append(offer)
        if usable:
            with_room = [offer for offer in usable if self._has_room(offer.queue.cluster, order)]
            best, why = choose(with_room or usable, order.needs, self._promised)
            queue = best.queue.name if self._named_queues(order, best.queue.cluster) else None
            return self._take(Route(self._ready[best.queue.cluster], queue, why), order)
        if not_now:
            return "; ".join(dict.fromkeys(not_now))
        raise Invalid(f"it fits nowhere: {'; '.join(never)}")

    def _named_queues(self, order: Order, cluster: str) -> Sequence[str]:
        """Those that the request or else its class names. A script's own is left to the script."""
        request = order.request
        if request.queues or order.needs.queue:
            return request.queues or ([request.queue] if request.queue else [])
        placement = share_of(order, self._fleet.settings.classes).class_.clusters.get(cluster)
        return [placement.queue] if placement and placement.queue else []

    def _has_room(self, cluster: str, order: Order) -> bool:
        limit = self._ready[cluster].backend.settings.max_jobs
        return not limit or self._submitted[cluster] + size_of(order) <= limit

    def _offers_of(self, cluster: str, names: Iterable[str]) -> list[Offer]:
        snapshot = self._ready[cluster].snapshot
        if snapshot not in _offers:
            records = snapshot.queues.values(), snapshot.nodes.values(), snapshot.jobs.values()
            _offers[snapshot] = make_offers(*records, now())
        offers = _offers[snapshot]
        if any(names):
            return [offers[name] for name in names if name in offers]
        return [offer for offer in offers.values() if offer.queue.default] or list(offers.values())

    def _obstacle(self, cluster: str, queue: str | None, order: Order) -> str | None:
        if cluster not in self._ready:
            return self._unready(cluster)
        if words := self._full.get((cluster, queue)):
            return f"{cluster} takes no more jobs for now: {words}"
        limit, size = self._ready[cluster].backend.settings.max_jobs, size_of(order)
        if not limit or size <= limit:
            return None
        excess = f"its {size} tasks are more than the max_jobs of {cluster}, {limit}"
        if len(order.request.clusters) == 1:
            raise Invalid(excess)
        return excess

    def _unready(self, cluster: str) -> str:
        if cluster not in self._fleet.pollers:
            return f"{cluster} is not in the configuration"
        known = self._fleet.pollers[cluster].cluster
        return f"{cluster} is {known.status}: {known.error or 'it has not been polled yet'}"

    def _take(self, route: Route, order: Order) -> Route:
        self._submitted[route.poller.name] += size_of(order)
        self._promised[route.poller.name] += cpus_of(order)
        return route


def cpus_of(order: Order) -> int:
    return size_of(order) * (order.needs.cpus or 1) * (order.needs.nodes or 1)
