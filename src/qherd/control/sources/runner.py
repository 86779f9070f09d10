"""One source's loop. Each change is stored before anything is done about it."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from datetime import datetime, timedelta
from typing import Any

import structlog
from msgspec.structs import replace

from qherd.config.sources import SourceSettings, source_settings
from qherd.control.clusters.fleet import Fleet
from qherd.control.clusters.poller import Poller
from qherd.control.journal import Journal
from qherd.control.sources.demand import demand, in_queues
from qherd.control.sources.hosting import HostedPolicy
from qherd.control.sources.infrastructure import infrastructure_for
from qherd.control.views import Views
from qherd.control.work.ledger import Ledger
from qherd.model.change import Change
from qherd.model.cluster import ClusterStatus, Node, NodeStatus
from qherd.model.errors import Conflict, QherdError
from qherd.model.event import Event
from qherd.model.observation import Scope
from qherd.model.policy import Ask, Situation, Wish
from qherd.model.source import IN_SERVICE, NodeSize, NodeState, Source, SourceDecision, SourceNode
from qherd.model.units import now
from qherd.planning import scaling
from qherd.schedulers.elasticity import DRAIN_REASON, retire_command, was_withdrawn_by_qherd
from qherd.store.charts import Figures, save_source_sample

log = structlog.get_logger()

_TICK = 0.5
_GOING = (NodeState.STOPPING, NodeState.LOST)


class Runner:
    def __init__(
        self, source: Source, fleet: Fleet, ledger: Ledger, journal: Journal, views: Views
    ) -> None:
        self.source = source
        self.is_retired = False
        """Its table has left the configuration, so all that is left is to stop its nodes."""
        self.recorded: Figures | None = None
        """Its demand and nodes, as last put in its history."""
        self._fleet, self._ledger, self._journal, self._views = fleet, ledger, journal, views
        self._errands: dict[str, asyncio.Task[None]] = {}
        self._changing = asyncio.Lock()
        self._deciding = asyncio.Lock()
        self._demand: tuple[object, tuple[list[Ask], int, int]] | None = None
        self._maybe_started = {node.serial for node in source.nodes}
        self._adopt(source.settings)

    def _adopt(self, table: dict[str, Any]) -> None:
        self.settings: SourceSettings = source_settings(self.source.name, table)
        self._policy = HostedPolicy(self.settings, self._fleet, self._journal, self._views)
        self._infrastructure = infrastructure_for(
            self.source.name, self.settings, self._fleet, self._ledger
        )
        self._demand = None

    async def configure(self, table: dict[str, Any]) -> None:
        """Nodes must be stopped where they were started, so some changes wait until there are none."""
        old = self.source.settings
        is_elsewhere = (old["watch"], old["infrastructure"]["kind"]) != (
            table["watch"],
            table["infrastructure"]["kind"],
        )
        self.is_retired = bool(is_elsewhere and self.source.nodes)
        if table != old and not self.is_retired:
            await self.change(lambda source: replace(source, settings=table))
            self._policy.close()
            self._adopt(table)

    async def run(self) -> None:
        try:
            while True:
                try:
                    await self._tick()
                except Exception as error:
                    if not isinstance(error, QherdError):
                        log.exception("a source is held up", source=self.source.name)
                    self.source = replace(self.source, frozen=str(error))
                self._run_errands()
                await self._record()
                await asyncio.sleep(_TICK)
        finally:
            self._policy.close()
            for errand in self._errands.values():
                errand.cancel()

    async def change(self, edit: Callable[[Source], Source]) -> None:
        async with self._changing:
            old, new = self.source, edit(self.source)
            # What is worked out afresh at each tick is not worth a write.
            if replace(new, reason=None, frozen=None) == replace(old, reason=None, frozen=None):
                self.source = new
                return
            change = Change(sources=[new], events=_events(old, new))
            await self._journal.commit(change, lambda: setattr(self, "source", new))

    async def dry_run(self) -> SourceDecision:
        """What it would decide now, were it not paused."""
        wish, names = await self._consult(self._fresh_poller())
        unpaused = replace(self.source, paused=None)
        return replace(
            scaling.decided(unpaused, wish, names, self.settings, self._now())[1], dry_run=True
        )

    async def _tick(self) -> None:
        for node in self.source.nodes:
            is_live = node.state in IN_SERVICE and node.state is not NodeState.STARTING
            if is_live and (fault := await self._infrastructure.fault(node)):
                await self._lose(node, fault)
        poller = self._fresh_poller()
        seen_at, listed, settings = poller.resources_seen_at, poller.snapshot.nodes, self.settings
        assert seen_at
        await self.change(lambda source: scaling.no_later_than(source, self._now()))
        await self.change(
            lambda s: replace(
                scaling.observed(s, listed, seen_at, settings, self._now()), frozen=None
            )
        )
        if self.source.is_paused_by_user and not self.is_retired:
            return
        wish, names = await self._consult(poller)
        if self.is_retired:
            settings = replace(settings, dry_run=False, policy=replace(settings.policy, min=0))

        def decide(source: Source) -> Source:
            self._fresh_poller()
            new, decision = scaling.decided(source, wish, names, settings, self._now())
            if not settings.dry_run:
                return new
            source = replace(
                source, wanted=new.wanted, reason=new.reason, surplus_since=new.surplus_since
            )
            moves = [(d.start, d.release) for d in (*source.decisions[-1:], decision)]
            is_news = any(moves[-1]) and moves.count(moves[-1]) == 1
            return scaling.noted(source, replace(decision, dry_run=True)) if is_news else source

        await self.change(decide)

    async def _record(self) -> None:
        source = self.source
        waiting = wanted = None
        if self._demand and not (source.frozen or source.is_paused_by_user or self.is_retired):
            waiting, wanted = sum(ask.count for ask in self._demand[1][0]), source.wanted
        busy = sum(node.state is NodeState.BUSY for node in source.nodes)
        figures = (waiting, wanted, len(source.nodes), busy)
        if figures == self.recorded:
            return
        at = now().timestamp()
        horizon = at - self._fleet.settings.retention.history
        # A full disk must not keep nodes from being stopped.
        with contextlib.suppress(QherdError):
            await self._journal.store(
                lambda c: save_source_sample(c, source.name, at, figures, horizon)
            )
            self.recorded = figures

    def _now(self) -> datetime:
        """The watched cluster's time, so that a step of our own clock times no node out."""
        return self._fleet.now(self.settings.watch)

    def _fresh_poller(self) -> Poller:
        poller = self._fleet.poller(self.settings.watch)
        poller.note_reader()
        cluster = poller.cluster
        if cluster.status is not ClusterStatus.OK or not poller.resources_seen_at:
            raise Conflict(
                f"{cluster.name} is {cluster.status}: {cluster.error or 'not polled yet'}"
            )
        if poller.is_failing:
            raise Conflict(f"{cluster.name} is stale: its last poll failed")
        allowed = timedelta(seconds=2 * max(cluster.interval or 0, cluster.poll_seconds or 0) + 10)
        listed_at = cluster.all_observed_at or cluster.observed_at
        if not listed_at or abs(now() - listed_at) > allowed:
            raise Conflict(f"the listing of all jobs on {cluster.name} is too old")
        if not poller.snapshot.nodes and self.source.nodes and not poller.snapshot.queues:
            raise Conflict(f"{cluster.name} lists neither nodes nor queues, which cannot be right")
        return poller

    async def _consult(self, poller: Poller) -> tuple[Wish, list[tuple[int, str]]]:
        if self.is_retired:
            return Wish(0, "its settings are no longer in the configuration", force=True), []
        snapshot, own = poller.snapshot, frozenset(node.name for node in self.source.nodes)
        if self._demand is None or self._demand[0] != (snapshot, own):
            jobs = in_queues(snapshot.jobs.values(), self.settings.queues)
            self._demand = ((snapshot, own), await asyncio.to_thread(demand, jobs, own))
        waiting, blocked, running = self._demand[1]
        situation = Situation(
            now=self._now(),
            waiting=waiting,
            blocked=blocked,
            running=running,
            nodes=self.source.nodes,
            node_size=self.node_size,
            max=self.settings.policy.max,
        )

        def is_anothers(name: str) -> bool:
            seen = snapshot.nodes.get(name)
            return bool(seen and seen.status is NodeStatus.UP and not _is_ours(poller, seen))

        names = [pair for pair in self._infrastructure.names() if not is_anothers(pair[1])]
        async with self._deciding:
            return await self._policy.decide(situation), names

    @property
    def node_size(self) -> NodeSize | None:
        given = self.settings.node
        return (
            NodeSize(given.cpus, given.gpus, given.memory and int(given.memory))
            if given
            else self.source.node_size
        )

    def _run_errands(self) -> None:
        """Starting and stopping what is already decided needs no fresh data; the rest does."""
        poller = self._fleet.pollers.get(self.settings.watch)
        for node in self.source.nodes:
            if node.name in self._errands:
                continue
            seen = poller.snapshot.nodes.get(node.name) if poller else None
            if node.state is NodeState.STARTING:
                # Its time to boot is measured by the cluster's clock, which must be known.
                if not poller or poller.site:
                    self._begin(node, self._start(node))
            elif node.state in _GOING:
                pause = scaling.backoff(node.failed_stops - 1, self.settings)
                if not node.failed_stops or self._now() - node.since >= pause:
                    self._begin(node, self._stop(node))
            elif poller and not (node.is_told or self.source.frozen):
                if node.state is NodeState.DRAINING:
                    self._begin(node, self._tell(node, poller, DRAIN_REASON, is_listed=bool(seen)))
                elif node.state is NodeState.DEPLOYING and seen and _is_ours(poller, seen):
                    self._begin(node, self._tell(node, poller, None, is_listed=True))

    def _begin(self, node: SourceNode, steps: Coroutine[Any, Any, None]) -> None:
        async def errand() -> None:
            try:
                await steps
            except QherdError as error:
                log.warning(
                    "a source's step failed",
                    source=self.source.name,
                    node=node.name,
                    error=str(error),
                )
                await asyncio.sleep(self.settings.cooldown)
            finally:
                del self._errands[node.name]

        self._errands[node.name] = asyncio.create_task(errand())

    async def _edit(self, node: SourceNode, edit: Callable[[Source, SourceNode], Source]) -> None:
        """Unless the node has meanwhile moved on."""

        def apply(source: Source) -> Source:
            same = (n for n in source.nodes if (n.serial, n.state) == (node.serial, node.state))
            return edit(source, current) if (current := next(same, None)) else source

        await self.change(apply)

    async def _lose(self, node: SourceNode, why: str) -> None:
        await self._edit(
            node, lambda source, n: scaling.lost(source, n, why, self.settings, self._now())
        )

    async def _start(self, node: SourceNode) -> None:
        # After a crash it is not known whether the command ran, so the node is waited for instead.
        if node.serial not in self._maybe_started or self._infrastructure.can_repeat_start:
            self._maybe_started = {
                *self._maybe_started & {n.serial for n in self.source.nodes},
                node.serial,
            }
            try:
                await self._infrastructure.start(node)
            except QherdError as error:
                await self._lose(node, str(error))
                return
        await self._edit(
            node,
            lambda s, n: scaling.with_node(s, scaling.moved(n, NodeState.DEPLOYING, self._now())),
        )

    async def _tell(
        self, node: SourceNode, poller: Poller, reason: str | None, is_listed: bool
    ) -> None:
        if is_listed:
            await poller.backend.set_offline([node.name], reason)
        # The next listing to count must begin after this, so that it shows a job that slipped in.
        await self._edit(
            node, lambda s, n: scaling.with_node(s, replace(n, is_told=True, since=self._now()))
        )
        await poller.refresh(Scope.ROUTINE)

    async def _stop(self, node: SourceNode) -> None:
        poller = self._fleet.pollers.get(self.settings.watch)
        try:
            await self._infrastructure.stop(node)
            if poller:
                await self._retire(node, poller)
        except QherdError as error:
            failed = {"error": f"cannot stop it: {error}", "failed_stops": node.failed_stops + 1}
            await self._edit(
                node, lambda s, n: scaling.with_node(s, replace(n, since=self._now(), **failed))
            )
            return
        await self._edit(
            node, lambda s, n: replace(s, nodes=tuple(o for o in s.nodes if o is not n))
        )

    async def _retire(self, node: SourceNode, poller: Poller) -> None:
        await poller.refresh(Scope.ROUTINE)
        seen, cluster = poller.snapshot.nodes.get(node.name), poller.cluster
        if cluster.status is not ClusterStatus.OK:
            raise Conflict(
                f"it is stopped, but {cluster.name} is {cluster.status} and cannot be told"
            )
        if seen and (command := retire_command(cluster.scheduler, seen)):
            await poller.backend.shell.run([command])
            await poller.refresh(Scope.ROUTINE)


def _is_ours(poller: Poller, node: Node) -> bool:
    return was_withdrawn_by_qherd(poller.snapshot.cluster.scheduler, node)


def _events(old: Source, new: Source) -> list[Event]:
    def event(kind: str, detail: str | None) -> Event:
        return Event(
            at=now(),
            kind=f"source.{kind}",
            cluster=new.settings["watch"],
            subject=new.name,
            detail=detail,
        )

    events = []
    if new.decisions[-1:] != old.decisions[-1:]:
        events.append(event("decided", new.decisions[-1].summary))
    was_lost = {node.serial for node in old.nodes if node.state is NodeState.LOST}
    events += [
        event("node_lost", f"{node.name}: {node.error}")
        for node in new.nodes
        if node.state is NodeState.LOST and node.serial not in was_lost
    ]
    if bool(new.paused) != bool(old.paused):
        events.append(event("paused" if new.paused else "resumed", new.paused))
    return events
