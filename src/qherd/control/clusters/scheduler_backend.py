"""A real cluster: a scheduler's adapter joined to a transport."""

import asyncio
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from qherd.config import ClusterSettings
from qherd.control.clusters.backend import Backend
from qherd.model.errors import ClusterError, SchedulerError
from qherd.model.job import Job
from qherd.model.observation import Observation, Scope, Site
from qherd.model.request import Action, Receipt, Stream, Submission, Verdict
from qherd.model.units import now, uptime
from qherd.schedulers import SCHEDULERS
from qherd.schedulers.base import Answer, Query, Scheduler
from qherd.transport.account import Account
from qherd.transport.channel import Channel
from qherd.transport.staging import KEPT_DAYS, Staging

_RELEARN_AFTER = 6 * 3600
_STEP = 5.0
_PROGRAMS = frozenset({"ssh"}).union(*(kind.programs for kind in SCHEDULERS.values()))
_CLOCK_SLACK = timedelta(minutes=10)


class _Connection(Struct, frozen=True):
    scheduler: Scheduler
    account: Account
    site: Site
    made_at: float
    made_on: datetime

    @property
    def is_current(self) -> bool:
        """If our clock has been stepped, it may be `uptime` that stood still, as in a paused VM."""
        age = uptime() - self.made_at
        return age < _RELEARN_AFTER and abs((now() - self.made_on).total_seconds() - age) < _STEP


class SchedulerBackend(Backend):
    def __init__(self, name: str, settings: ClusterSettings, channel: Channel) -> None:
        super().__init__(name, settings, channel)
        self._connection: _Connection | None = None
        self._in_doubt = False
        self._connecting = asyncio.Lock()

    async def connect(self, renew: bool = False) -> Site:
        return (await self._connected(renew)).site

    async def identify(self) -> tuple[type[Scheduler], str | None]:
        """The scheduler and its version, asking for all kinds in one round trip."""
        named = self.settings.scheduler
        queries = {
            kind: kind.identify() for kind in SCHEDULERS.values() if named in (None, kind.name)
        }
        commands = [command for query in queries.values() for command in query.commands]
        ignoring = [prefix for kind in queries for prefix in kind.ignored_variables]
        replies = await self.shell.run(commands, ignoring=ignoring, urgent=True)
        complaints = {reply.complaint[-300:] for reply in replies if reply.status not in (0, 127)}
        for kind, query in queries.items():
            own, replies = replies[: len(query.commands)], replies[len(query.commands) :]
            if (version := query.parse(own)) or named:
                return kind, version
        raise SchedulerError(
            "found no working scheduler on the PATH; set `setup`, or `scheduler` and `commands`"
            + "".join(f" ({complaint})" for complaint in sorted(complaints) if complaint)
        )

    async def observe(self, scope: Scope) -> Observation:
        try:
            connection = await self._connected()
            query = connection.scheduler.observe(scope, connection.site.now())
            return await self._ask(connection.scheduler, query, urgent=True)
        except ClusterError:
            # The site may have been upgraded, or the user may have mended their profile.
            self._in_doubt = True
            raise

    async def outcomes(self, jobs: Sequence[Job]) -> list[Job]:
        connection = await self._connected()
        query = connection.scheduler.outcomes(jobs, connection.site.now())
        return await self._ask(connection.scheduler, query, urgent=True)

    def part_id(self, parent: str, tasks: str) -> str:
        if self._connection is None:
            raise SchedulerError(f"{self.name} has not been reached yet")
        return self._connection.scheduler.part_id(parent, tasks)

    def explain(self, job: Job) -> str | None:
        return self._connection.scheduler.explain(job) if self._connection else None

    async def output_path(self, job: Job, stream: Stream) -> str | None:
        connection = await self._connected()
        path = connection.scheduler.output_path(job, stream)
        return path and connection.account.resolve(path)

    async def describe(self, submission: Submission) -> list[str]:
        connection = await self._connected()
        path = Staging(self.shell, connection.account).script_path(submission)
        command = connection.scheduler.submit_command(submission, path)
        return [self.shell.program(command.argv[0], connection.account), *command.argv[1:]]

    async def submit(self, submissions: Sequence[Submission]) -> list[Receipt]:
        connection = await self._connected()
        scheduler, staging = connection.scheduler, Staging(self.shell, connection.account)
        replies = await staging.send(
            [(s, scheduler.submit_command(s, staging.script_path(s))) for s in submissions],
            ignoring=scheduler.ignored_at_submit,
            keeping=scheduler.site_variables,
        )
        return [scheduler.read_receipt(reply) for reply in replies]

    async def settle(self, tokens: Sequence[str], since: datetime) -> list[Receipt]:
        connection = await self._connected()
        scheduler = connection.scheduler
        # An older directory may have been swept, so that winning its claim proves nothing.
        fence_holds = connection.site.now() - since < timedelta(days=KEPT_DAYS - 1)
        receipts = {}
        inquiries = await Staging(self.shell, connection.account).inquire(tokens)
        for token, inquiry in zip(tokens, inquiries, strict=True):
            if inquiry.reply:
                receipts[token] = scheduler.read_receipt(inquiry.reply)
            elif inquiry.fenced and fence_holds:
                receipts[token] = Receipt(Verdict.NOT_SENT)
            else:
                receipts[token] = Receipt(
                    Verdict.UNCLEAR, words="the submit command left no answer"
                )
        if doubtful := [
            t for t, receipt in receipts.items() if receipt.verdict != Verdict.ACCEPTED
        ]:
            found = await self._ask(scheduler, scheduler.find(doubtful, since - _CLOCK_SLACK))
            receipts |= {token: Receipt(Verdict.ACCEPTED, job) for token, job in found.items()}
        return [receipts[token] for token in tokens]

    async def act(self, action: Action, ids: Sequence[str]) -> dict[str, str]:
        scheduler = (await self._connected()).scheduler
        return await self._ask(scheduler, scheduler.act(action, ids))

    async def set_offline(self, nodes: Sequence[str], reason: str | None) -> None:
        scheduler = (await self._connected()).scheduler
        await self._ask(scheduler, Query([scheduler.set_offline(nodes, reason)], lambda _: None))

    async def sweep(self, unsettled: Collection[str]) -> None:
        await Staging(self.shell, (await self._connected()).account).sweep(unsettled)

    @property
    def can_wait_for_success(self) -> bool:
        return bool(self._connection and self._connection.scheduler.can_wait_for_success)

    def as_submitted(self, job: Job, submission: Submission) -> Job:
        return self._connection.scheduler.as_submitted(job, submission) if self._connection else job

    def warnings(self) -> list[str]:
        unused = sorted(name for name in self.settings.commands if name not in _PROGRAMS)
        return [f"`commands` names {name}, which qherd never runs" for name in unused]

    async def _connected(self, renew: bool = False) -> _Connection:
        """Only a poll renews what is known, so that other calls never wait behind that."""
        known = self._connection
        if known and not renew:
            return known
        async with self._connecting:
            known = self._connection
            if known and not self._in_doubt and known.is_current:
                return known
            self.shell.forget_account()
            account = await self.shell.account()
            kind, version = await self.identify()
            scheduler = kind(self.name, account.user, version, self.settings)
            await self._ask(scheduler, scheduler.survey(), urgent=True)
            site = Site(
                scheduler=kind.name,
                version=version,
                user=account.user,
                home=account.home,
                clock_origin=account.clock_origin,
                accounting_lag=scheduler.accounting_lag,
            )
            self._connection = _Connection(scheduler, account, site, uptime(), now())
            self._in_doubt = False
            return self._connection

    async def _ask(
        self, scheduler: Scheduler, query: Query[Answer], urgent: bool = False
    ) -> Answer:
        ignoring = scheduler.ignored_variables
        replies = await self.shell.run(
            query.commands, ignoring=ignoring, urgent=urgent, digest=query.digest
        )
        return await asyncio.to_thread(query.parse, replies)
