"""Keeps one cluster's roster fed with polls, probes and the time, and stores its news."""

import asyncio
import time
import weakref
from collections.abc import Iterable
from datetime import timedelta

import structlog

from qherd.cache.snapshot import Snapshot
from qherd.control.clusters.backend import Backend
from qherd.control.clusters.inventory import Inventory
from qherd.control.clusters.poller import Poller
from qherd.control.clusters.probes import Rounds, run_here
from qherd.control.journal import Journal
from qherd.machines import scripts
from qherd.machines.aliens import Coverage
from qherd.machines.hosts import is_host_name
from qherd.machines.pulse import Pulse
from qherd.machines.report import pack
from qherd.machines.roster import MISSED_BEATS, Roster, Survey
from qherd.model.cluster import ClusterStatus, NodeStatus
from qherd.model.errors import Invalid, QherdError
from qherd.model.machine import Machine, Signal
from qherd.model.units import now
from qherd.transport.waiting import at_most

log = structlog.get_logger()

_LONGEST_TICK = 1.0
_RESTING_TICK = 60.0
_FIRST_PROBE_PATIENCE = 2.0


class Monitor:
    def __init__(self, poller: Poller, journal: Journal, pulses: Iterable[Pulse]) -> None:
        self.poller, self._journal = poller, journal
        self.settings = settings = poller.backend.settings
        self.roster = Roster(poller.name, settings, pulses)
        self.agents: dict[str, bool] = {}
        """The nodes that an agent reports for, and whether it may end processes."""
        self.signals: dict[str, dict[int, Signal]] = {}
        """For agents to collect, by node and process id."""
        self._inventory = Inventory(settings)
        self._rounds = Rounds(poller.backend, self._deliver)
        self._surveyed: tuple[weakref.ref[Snapshot], list[str]] | None = None
        self._sees_all_jobs = False
        self._excused_until = 0.0
        self._loading, self._storing = asyncio.Lock(), asyncio.Lock()
        self._probed, self._heard = asyncio.Event(), asyncio.Event()
        poller.heard_nodes = self.roster.pulses

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._keep_time())
                if self.poller.backend.is_embedded or self.settings.probe == "ssh":
                    group.create_task(self._keep_probing())
        except* Exception:
            log.exception("watching nodes failed unexpectedly", cluster=self.poller.name)
        finally:
            await self._rounds.close()
            await self.store(everything=True)

    async def current(self) -> Roster:
        """The roster as it stands now, with every event that led to it stored."""
        if self.poller.backend.is_embedded and not self._probed.is_set():
            await at_most(_FIRST_PROBE_PATIENCE, self._probed.wait())
        await self.load_inventory()
        self.catch_up()
        await self.store()
        return self.roster

    async def load_inventory(self) -> None:
        async with self._loading:
            if self._inventory.is_outdated:
                await asyncio.to_thread(self._inventory.load)
                self._warn()

    def catch_up(self) -> Roster:
        """A poll is joined in only once something needs it, so that mere polling pays nothing."""
        snapshot, hosts = self.poller.snapshot, self._inventory.hosts
        seen = self._surveyed
        if not (seen and seen[0]() is snapshot and seen[1] is hosts):
            self._surveyed = (weakref.ref(snapshot), hosts)
            jobs, cluster = snapshot.jobs.values(), snapshot.cluster
            is_blind = snapshot.others_hidden and all(job.user == cluster.user for job in jobs)
            self._sees_all_jobs = bool(cluster.all_observed_at) and not is_blind
            survey = Survey(
                scheduled=snapshot.nodes,
                unwatched={name for name, n in snapshot.nodes.items() if not snapshot.shows(n)},
                inventory=hosts,
                jobs=jobs,
                sees_all_jobs=self._sees_all_jobs,
            )
            self.roster.survey(survey, now())
        clock = time.monotonic()
        if self.settings.probe == "ssh" and (self._rounds.error or not self._has_login):
            # Failing to reach the login node says nothing of the nodes behind it.
            self._excused_until = clock + MISSED_BEATS * self.settings.heartbeat
        if clock >= self._excused_until:
            self.roster.expire(now(), clock)
        return self.roster

    def hear(self, given: str | None, packed: bytes, *, by_agent: bool) -> str:
        roster, jobs = self.catch_up(), self.coverage()
        self._heard.set()
        return roster.hear(given, packed, jobs, now(), time.monotonic(), by_agent=by_agent)

    def coverage(self) -> Coverage:
        if not self.settings.aliens:
            return Coverage()
        cluster, at = self.poller.cluster, now()
        if not self.poller.backend.runs_jobs:
            return Coverage(everyone=at)
        if cluster.status is not ClusterStatus.OK:
            return Coverage()
        if self.poller.backend.is_embedded:
            # Each change brings a poll at once, so its listing is never behind.
            return Coverage(cluster.user, at, at)
        everyone = cluster.all_observed_at if self._sees_all_jobs else None
        allowed = timedelta(seconds=3 * (cluster.interval or 0) + 10)
        is_recent = everyone and at - everyone <= allowed
        return Coverage(cluster.user, cluster.observed_at, everyone if is_recent else None)

    async def store(self, everything: bool = False) -> None:
        async with self._storing:
            if change := self.roster.take_change(everything):
                try:
                    await self._journal.commit(change, lambda: None)
                except QherdError as error:
                    log.warning("cannot store the news of nodes", error=str(error))
                    self.roster.put_back(change)

    @property
    def has_unstored_events(self) -> bool:
        return self._storing.locked() or self.roster.has_events

    @property
    def has_only_the_scheduler(self) -> bool:
        """Nothing else speaks of these nodes, until an agent does."""
        settings = self.settings
        is_listed = settings.inventory or settings.hosts
        return not (self.roster.pulses or is_listed or settings.probe != "off")

    @property
    def _has_login(self) -> bool:
        return self.poller.snapshot.cluster.status in (ClusterStatus.OK, ClusterStatus.STALE)

    async def _keep_time(self) -> None:
        while True:
            await self.load_inventory()
            if self.roster.pulses:
                self.catch_up()
            if self.settings.aliens and (self.roster.pulses or self.settings.probe != "off"):
                # Aliens are judged against everyone's jobs.
                self.poller.note_reader()
            self._warn()
            await self.store()
            self._heard.clear()
            await asyncio.sleep(min(_LONGEST_TICK, self.settings.heartbeat / 2))
            if self.has_only_the_scheduler:
                await at_most(_RESTING_TICK, self._heard.wait())

    async def _keep_probing(self) -> None:
        await self.poller.first_look(self.settings.timeout)
        while True:
            began = time.monotonic()
            if self.poller.backend.is_embedded:
                await self._probe_this_machine()
            elif self._has_login:
                # Otherwise the poller, with its back-off, is the one to find the way in again.
                self._rounds.begin(self._reachable_nodes())
            await asyncio.sleep(max(began + self.settings.heartbeat - time.monotonic(), 0.05))

    def _reachable_nodes(self) -> list[str]:
        """Not those that are powered off, nor any that only an agent has named."""
        roster, scheduled = self.catch_up(), self.poller.snapshot.nodes
        return [
            name
            for name in roster.nodes
            if name in roster.listed
            and is_host_name(name)
            and not (name in scheduled and scheduled[name].status is NodeStatus.DEFINED)
        ]

    async def _probe_this_machine(self) -> None:
        try:
            report, complaint = await run_here(self.poller.backend, scripts.probe())
        except QherdError as error:
            report, complaint = b"", str(error)
        for name in self.poller.snapshot.nodes:
            self._deliver(name, report, complaint)
        self._probed.set()

    def _deliver(self, node: str, report: bytes, complaint: str) -> bool:
        if node not in self.catch_up().nodes:
            return False
        try:
            self.hear(node, pack(report), by_agent=False)
        except Invalid as error:
            self.roster.fail(node, str(error) if report else complaint, now())
            return False
        return True

    def _warn(self) -> None:
        warnings = [self._inventory.error] if self._inventory.error else []
        if self._rounds.error:
            warnings.append(f"its nodes cannot be probed: {self._rounds.error}")
        is_polled = self.poller.snapshot.cluster.polls > 0
        if self.settings.aliens and self.roster.pulses and is_polled and not self._sees_all_jobs:
            warnings.append("other users' jobs are not listed, so their aliens cannot be found")
        self.poller.node_warnings = warnings


async def recall(backend: Backend, journal: Journal, old: Monitor | None) -> list[Pulse]:
    """What the store has, with whatever a monitor under the last settings still knew of it."""
    stored = await asyncio.to_thread(journal.reader.records, backend.name, Machine)
    known, clock = old.roster.pulses if old else {}, time.monotonic()
    # A node that is no longer probed must not come to look dead.
    is_probed = backend.is_embedded or backend.settings.probe == "ssh"
    return [known.get(m.name) or Pulse(m, clock) for m in stored if is_probed or m.has_agent]
