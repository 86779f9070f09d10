"""Asks a cluster what a poll would, and keeps the answers whether or not they can be parsed."""

import asyncio
from collections.abc import Callable, Collection
from datetime import datetime

from msgspec.structs import replace

from qherd import __version__
from qherd.control.clusters.backend import Backend
from qherd.control.clusters.scheduler_backend import SchedulerBackend
from qherd.model.command import Command, Reply
from qherd.model.errors import Invalid, QherdError, SchedulerError
from qherd.model.job import ENDED, Job
from qherd.model.observation import Scope, Site
from qherd.model.recording import LARGEST_ANSWER, LARGEST_RECORDING, Exchange, Recording, Stage
from qherd.schedulers import SCHEDULERS
from qherd.schedulers.base import Answer, Query, Scheduler
from qherd.schedulers.redaction import Privacy, Redactor
from qherd.transport.shell import Shell

_JOBS_LOOKED_UP = 2


async def record(backend: Backend, known: Collection[Job] = ()) -> Recording:
    """`known` jobs give the outcome look-up something to ask about, even if the poll fails."""
    if not isinstance(backend, SchedulerBackend):
        raise Invalid(f"qherd runs {backend.name} itself, so it has no answers to record")
    settings, account = backend.settings, await backend.shell.account()
    try:
        kind, version = await backend.identify()
    except SchedulerError:
        kind, version = None, None
    redactor = Redactor(kind.privacy if kind else Privacy(), account.user, account.home)
    recorder = _Recorder(backend.shell, redactor)
    for candidate in SCHEDULERS.values():
        if settings.scheduler in (None, candidate.name):
            await recorder.ask(f"detect {candidate.name}", candidate.identify())
    if kind:
        # An adapter of its own, so that nothing that the polls have learnt is disturbed.
        scheduler = kind(backend.name, account.user, version, settings)
        site = Site(
            scheduler=kind.name,
            user=account.user,
            home=account.home,
            clock_origin=account.clock_origin,
        )
        await _record_queries(recorder, scheduler, known, site.now)
    return Recording(
        qherd_version=__version__,
        scheduler=kind.name if kind else None,
        listing=settings.listing,
        user=redactor.redact(account.user),
        stages=recorder.stages,
    )


async def _record_queries(
    recorder: "_Recorder", scheduler: Scheduler, known: Collection[Job], now: Callable[[], datetime]
) -> None:
    ignoring = scheduler.ignored_variables
    await recorder.ask("survey", scheduler.survey(), ignoring)
    poll = scheduler.observe(Scope.EVERYTHING, now())
    seen = await recorder.ask("poll", poll, ignoring)
    own = {
        job.id: job for job in (*known, *(seen.jobs if seen else ())) if job.user == scheduler.user
    }
    jobs = sorted(own.values(), key=lambda job: job.state in ENDED)[-_JOBS_LOOKED_UP:]
    if not jobs:
        return
    first = scheduler.outcomes(jobs, now())
    await recorder.ask("outcomes", first, ignoring)
    # An adapter may turn to slower sources only once the first have failed it.
    second = scheduler.outcomes(jobs, now())
    if len(second.commands) > len(first.commands):
        await recorder.ask("outcomes again", second, ignoring)


class _Recorder:
    def __init__(self, shell: Shell, redactor: Redactor) -> None:
        self.stages: list[Stage] = []
        self._shell = shell
        self._redact = redactor.redact
        self._room = LARGEST_RECORDING

    async def ask(
        self, name: str, query: Query[Answer], ignoring: tuple[str, ...] = ()
    ) -> Answer | None:
        """One command to a round trip, so that one that hangs does not lose the earlier answers."""
        replies: list[Reply] = []
        answer = error = None
        try:
            for command in query.commands:
                replies += await self._shell.run(
                    [replace(command, required=False)], ignoring=ignoring
                )
                if command.required and replies[-1].status:
                    raise replies[-1].failure(command.argv[0])
            answer = await asyncio.to_thread(query.parse, replies)
        except QherdError as failure:
            # After the colon comes a quotation, out of the context that shows what to remove.
            error = self._redact(str(failure).partition(": ")[0])
        except Exception as crash:
            error = f"qherd crashed with {type(crash).__name__}"
        exchanges = [
            await asyncio.to_thread(self._exchange, *pair)
            for pair in zip(query.commands, replies, strict=False)
        ]
        self.stages.append(Stage(name, exchanges, error))
        return answer

    def _exchange(self, command: Command, reply: Reply) -> Exchange:
        stderr, stdout = self._within_limit(reply.stderr), self._within_limit(reply.stdout)
        return Exchange(
            argv=list(map(self._redact, command.argv)),
            status=reply.status,
            stdout=self._lines(stdout),
            stderr=self._lines(stderr),
            bytes_left_out=len(reply.stdout) + len(reply.stderr) - len(stdout) - len(stderr),
        )

    def _within_limit(self, output: bytes) -> bytes:
        kept = output[: min(self._room, LARGEST_ANSWER)]
        self._room -= len(kept)
        return kept

    def _lines(self, output: bytes) -> list[str]:
        return self._redact(output.decode(errors="replace")).splitlines(keepends=True)
