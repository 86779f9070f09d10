"""The embedded cluster: this machine's engine behind the same interface as a real scheduler."""

import asyncio
import getpass
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from qherd.config import ClusterSettings
from qherd.control.clusters.backend import Backend
from qherd.local.engine import Engine
from qherd.local.listing import EXPLANATIONS, part_id
from qherd.local.runner import NO_ROOM
from qherd.model.cluster import LOCAL
from qherd.model.errors import Invalid, Unreachable
from qherd.model.job import Job
from qherd.model.observation import Observation, Scope, Site
from qherd.model.request import Action, Receipt, Stream, Submission, Verdict, overlaid
from qherd.schedulers import check_directives, script_options
from qherd.transport.channel import Channel

_IDS_A_HOME = 10**9


class _Engine(Engine):
    def skip_ids(self, through: int) -> None:
        self._last_id = max(self._last_id, through)


class LocalBackend(Backend):
    is_embedded = True

    def __init__(self, settings: ClusterSettings, directory: Path) -> None:
        super().__init__(LOCAL, settings, Channel())
        self._site = Site(scheduler=LOCAL, user=getpass.getuser(), home=str(Path.home()))
        self.staging = str(directory / "staging")
        self._engine = _Engine(directory, settings, self._site.user)

    def take_place(self, number: int) -> None:
        """Each home of a store has its own range of ids, so that no id names two jobs."""
        self._engine.skip_ids(number * _IDS_A_HOME)

    def on_change(self, notify: Callable[[], None]) -> None:
        self._engine.start(notify)

    async def connect(self, renew: bool = False) -> Site:
        return self._site

    async def observe(self, scope: Scope) -> Observation:
        return self._engine.observe()

    async def outcomes(self, jobs: Sequence[Job]) -> list[Job]:
        return await asyncio.to_thread(self._engine.outcomes, jobs)

    def part_id(self, parent: str, tasks: str) -> str:
        return part_id(parent, tasks)

    def explain(self, job: Job) -> str | None:
        return EXPLANATIONS.get(job.reason or "", "").format(dependency=job.dependency) or None

    def as_submitted(self, job: Job, submission: Submission) -> Job:
        """No id is used twice here, so a time could only mislead, after a step of the clock."""
        return replace(job, submitted_at=None)

    async def output_path(self, job: Job, stream: Stream) -> str | None:
        return job.stdout

    async def describe(self, submission: Submission) -> list[str]:
        check_directives(submission.script.decode(errors="replace"))
        return self._engine.describe(_with_directives(submission)[0])

    async def submit(self, submissions: Sequence[Submission]) -> list[Receipt]:
        if not self._engine.is_running:
            raise Unreachable("the engine is being restarted with new settings")
        receipts: list[Receipt] = []
        try:
            for submission in submissions:
                job = self._engine.enqueue(*_with_directives(submission))
                receipts.append(Receipt(Verdict.ACCEPTED, job))
        except (Invalid, OSError) as error:
            is_full = isinstance(error, OSError) and error.errno in NO_ROOM
            receipts.append(Receipt(Verdict.FULL if is_full else Verdict.REFUSED, words=str(error)))
        self._engine.schedule()
        return receipts

    async def settle(self, tokens: Sequence[str], since: datetime) -> list[Receipt]:
        found = await asyncio.to_thread(self._engine.find, tokens)
        return [
            Receipt(Verdict.ACCEPTED, found[token]) if token in found else Receipt(Verdict.NOT_SENT)
            for token in tokens
        ]

    async def act(self, action: Action, ids: Sequence[str]) -> dict[str, str]:
        return self._engine.act(action, ids)

    async def set_offline(self, nodes: Sequence[str], reason: str | None) -> None:
        self._engine.set_offline(reason)

    async def sweep(self, unsettled: Collection[str]) -> None:
        await asyncio.to_thread(self._engine.sweep)

    async def close(self) -> None:
        self._engine.close()


def _with_directives(submission: Submission) -> tuple[Submission, str | None]:
    """A batch script keeps its size, time and array here, but not its queue or account."""
    own, task_variable = script_options(submission.script.decode(errors="replace"))
    options = overlaid(replace(own, queue=None, account=None), submission.options)
    return replace(submission, options=options), task_variable
