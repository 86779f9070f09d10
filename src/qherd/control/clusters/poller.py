"""Keeps one cluster's snapshot current, independently of every other cluster."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Callable, Container, Iterable
from datetime import datetime

import structlog
from msgspec.structs import replace

from qherd.cache.job_diff import JobDiff
from qherd.cache.snapshot import Snapshot
from qherd.cache.update import apply_poll, status_events
from qherd.control.clusters.backend import Backend
from qherd.control.journal import Journal
from qherd.model.change import Change
from qherd.model.cluster import Cluster, ClusterStatus
from qherd.model.errors import ClusterError, NeedsLogin, QherdError, SchedulerError, Unreachable
from qherd.model.job import ENDED, Job, JobState
from qherd.model.observation import Scope, Site
from qherd.model.units import now
from qherd.planning.cadence import Cadence
from qherd.transport.waiting import at_most

log = structlog.get_logger()

_FIRST_POLL_PATIENCE = 10.0
_RESTORED_PATIENCE = 1.5


class Poller:
    def __init__(
        self, backend: Backend, journal: Journal, snapshot: Snapshot, on_poll: Callable[[], None]
    ) -> None:
        self.backend = backend
        self.snapshot = snapshot
        self.site: Site | None = None
        self.resources_seen_at: datetime | None = None
        """By the cluster's clock."""
        self.attempts = 0
        self.is_failing = False
        """Set as soon as a poll fails, whereas its status waits until that is stored."""
        self.heard_nodes: Container[str] = ()
        """Their status also depends on heartbeats, so the monitor announces it."""
        self.node_warnings: list[str] = []
        self._journal = journal
        self._on_poll = on_poll
        self._cadence = Cadence(backend.settings, backend.is_embedded)
        self._expected: dict[str, Job] = {}
        self._cancelled: list[Job] = []
        self._accounting_error: str | None = None
        self._waiters: list[tuple[Scope, asyncio.Future[None]]] = []
        self._wake = asyncio.Event()
        self._tried = asyncio.Event()
        self._has_stopped = False
        patience = _RESTORED_PATIENCE if snapshot.cluster.observed_at else _FIRST_POLL_PATIENCE
        self._patient_until = time.monotonic() + patience

    @property
    def name(self) -> str:
        return self.backend.name

    @property
    def cluster(self) -> Cluster:
        """As it stands now: data also goes stale when a poll hangs or the machine sleeps."""
        cluster, interval = self.snapshot.cluster, float(self._cadence.interval)
        cluster = replace(
            cluster,
            interval=interval,
            logins=self.backend.channel.logins,
            warnings=self._warnings(),
        )
        if cluster.status is ClusterStatus.OK and cluster.observed_at:
            allowed = 2 * max(interval, cluster.poll_seconds or 0) + 10
            if abs(now() - cluster.observed_at).total_seconds() > allowed:
                return replace(
                    cluster, status=ClusterStatus.STALE, error="the next poll is overdue"
                )
        return cluster

    def now(self) -> datetime:
        """By the cluster's clock, once that is known. Whatever is compared with its times uses it."""
        return self.site.now() if self.site else now()

    async def first_look(self, patience: float | None = None) -> None:
        """Waits a little for the first poll, so that a server that has just started is useful."""
        if not self._tried.is_set():
            await at_most(patience or self._patient_until - time.monotonic(), self._tried.wait())

    async def refresh(self, scope: Scope, *, spaced: bool = True) -> None:
        """Returns when a poll that begins after this call has succeeded or failed."""
        if self.backend.settings.scope == "mine":
            scope = min(scope, Scope.ROUTINE)
        if self._has_stopped:
            return
        done = asyncio.get_running_loop().create_future()
        self._waiters.append((scope, done))
        self._cadence.request(scope, time.monotonic(), spaced=spaced)
        self._wake.set()
        await done

    def note_reader(self) -> None:
        self._cadence.note_reader(time.monotonic())
        self._wake.set()

    def note_action(self) -> None:
        if self.backend.is_embedded:
            self._cadence.request(Scope.EVERYTHING, time.monotonic(), spaced=False)
        else:
            self._cadence.note_action(time.monotonic())
        self._wake.set()

    def expect(self, jobs: Iterable[Job]) -> None:
        """From the next poll on, these jobs' absence counts as their having left the queue."""
        self._expected |= {job.parent or job.id: job for job in jobs}
        self.note_action()

    def expects(self, job_id: str) -> bool:
        return job_id in self._expected

    def note_cancelled(self, jobs: Iterable[Job]) -> None:
        self._cancelled += [replace(job, state=JobState.CANCELLED) for job in jobs]

    def retract_cancelled(self, jobs: Iterable[Job]) -> None:
        ids = {job.id for job in jobs}
        self._cancelled = [job for job in self._cancelled if job.id not in ids]

    async def run(self) -> None:
        self.backend.on_change(self.note_action)
        try:
            while True:
                self._wake.clear()
                due, scope = self._cadence.next_poll(time.monotonic())
                if (pause := due - time.monotonic()) > 0:
                    await at_most(pause + 0.001, self._wake.wait())
                else:
                    await self._attempt(scope)
        finally:
            self._has_stopped = True
            self._tried.set()
            _release(self._waiters)

    async def _attempt(self, scope: Scope) -> None:
        served = [waiter for waiter in self._waiters if waiter[0] <= scope]
        self._waiters = [waiter for waiter in self._waiters if waiter[0] > scope]
        self._cadence.begin(scope, time.monotonic())
        try:
            await self._poll(scope)
        except QherdError as error:
            await self._fail(error)
        except Exception as error:
            log.exception("poll failed unexpectedly", cluster=self.name)
            await self._fail(SchedulerError(f"cannot make sense of the answer: {error!r}"))
        finally:
            _release(served)
        self.attempts += 1
        self._tried.set()
        self._on_poll()

    async def _poll(self, scope: Scope) -> None:
        backend, old = self.backend, self.snapshot
        expected = list(self._expected.values())
        self.site = site = await backend.connect(renew=True)
        began_at, began_there, began = now(), site.now(), time.monotonic()
        observation = await backend.observe(scope)
        everyone = scope is Scope.EVERYTHING
        cluster = replace(
            old.cluster,
            scheduler=site.scheduler,
            version=site.version,
            user=site.user,
            status=ClusterStatus.OK,
            error=None,
            observed_at=began_at,
            all_observed_at=began_at if everyone else old.cluster.all_observed_at,
            polls=old.cluster.polls + 1,
        )

        cancelled = list(self._cancelled)

        def compare() -> JobDiff | tuple[Snapshot, Change]:
            """Finishes too if there is nothing to ask the accounting, which spares a thread's turn."""
            diff = JobDiff(
                old,
                observation.jobs,
                user=site.user,
                everyone=everyone,
                expected=expected,
                cancelled=cancelled,
                part_id=backend.part_id,
                at=began_there,
            )
            return diff if diff.departed else conclude(diff, [])

        def conclude(diff: JobDiff, records: list[Job] | None) -> tuple[Snapshot, Change]:
            diff.conclude(records, site.accounting_lag)
            return apply_poll(old, cluster, observation, diff, now(), self.heard_nodes)

        result = await asyncio.to_thread(compare)
        if isinstance(result, JobDiff):
            result = await asyncio.to_thread(conclude, result, await self._look_up(result.departed))
        new, change = result

        def publish() -> None:
            took = time.monotonic() - began
            self.snapshot = dataclasses.replace(new, cluster=replace(cluster, poll_seconds=took))
            self._cadence.succeeded(scope, took)
            self.is_failing = False
            if scope > Scope.OWN_JOBS:
                self.resources_seen_at = began_there
            for job in expected:
                self._expected.pop(job.parent or job.id, None)
            if self._cancelled:
                live = {job.parent or job.id for job in new.jobs.values() if job.state not in ENDED}
                live.update(self._expected)
                self._cancelled = [job for job in self._cancelled if (job.parent or job.id) in live]

        await self._journal.commit(change, publish)
        if old.cluster.status is not ClusterStatus.OK:
            log.info(
                "cluster is ok", cluster=self.name, scheduler=site.scheduler, jobs=len(new.jobs)
            )
        if any(a.since == began_there and a.job.user == site.user for a in new.awaited.values()):
            self.note_action()

    async def _look_up(self, departed: list[Job]) -> list[Job] | None:
        try:
            records = await self.backend.outcomes(departed)
        except SchedulerError as error:
            self._accounting_error = f"the outcome of ended jobs cannot be looked up: {error}"
            return None
        self._accounting_error = None
        return records

    async def _fail(self, error: QherdError) -> None:
        self.is_failing, status = True, ClusterStatus.STALE
        if isinstance(error, NeedsLogin):
            status = ClusterStatus.NEEDS_LOGIN
        elif isinstance(error, Unreachable):
            status = ClusterStatus.UNREACHABLE
        self._cadence.failed(time.monotonic(), network=status is ClusterStatus.UNREACHABLE)
        before = self.snapshot.cluster
        cluster = replace(before, status=status, error=str(error))

        def publish() -> None:
            self.snapshot = dataclasses.replace(self.snapshot, cluster=cluster)

        events = list(status_events(before, cluster, now()))
        if events:
            log.warning("poll failed", cluster=self.name, status=status.value, error=str(error))
        if events and isinstance(error, ClusterError):
            with contextlib.suppress(QherdError):
                await self._journal.commit(Change(cluster=cluster, events=events), publish)
        publish()

    def _warnings(self) -> tuple[str, ...]:
        snapshot, warnings = self.snapshot, self.backend.warnings()
        if snapshot.watched and snapshot.cluster.observed_at:
            missing = sorted(snapshot.watched - snapshot.queues.keys())
            warnings += [f"the watched queue {name} does not exist" for name in missing]
        if self._accounting_error and snapshot.awaited:
            warnings.append(self._accounting_error)
        return (*warnings, *self.node_warnings)


def _release(waiters: list[tuple[Scope, asyncio.Future[None]]]) -> None:
    for _, done in waiters:
        if not done.done():
            done.set_result(None)
