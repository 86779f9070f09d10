"""The set of clusters, kept in step with the configuration."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

import structlog

from qherd.config import NO_SCHEDULER, ClusterSettings, Settings, load_settings
from qherd.control.clusters.backend import Backend
from qherd.control.clusters.credentials import Credentials
from qherd.control.clusters.hosts_backend import HostsBackend
from qherd.control.clusters.local_backend import LocalBackend
from qherd.control.clusters.monitor import Monitor, recall
from qherd.control.clusters.poller import Poller
from qherd.control.clusters.restoring import restore
from qherd.control.clusters.scheduler_backend import SchedulerBackend
from qherd.control.journal import Journal
from qherd.home import Home
from qherd.model.change import Change
from qherd.model.cluster import LOCAL, Cluster
from qherd.model.errors import ClusterError, Invalid, NotFound, QherdError
from qherd.model.event import Event
from qherd.model.observation import Scope
from qherd.model.units import now
from qherd.transport.channel import Channel
from qherd.transport.ssh import SshChannel

log = structlog.get_logger()

_CONFIG_CHECK = 1.0
_SAVE_PAUSE = 0.1
_DISCOVERY_PATIENCE = 5.0


class Fleet:
    def __init__(self, home: Home, journal: Journal, on_poll: Callable[[], None]) -> None:
        self.home = home
        self._journal = journal
        self._on_poll = on_poll
        self._stamp = self._config_stamp()
        self.settings: Settings = load_settings(home.config_file)
        self.config_error: str | None = None
        self.credentials = Credentials(home.state, journal, lambda: self.settings)
        self.pollers: dict[str, Poller] = {}
        self.monitors: dict[str, Monitor] = {}
        self._tasks: dict[str, list[asyncio.Task[None]]] = {}
        self._discovered: str | None = None
        self._discovery: asyncio.Task[None] | None = None
        self._reloading = asyncio.Lock()

    async def start(self) -> None:
        await self.credentials.load()
        await self._apply()

    async def watch_config(self) -> None:
        while True:
            await asyncio.sleep(_CONFIG_CHECK)
            await self.reload()

    async def reload(self) -> None:
        """Does nothing, quickly, unless the file has changed."""
        if self._config_stamp() == self._stamp and not self._reloading.locked():
            return
        async with self._reloading:
            if self._config_stamp() == self._stamp:
                return
            # An editor may empty the file before it writes, which must not remove every cluster.
            while (stamp := self._config_stamp()) != self._stamp:
                self._stamp = stamp
                await asyncio.sleep(_SAVE_PAUSE)
            try:
                self.settings = load_settings(self.home.config_file)
                self.config_error = None
                await asyncio.shield(self._apply())
            except QherdError as error:
                self.config_error = str(error)
                log.error("configuration refused", error=str(error))

    async def select(self, names: Sequence[str] = ()) -> list[Poller]:
        """The named clusters, or all."""
        await self.reload()
        if self._discovery and not self._discovery.done() and set(names) != {LOCAL}:
            await asyncio.wait([self._discovery], timeout=_DISCOVERY_PATIENCE)
        return [self.poller(name) for name in dict.fromkeys(names)] or list(self.pollers.values())

    def now(self, cluster: str) -> datetime:
        return self.pollers[cluster].now() if cluster in self.pollers else now()

    def poller(self, name: str) -> Poller:
        if name not in self.pollers:
            raise NotFound(f"no cluster is named {name!r}; there is {', '.join(self.pollers)}")
        return self.pollers[name]

    def job_runners(self) -> list[str]:
        return [name for name, poller in self.pollers.items() if poller.backend.runs_jobs]

    def channel(self, name: str, settings: ClusterSettings) -> Channel:
        if not settings.ssh:
            return Channel()
        identity = partial(self.credentials.identity, settings)
        return SshChannel(name, settings, self.home.socket_directory(), identity)

    async def close(self, keep_logins: bool) -> None:
        if self._discovery:
            self._discovery.cancel()
        async with self._reloading:
            end = self._halt if keep_logins else self._stop
            await asyncio.gather(*map(end, list(self.pollers)))

    def _config_stamp(self) -> tuple[int, int, int] | None:
        try:
            status = self.home.config_file.stat()
        except OSError:
            return None
        return status.st_ino, status.st_ctime_ns, status.st_size

    async def _apply(self) -> None:
        wanted = dict(self.settings.clusters)
        if wanted.keys() == {LOCAL} and self.settings.defaults.scheduler != NO_SCHEDULER:
            self._discovery = self._discovery or asyncio.create_task(self._discover())
            if self._discovered:
                wanted[self._discovered] = self.settings.defaults
        for name in self.pollers.keys() - wanted.keys():
            await self._stop(name)
            removal = Event(at=now(), kind="cluster.removed", cluster=name, subject=name)
            await self._journal.commit(Change(events=[removal]), lambda: None)
        for name, settings in wanted.items():
            old = self.pollers.get(name)
            if old is None or old.backend.settings != settings:
                await self._start(name, settings, old)
        self.pollers = {name: self.pollers[name] for name in wanted}

    async def _start(self, name: str, settings: ClusterSettings, old: Poller | None) -> None:
        backend: Backend
        channel = self.channel(name, settings)
        if old:
            await self._halt(name)
            was = old.backend.settings
            if (was.ssh, was.ssh_config) != (settings.ssh, settings.ssh_config):
                await old.backend.channel.close()
        if name == LOCAL:
            backend = LocalBackend(settings, self.home.state / LOCAL)
        elif settings.scheduler == NO_SCHEDULER:
            backend = HostsBackend(name, settings, channel)
        else:
            backend = SchedulerBackend(name, settings, channel)
        snapshot = await restore(backend, self._journal)
        pulses = await recall(backend, self._journal, self.monitors.get(name))
        poller = Poller(backend, self._journal, snapshot, self._on_poll)
        monitor = Monitor(poller, self._journal, pulses)
        await monitor.load_inventory()
        self.pollers[name], self.monitors[name] = poller, monitor
        self._tasks[name] = [asyncio.create_task(loop) for loop in (poller.run(), monitor.run())]

    async def _halt(self, name: str) -> None:
        tasks = self._tasks.pop(name)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await self._journal.settled()
        await self.pollers[name].backend.close()

    async def _stop(self, name: str) -> None:
        await self._halt(name)
        del self.monitors[name]
        await self.pollers.pop(name).backend.channel.close()

    async def _discover(self) -> None:
        """Finds a scheduler on this machine's PATH that works, or that has worked before."""
        backend = SchedulerBackend("", self.settings.defaults, Channel())
        with contextlib.suppress(ClusterError, Invalid):
            kind, _ = await backend.identify()
            known = await asyncio.to_thread(self._journal.reader.records, kind.name, Cluster)
            if not any(cluster.ssh is None and cluster.observed_at for cluster in known):
                await backend.observe(Scope.OWN_JOBS)
            async with self._reloading:
                self._discovered = kind.name
                await asyncio.shield(self._apply())
