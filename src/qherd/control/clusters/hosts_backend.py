"""A plain list of hosts. It has nodes to watch, but no scheduler and so no jobs."""

import getpass
from collections.abc import Collection, Sequence
from datetime import datetime
from pathlib import Path

from qherd.config import NO_SCHEDULER
from qherd.control.clusters.backend import Backend
from qherd.model.errors import Invalid
from qherd.model.job import Job
from qherd.model.observation import Observation, Scope, Site
from qherd.model.request import Action, Receipt, Stream, Submission
from qherd.transport.script import Step


class HostsBackend(Backend):
    runs_jobs = False

    async def connect(self, renew: bool = False) -> Site:
        if not self.channel.remote:
            return Site(scheduler=NO_SCHEDULER, user=getpass.getuser(), home=str(Path.home()))
        account = await self.shell.account()
        return Site(scheduler=NO_SCHEDULER, user=account.user, home=account.home)

    async def observe(self, scope: Scope) -> Observation:
        if self.channel.remote:
            # The cluster's status is that of the login node from which its hosts are reached.
            await self.shell.sessions.run("", [Step("true")], urgent=True)
        return Observation(jobs=[], queues=[], nodes=[])

    async def outcomes(self, jobs: Sequence[Job]) -> list[Job]:
        return []

    def part_id(self, parent: str, tasks: str) -> str:
        raise self._has_no_scheduler()

    def explain(self, job: Job) -> str | None:
        return None

    async def output_path(self, job: Job, stream: Stream) -> str | None:
        return None

    async def describe(self, submission: Submission) -> list[str]:
        raise self._has_no_scheduler()

    async def submit(self, submissions: Sequence[Submission]) -> list[Receipt]:
        raise self._has_no_scheduler()

    async def settle(self, tokens: Sequence[str], since: datetime) -> list[Receipt]:
        raise self._has_no_scheduler()

    async def act(self, action: Action, ids: Sequence[str]) -> dict[str, str]:
        raise self._has_no_scheduler()

    async def set_offline(self, nodes: Sequence[str], reason: str | None) -> None:
        raise self._has_no_scheduler()

    async def sweep(self, unsettled: Collection[str]) -> None:
        return

    def _has_no_scheduler(self) -> Invalid:
        return Invalid(f"{self.name} is a list of hosts, with no scheduler to run jobs")
