"""Node sources, kept in step with the configuration."""

import asyncio
from functools import partial

from msgspec.structs import replace

from qherd.config.sources import source_settings
from qherd.control.clusters.fleet import Fleet
from qherd.control.journal import Journal
from qherd.control.sources.demand import in_queues, past_jobs
from qherd.control.sources.hosting import make_policy
from qherd.control.sources.runner import Runner
from qherd.control.views import Views
from qherd.control.work.ledger import Ledger
from qherd.model.change import Change
from qherd.model.errors import Conflict, Invalid, NotFound, QherdError
from qherd.model.source import Simulation, SimulationRequest, Source
from qherd.planning.simulation import simulate
from qherd.store.charts import delete_source_samples
from qherd.store.reader import Page

MOST_SIMULATED_JOBS = 200_000


class Sources:
    def __init__(self, fleet: Fleet, ledger: Ledger, journal: Journal, views: Views) -> None:
        self._fleet, self._journal = fleet, journal
        self._context = (fleet, ledger, journal, views)
        self.runners: dict[str, Runner] = {}
        self._stored = journal.reader.sources()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._syncing = asyncio.Lock()

    async def run(self) -> None:
        try:
            while True:
                try:
                    await self.sync()
                except QherdError:
                    await asyncio.sleep(10)
                await asyncio.sleep(1)
        finally:
            for task in self._tasks.values():
                task.cancel()

    async def sync(self) -> None:
        async with self._syncing:
            tables = self._fleet.settings.sources
            known = {source.name: source for source in self._stored}
            self._stored = []
            for name in (tables.keys() | known.keys()) - self.runners.keys():
                source = known.get(name) or Source(name=name, settings=tables[name])
                self.runners[name] = Runner(source, *self._context)
            for name, runner in list(self.runners.items()):
                if name in tables:
                    await runner.configure(tables[name])
                else:
                    runner.is_retired = True
                if name not in self._tasks:
                    self._tasks[name] = asyncio.create_task(runner.run())
                if name not in tables and not runner.source.nodes:
                    await self._journal.commit(Change(removed_sources=[name]), lambda: None)
                    self._tasks.pop(name).cancel()
                    del self.runners[name]
                    await self._journal.store(partial(delete_source_samples, source=name))

    async def current(self) -> list[Source]:
        await self._fleet.reload()
        await self.sync()
        return [self.runners[name].source for name in sorted(self.runners)]

    async def runner(self, name: str) -> Runner:
        await self.current()
        if name not in self.runners:
            raise NotFound(
                f"no source is named {name!r}; there is {', '.join(self.runners) or 'none'}"
            )
        return self.runners[name]

    async def pause(self, name: str, by: str | None) -> Source:
        """With nobody to have paused it, it resumes, and its failures are forgotten."""
        runner = await self.runner(name)
        paused = by and f"paused by {by}"
        await runner.change(
            lambda s: replace(s, paused=paused, is_paused_by_user=bool(by), failures=0)
        )
        return runner.source

    async def simulate(self, name: str, request: SimulationRequest) -> Simulation:
        runner = await self.runner(name)
        table = runner.source.settings
        own = (
            {}
            if request.policy.get("kind", table["policy"]["kind"]) != table["policy"]["kind"]
            else table["policy"]
        )
        settings = source_settings(name, table | {"policy": own | request.policy})
        if not (size := runner.node_size):
            raise Conflict(f"how large its nodes are is not known yet; set sources.{name}.node")
        if not 0 <= request.boot < settings.boot_timeout:
            raise Invalid("the boot time must be less than the source's boot_timeout")

        def replay() -> Simulation:
            page = Page(MOST_SIMULATED_JOBS + 1)
            jobs = self._journal.reader.ended_jobs(
                page, accounts=None, since=request.since, cluster=[settings.watch]
            )
            if len(jobs) > MOST_SIMULATED_JOBS:
                raise Invalid(f"that is more than {MOST_SIMULATED_JOBS:,} jobs; give a later start")
            if not (past := past_jobs(in_queues(jobs, settings.queues))):
                raise Conflict(f"the history has no job that ran on {settings.watch} in that time")
            return simulate(past, make_policy(settings.policy), settings, size, request.boot)

        return await asyncio.to_thread(replay)
