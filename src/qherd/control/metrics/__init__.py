"""Prometheus metrics from the cache. A scrape waits for no cluster, and never for the store."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from weakref import WeakKeyDictionary

from qherd import __version__
from qherd.cache.census import Census, take_census
from qherd.cache.snapshot import Snapshot
from qherd.control.clusters.monitor import Monitor
from qherd.control.metrics.families import Scrape
from qherd.control.service import Service
from qherd.control.work.admission import class_uses
from qherd.model.alert import Alert
from qherd.model.cluster import Cluster, ClusterStatus, NodeStatus
from qherd.model.job import ACTIVE
from qherd.model.principal import Principal
from qherd.model.source import NodeState, Source
from qherd.model.units import now
from qherd.model.work import Order, WorkState

MOST_QUEUES = 500
_READER_SECONDS = 300.0
_UNSENT = (WorkState.WAITING, WorkState.SUBMITTING, WorkState.UNSETTLED)
"""qherd knows these states itself. The others are a job's, and only as fresh as the last poll."""
_SENT = tuple(state for state in WorkState if state in {s.value for s in ACTIVE})


class Metrics:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._censuses: WeakKeyDictionary[Snapshot, asyncio.Task[Census]] = WeakKeyDictionary()
        self._scraped_at: dict[str, float] = {}
        self._reader: asyncio.Task[None] | None = None

    async def scrape(self, principal: Principal, rules: Iterable[Alert]) -> bytes:
        service, scrape, at = self._service, Scrape(), now()
        names = [name for name in service.fleet.pollers if principal.sees(name)]
        monitors = [service.fleet.monitors[name] for name in names]
        self._note_reader(names)
        orders: defaultdict[str | None, list[Order]] = defaultdict(list)
        for order in service.ledger.orders.values():
            orders[order.work.cluster].append(order)
        current: set[str | None] = set()
        for monitor in monitors:
            poller, cluster = monitor.poller, monitor.poller.cluster
            has_figures = is_current(cluster, at)
            _add_health(scrape, cluster, has_figures, poller.attempts, at)
            if has_figures:
                current.add(cluster.name)
                await self._add_figures(scrape, monitor)
            if poller.backend.runs_jobs:
                self._add_work(scrape, cluster.name, orders[cluster.name], has_figures)
        for runner in service.sources.runners.values():
            if principal.sees(watched := runner.source.settings["watch"]):
                _add_source(scrape, runner.source, watched in current)
        for rule in rules:
            _add_deliveries(scrape, rule)
        if principal.sees(None):
            self._add_work(scrape, "", orders[None], has_figures=True)
            scrape.add("events_total", service.journal.seq)
        scrape.add("config_ok", not service.fleet.config_error)
        scrape.add("build_info", 1, __version__)
        return await asyncio.to_thread(scrape.text)

    def _note_reader(self, names: Sequence[str]) -> None:
        self._scraped_at |= dict.fromkeys(names, time.monotonic())
        if not self._reader or self._reader.done():
            self._reader = asyncio.create_task(self._keep_reading())

    async def _keep_reading(self) -> None:
        """A scraper is a reader of everyone's jobs between scrapes too, or it would find them old."""
        while self._scraped_at:
            horizon = time.monotonic() - _READER_SECONDS
            self._scraped_at = {name: at for name, at in self._scraped_at.items() if at > horizon}
            for name, poller in self._service.fleet.pollers.items():
                if name in self._scraped_at:
                    poller.note_reader()
            await asyncio.sleep(1)

    async def _add_figures(self, scrape: Scrape, monitor: Monitor) -> None:
        name, snapshot = monitor.poller.name, monitor.poller.snapshot
        if snapshot not in self._censuses:
            self._censuses[snapshot] = asyncio.create_task(asyncio.to_thread(take_census, snapshot))
        census = await asyncio.shield(self._censuses[snapshot])
        if monitor.poller.backend.runs_jobs:
            for whose, tasks in (("mine", census.own), ("others", census.others or {})):
                for state, count in tasks.items():
                    scrape.add("jobs", count, name, whose, state)
            _add_queues(scrape, snapshot)
        _add_nodes(scrape, monitor, census)

    def _add_work(
        self, scrape: Scrape, cluster: str, orders: Sequence[Order], has_figures: bool
    ) -> None:
        states = Counter(order.work.state for order in orders)
        for state in _UNSENT + _SENT * has_figures:
            scrape.add("work", states[state], cluster, state)
        for use in class_uses(orders, self._service.fleet.settings.classes) if has_figures else ():
            scrape.add("class_running_jobs", use.running, cluster, use.name)
            scrape.add("class_waiting_jobs", use.waiting, cluster, use.name)
            scrape.add("class_running_cpus", use.running_cpus, cluster, use.name)
            scrape.add("class_waiting_cpus", use.waiting_cpus, cluster, use.name)
            scrape.add("class_running_memory_bytes", use.running_memory, cluster, use.name)


def is_current(cluster: Cluster, at: datetime) -> bool:
    allowed = 3 * max(cluster.interval or 0, cluster.poll_seconds or 0) + 10
    return (
        cluster.status is ClusterStatus.OK and (_age(cluster.all_observed_at, at) or 0) <= allowed
    )


def _age(moment: datetime | None, at: datetime) -> float | None:
    return round(max((at - moment).total_seconds(), 0), 3) if moment else None


def _add_health(
    scrape: Scrape, cluster: Cluster, has_figures: bool, attempts: int, at: datetime
) -> None:
    name = cluster.name
    for status in ClusterStatus:
        scrape.add("cluster_status", status is cluster.status, name, status)
    scrape.add("cluster_current", has_figures, name)
    scrape.add("cluster_age_seconds", _age(cluster.observed_at, at), name)
    scrape.add("cluster_all_jobs_age_seconds", _age(cluster.all_observed_at, at), name)
    scrape.add("poll_attempts_total", max(attempts, cluster.polls), name)
    scrape.add("polls_total", cluster.polls, name)
    scrape.add("poll_interval_seconds", cluster.interval, name)
    scrape.add("poll_duration_seconds", cluster.poll_seconds if has_figures else None, name)
    scrape.add("ssh_logins_total", cluster.logins if cluster.ssh else None, name)


def _add_nodes(scrape: Scrape, monitor: Monitor, census: Census) -> None:
    name = monitor.poller.name
    if monitor.has_only_the_scheduler:
        # Joining a poll to the roster costs many times what counting does.
        statuses, probed = census.nodes, 0
    else:
        totals = monitor.catch_up().tally.totals()
        statuses = Counter({status: getattr(totals, status) for status in NodeStatus})
        if probed := totals.probed:
            scrape.add("used_swap_bytes", totals.used_swap, name)
            scrape.add("aliens", totals.aliens, name)
    if statuses.total():
        for status in NodeStatus:
            scrape.add("nodes", statuses[status], name, status)
        scrape.add("probed_nodes", probed, name)
    scrape.add("drained_nodes", census.drained, name)
    for resource, (total, used) in census.capacity.items():
        metric = "memory_bytes" if resource == "memory" else resource
        scrape.add(metric, total, name)
        scrape.add(f"used_{metric}", used, name)


def _add_queues(scrape: Scrape, snapshot: Snapshot) -> None:
    queues = list(filter(snapshot.shows, snapshot.queues.values()))
    scrape.add("queues", len(queues), snapshot.cluster.name)
    for queue in queues[:MOST_QUEUES]:
        figures = {
            "up": queue.up,
            "running_jobs": queue.running,
            "waiting_jobs": queue.queued,
            "nodes": queue.node_count,
            "cpus": queue.cpus,
            "idle_cpus": queue.idle_cpus,
            "gpus": queue.gpus,
            "idle_gpus": queue.idle_gpus,
        }
        for name, figure in figures.items():
            scrape.add(f"queue_{name}", figure, queue.cluster, queue.name)


def _add_source(scrape: Scrape, source: Source, has_figures: bool) -> None:
    labels = (source.settings["watch"], source.name)
    scrape.add("source_paused", bool(source.paused), *labels)
    scrape.add("source_frozen", bool(source.frozen), *labels)
    if has_figures:
        is_deciding = not (source.paused or source.frozen)
        scrape.add("source_wanted_nodes", source.wanted if is_deciding else None, *labels)
        states = Counter(node.state for node in source.nodes)
        for state in NodeState:
            scrape.add("source_nodes", states[state], *labels, state)


def _add_deliveries(scrape: Scrape, rule: Alert) -> None:
    for delivery in rule.deliveries:
        labels, last = (rule.name, delivery.target), delivery.delivered_at
        scrape.add("alert_backlog", delivery.backlog, *labels)
        scrape.add("alert_failing", bool(delivery.error), *labels)
        scrape.add("alert_deliveries_total", delivery.delivered, *labels)
        scrape.add("alert_failures_total", delivery.failures, *labels)
        scrape.add("alert_abandoned_total", delivery.abandoned, *labels)
        scrape.add(
            "alert_last_delivery_timestamp_seconds", last.timestamp() if last else None, *labels
        )
