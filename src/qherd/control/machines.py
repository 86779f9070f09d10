"""Requests about nodes, across clusters."""

import asyncio
from collections.abc import Collection, Sequence

from qherd.cache.query import with_time_left
from qherd.control.clusters.fleet import Fleet
from qherd.control.clusters.monitor import Monitor
from qherd.control.clusters.poller import Poller
from qherd.control.clusters.probes import run_here, run_on_nodes
from qherd.control.views import Views
from qherd.machines import scripts
from qherd.machines.hosts import MOST_HOSTS, expand
from qherd.machines.processes import list_processes
from qherd.machines.view import Tally, with_age
from qherd.model.cluster import Node, NodeStatus
from qherd.model.errors import Conflict, Invalid, NotFound
from qherd.model.machine import (
    AlienEnding,
    HeartbeatAnswer,
    NodeDetail,
    NodeTotals,
    Process,
    Signal,
)
from qherd.model.observation import Scope
from qherd.model.principal import Principal
from qherd.model.units import now

_NODES_A_COMMAND = 500
_PAUSES_AFTER_RESUMING = (1, 2, 4)


class Machines:
    def __init__(self, fleet: Fleet, views: Views) -> None:
        self._fleet, self._views = fleet, views

    async def nodes(self, clusters: Sequence[str], refs: Sequence[str], fresh: bool) -> list[Node]:
        """All, or those of `refs` that exist."""
        monitors, at = await self._look(clusters, fresh), now()
        if not refs:
            return [with_age(node, at) for m in monitors for node in m.roster.nodes.values()]
        found = dict.fromkeys(pair for _, pairs in _matches(monitors, refs) for pair in pairs)
        return [with_age(monitor.roster.nodes[name], at) for monitor, name in found]

    async def totals(self, clusters: Sequence[str], fresh: bool) -> NodeTotals:
        return Tally(m.roster.tally for m in await self._look(clusters, fresh)).totals()

    async def detail(self, principal: Principal, ref: str, fresh: bool) -> NodeDetail:
        monitor, name = await self._one(ref, fresh)
        roster, at = monitor.roster, now()
        node, pulse, jobs = roster.nodes[name], roster.pulses.get(name), roster.allocations.on(name)
        aliens = None
        if pulse and node.aliens is not None:
            aliens = list_processes(principal, pulse, jobs, (), only_aliens=True)
        return NodeDetail(
            node=with_age(node, at),
            jobs=with_time_left(jobs, self._fleet.now),
            gpus=pulse.vitals.gpus if pulse and pulse.vitals else None,
            aliens=aliens,
        )

    async def processes(
        self,
        principal: Principal,
        clusters: Sequence[str],
        refs: Sequence[str],
        users: Collection[str],
        only_aliens: bool,
        fresh: bool,
    ) -> list[Process]:
        """With no `users` and no `only_aliens`, those of each cluster's own account."""
        monitors = await self._look(clusters, fresh)
        everywhere = [(monitor, name) for monitor in monitors for name in monitor.roster.nodes]
        sources = [
            (
                pulse,
                monitor.roster.allocations.on(name),
                users if users or only_aliens else [monitor.poller.snapshot.cluster.user or ""],
            )
            for monitor, name in (_resolved(monitors, refs) if refs else everywhere)
            if (pulse := monitor.roster.pulses.get(name)) and not pulse.machine.is_silent
        ]
        return await asyncio.to_thread(
            lambda: [p for s in sources for p in list_processes(principal, *s, only_aliens)]
        )

    async def heartbeat(
        self, cluster: str, node: str | None, packed: bytes, may_end: bool
    ) -> HeartbeatAnswer:
        [poller] = await self._fleet.select([cluster])
        # A node goes by the scheduler's name for it, so that must be known first.
        await poller.first_look()
        monitor = self._monitor(poller.name)
        name = monitor.hear(node, packed, by_agent=True)
        monitor.agents[name] = may_end
        signals = [
            signal
            for signal in monitor.signals.pop(name, {}).values()
            if may_end and monitor.roster.confirmed_alien(name, signal.pid)
        ]
        return HeartbeatAnswer(poller.name, name, float(monitor.settings.heartbeat), signals)

    async def set_offline(self, refs: Sequence[str], reason: str | None) -> list[Node]:
        """Nothing is changed unless every node is one that its scheduler knows."""
        if reason is not None and not (reason.strip() and reason.isprintable()):
            raise Invalid("give a reason, as one line of text")
        chosen: dict[Monitor, list[str]] = {}
        for monitor, name in _resolved(await self._look((), fresh=False), refs):
            if name not in monitor.poller.snapshot.nodes:
                raise Invalid(f"no scheduler runs jobs on {monitor.poller.name}:{name}")
            chosen.setdefault(monitor, []).append(name)
        for monitor, names in chosen.items():
            try:
                for start in range(0, len(names), _NODES_A_COMMAND):
                    batch = names[start : start + _NODES_A_COMMAND]
                    await monitor.poller.backend.set_offline(batch, reason)
            finally:
                await monitor.poller.refresh(Scope.ROUTINE, spaced=False)
            if reason is None:
                await _await_return(monitor.poller, names)
        changed = [f"{m.poller.name}:{name}" for m, names in chosen.items() for name in names]
        return await self.nodes((), changed, fresh=False)

    async def end_alien(self, ref: str, pid: int, force: bool) -> AlienEnding:
        monitor, name = await self._one(ref, fresh=False)
        poller, where = monitor.poller, f"{monitor.poller.name}:{name}"
        if monitor.roster.confirmed_alien(name, pid):
            # Its owner may have been given the node since the last poll.
            await poller.refresh(Scope.EVERYTHING, spaced=False)
        if not (suspect := monitor.catch_up().confirmed_alien(name, pid)):
            raise NotFound(f"{where} has no alien with the process id {pid}")
        if not monitor.coverage().of(suspect.alien.user):
            raise Conflict(f"the jobs of {poller.name} cannot be checked now, so nothing is ended")
        signal = Signal(pid, suspect.boot, suspect.start, force)
        if name in monitor.agents:
            if not monitor.agents[name]:
                raise Conflict(f"the agent on {where} was not started with --may-end")
            monitor.signals.setdefault(name, {})[pid] = signal
            return AlienEnding(where, suspect.alien, "queued")
        said = await _send(monitor, name, signal)
        if said != scripts.SIGNALLED:
            raise Conflict(f"process {pid} on {where} was not signalled: {said}")
        return AlienEnding(where, suspect.alien, "signalled")

    async def forget(self, ref: str) -> None:
        monitor, name = await self._one(ref, fresh=False)
        monitor.roster.forget(name, now())
        monitor.agents.pop(name, None)
        await monitor.store()

    def _monitor(self, cluster: str) -> Monitor:
        return self._fleet.monitors[self._fleet.poller(cluster).name]

    async def _look(self, clusters: Sequence[str], fresh: bool) -> list[Monitor]:
        pollers = await self._views.look(clusters, Scope.ROUTINE, fresh)
        monitors = [self._monitor(poller.name) for poller in pollers]
        for monitor in monitors:
            await monitor.current()
        return monitors

    async def _one(self, ref: str, fresh: bool) -> tuple[Monitor, str]:
        cluster = ref.partition(":")[0]
        named = [cluster] if ":" in ref and cluster in self._fleet.pollers else []
        first, *others = _resolved(await self._look(named, fresh), [ref])
        if others:
            raise Invalid(f"{ref} names several nodes; give one")
        return first


async def _await_return(poller: Poller, names: Sequence[str]) -> None:
    """A scheduler may call a resumed node down until it has pinged it."""
    for pause in _PAUSES_AFTER_RESUMING:
        nodes = poller.snapshot.nodes
        if not any(name in nodes and nodes[name].status is NodeStatus.DOWN for name in names):
            return
        await asyncio.sleep(pause)
        await poller.refresh(Scope.ROUTINE, spaced=False)


async def _send(monitor: Monitor, node: str, signal: Signal) -> str:
    backend, script = monitor.poller.backend, scripts.send_signal(signal)
    if backend.is_embedded and node in monitor.poller.snapshot.nodes:
        said, complaint = await run_here(backend, script)
        return said.decode(errors="replace").strip() or complaint
    if monitor.settings.probe != "ssh" or node not in monitor.roster.listed:
        return "its agent has not reported since the settings changed"
    return " ".join([said async for _, _, said in run_on_nodes(backend, script, [node], 1)])


def _matches(
    monitors: Sequence[Monitor], refs: Sequence[str]
) -> list[tuple[str, list[tuple[Monitor, str]]]]:
    """For each host that `refs` name, the nodes that it could be."""
    matches = []
    for ref in refs:
        prefix, colon, rest = ref.partition(":")
        named = [monitor for monitor in monitors if colon and monitor.poller.name == prefix]
        for host in expand(rest if named else ref):
            found = ((m, m.roster.directory.find(host)) for m in named or monitors)
            matches.append(
                (host, [(m, name) for m, name in found if name in m.roster.nodes and name])
            )
        if len(matches) > MOST_HOSTS:
            raise Invalid(f"that names more than the limit of {MOST_HOSTS:,} hosts")
    return matches


def _resolved(monitors: Sequence[Monitor], refs: Sequence[str]) -> list[tuple[Monitor, str]]:
    nodes: dict[tuple[Monitor, str], None] = {}
    for host, found in _matches(monitors, refs):
        if not found:
            raise NotFound(f"no node is named {host!r}; `qherd nodes` lists them")
        if found[1:]:
            choices = " or ".join(f"{monitor.poller.name}:{name}" for monitor, name in found)
            raise Invalid(f"{host} could be {choices}; say which")
        nodes[found[0]] = None
    return list(nodes)
