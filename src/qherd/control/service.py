"""The running whole, as the API sees it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

import structlog
from sqlalchemy import Engine

from qherd.control.alerts import Alerts
from qherd.control.audit import Audit
from qherd.control.clusters.fleet import Fleet
from qherd.control.clusters.poller import Poller
from qherd.control.journal import Journal
from qherd.control.machines import Machines
from qherd.control.sources import Sources
from qherd.control.tokens import Tokens
from qherd.control.views import Views
from qherd.control.work.actions import Actions
from qherd.control.work.dispatcher import Dispatcher
from qherd.control.work.intake import Intake
from qherd.control.work.ledger import Ledger
from qherd.control.work.logs import Logs
from qherd.control.work.references import References
from qherd.control.work.rights import Rights
from qherd.control.work.uploads import Uploads
from qherd.home import Home
from qherd.model.cluster import ClusterStatus
from qherd.model.errors import QherdError
from qherd.model.work import Detail

log = structlog.get_logger()

_FIRST_TIDYING = 5.0
_TIDYING_INTERVAL = 3600.0


class Service:
    def __init__(self, home: Home, engine: Engine, stopping: asyncio.Event) -> None:
        self.home = home
        self.journal = journal = Journal(engine)
        self.ledger = ledger = Ledger(journal)
        self.fleet = fleet = Fleet(home, journal, on_poll=self._after_poll)
        self.uploads = Uploads(home.state / "uploads")
        self.references = references = References(fleet, ledger, journal)
        self.views = Views(fleet, ledger, journal)
        self.machines = Machines(fleet, self.views)
        self.tokens = Tokens(fleet, journal)
        self.audit = Audit(journal)
        self.rights = Rights(fleet, ledger, journal, references)
        self.sources = Sources(fleet, ledger, journal, self.views)
        self.intake = Intake(fleet, ledger, references, self.uploads, self.rights)
        self.dispatcher = Dispatcher(fleet, ledger, journal, references, self.uploads)
        self.actions = Actions(fleet, ledger, references, self.dispatcher.tracker)
        self.logs = Logs(fleet, references)
        self.alerts = Alerts(fleet, ledger, journal)
        self.stopping = stopping
        self._keep_logins = False

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self.audit.start()
        await self.alerts.start()
        await self.fleet.start()
        loops = (
            self.fleet.watch_config(),
            self.dispatcher.run(),
            self.sources.run(),
            self.alerts.run(),
            self._tidy(),
            self._prune(),
        )
        tasks = [asyncio.create_task(loop) for loop in loops]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self.fleet.close(self._keep_logins)
            await self.journal.close()

    def stop(self, keep_logins: bool = False) -> None:
        """Logins are kept for a server that is about to take over."""
        self._keep_logins = keep_logins
        self.stopping.set()
        self.journal.wake_readers()

    def has_duties(self) -> bool:
        channels = (poller.backend.channel for poller in self.fleet.pollers.values())
        probes = (monitor.settings.probe for monitor in self.fleet.monitors.values())
        if any(probe != "off" for probe in probes):
            return True
        has_work = self.ledger.orders or self.sources.runners or self.alerts.has_duties
        return bool(has_work) or any(c.holds_interactive_login() for c in channels)

    async def await_change(self, refs: Sequence[str], patience: float) -> list[Detail]:
        """Returns at once if any is final, and else when one moves on."""

        def progress(details: list[Detail]) -> list[object]:
            return [(d.state, d.job and d.job.states, d.work) for d in details]

        first = details = await self.references.details(refs)
        deadline = asyncio.get_running_loop().time() + patience
        while not (self.stopping.is_set() or any(detail.is_final for detail in details)):
            try:
                async with asyncio.timeout_at(deadline):
                    await self.journal.changed()
            except TimeoutError:
                break
            details = await self.references.details(refs, search=False)
            if progress(details) != progress(first):
                break
        return details

    def _after_poll(self) -> None:
        self.views.forget_old_answers()
        self.ledger.changed.set()

    async def _tidy(self) -> None:
        await asyncio.sleep(_FIRST_TIDYING)
        while True:
            chores = [self._tidy_here(), *map(self._tidy_cluster, self.fleet.pollers.values())]
            for outcome in await asyncio.gather(*chores, return_exceptions=True):
                if isinstance(outcome, Exception):
                    log.warning("cannot tidy up", error=str(outcome))
            await asyncio.sleep(_TIDYING_INTERVAL)

    async def _tidy_here(self) -> None:
        self.uploads.sweep({order.request.inputs for order in self.ledger.orders.values()})

    async def _prune(self) -> None:
        await asyncio.sleep(_FIRST_TIDYING)
        while True:
            retention = self.fleet.settings.retention
            try:
                await self.journal.prune(retention)
                await self.audit.prune(retention.audit)
            except QherdError as error:
                log.warning("cannot prune the store", error=str(error))
            shortest = min(retention.events, retention.history, retention.audit)
            await asyncio.sleep(min(max(shortest / 10, 1), _TIDYING_INTERVAL))

    async def _tidy_cluster(self, poller: Poller) -> None:
        await poller.first_look(poller.backend.settings.timeout)
        has_had_work = await self.views.work(clusters=[poller.name], limit=1)
        if has_had_work and poller.cluster.status is ClusterStatus.OK:
            orders = self.ledger.orders.values()
            await poller.backend.sweep([o.token for o in orders if o.token and not o.work.job])
            await self.dispatcher.supervisor.sweep(poller)
