"""How a whole listing changes what is known of a cluster's jobs."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import filterfalse

from msgspec.structs import replace

from qherd.cache.arrays import ENDED_TASKS_SHOWN, folded, moves
from qherd.cache.evidence import Evidence, concluded
from qherd.cache.identity import PartId, is_expected, is_same_job, transitions
from qherd.cache.snapshot import Absence, Snapshot
from qherd.model.job import ENDED, QUEUED, Job, JobState

LINGER = timedelta(minutes=5)
ACCOUNTING_OUTAGE = timedelta(hours=6)
# Some schedulers record a deleted job as one that a signal happened to kill, or not at all.
_LIKE_KILLED = (JobState.FAILED, JobState.GONE)
_AWAITED = "no longer in the queue; its outcome is not known yet"
_GONE = "left the queue with no record of how it ended"


class JobDiff:
    """Made from a listing, it names the jobs that `departed`; `conclude` then takes the evidence.

    `expected` are jobs that qherd had submitted before the listing began, and `cancelled` are
    those that it has cancelled. `at` is by the cluster's clock.
    """

    def __init__(
        self,
        old: Snapshot,
        listed: Sequence[Job],
        *,
        user: str,
        everyone: bool,
        expected: Sequence[Job],
        cancelled: Sequence[Job],
        part_id: PartId,
        at: datetime,
    ) -> None:
        self._old, self._user, self._part_id, self._at = old, user, part_id, at
        if not everyone:
            listed = [job for job in listed if job.user == user]
        self._own_doing = Evidence(cancelled, part_id)
        self._listed = {job.id: job for job in listed}
        unlisted = {job_id: absence.job for job_id, absence in old.awaited.items()}
        unlisted |= {job.id: job for job in expected if self._is_unseen(job)}
        known = old.jobs | unlisted if unlisted else old.jobs
        if outlived := self._outlived(expected) - unlisted.keys():
            known = {job_id: job for job_id, job in known.items() if job_id not in outlived}

        self.jobs = known.copy()
        self.awaited: dict[str, Absence] = {}
        self.unlisted_since: dict[str, datetime] = {}
        self.events: list[tuple[str, Job]] = []
        self.saved: list[Job] = []
        self.removed: list[str] = list(outlived)
        self.ended: list[Job] = []
        self._departed: list[tuple[Job, datetime]] = []

        changed = self._take_in(known)
        is_any_missing = len(self.jobs) > len(self._listed)
        missing = filterfalse(self._listed.__contains__, known) if is_any_missing else ()
        vanished = [known[job_id] for job_id in missing]
        if not everyone:
            self._carry_over_others()
            vanished = [job for job in vanished if job.user == user]
        arrays: defaultdict[str, list[Job]] = defaultdict(list)
        for job in changed:
            before = known.get(job.id)
            if before is None and job.parent and job.array_tasks:
                arrays[job.parent].append(job)
            else:
                self._follow(before, job)
        self.saved += changed
        self._retire(self._follow_tasks(arrays, vanished))
        self._fold_ended_tasks()

    @property
    def departed(self) -> list[Job]:
        return [job for job, _ in self._departed]

    def conclude(self, records: Sequence[Job] | None, lag: float) -> None:
        """`records` is null if the accounting could not be asked."""
        accounting = Evidence(records or (), self._part_id)
        patience = ACCOUNTING_OUTAGE if records is None else timedelta(seconds=lag)
        for job, since in self._departed:
            is_replaced = job.id in self._listed
            # One absence is never enough, unless the id has passed to another job.
            is_overdue = is_replaced or (since < self._at and self._at - since >= patience)
            if not is_replaced:
                self._drop(job.id)
            for part, record in accounting.match(job):
                for piece, cancellation in self._own_doing.match(part):
                    outcome = _outcome(piece, record, bool(cancellation), is_overdue)
                    if outcome is None:
                        self._await(piece, since)
                    else:
                        self._end(piece, outcome)

    def _take_in(self, known: dict[str, Job]) -> list[Job]:
        """Returns those that changed. An equal record replaces the known one, which is freed."""
        changed = []
        for job in [job for job_id, job in self._listed.items() if known.get(job_id) is not job]:
            was = known.get(job.id)
            self.jobs[job.id] = job = self._explained(job, was) if was != job else job
            if was != job:
                changed.append(job)
        return changed

    def _explained(self, job: Job, known: Job | None) -> Job:
        if job.state not in _LIKE_KILLED:
            return job
        is_known_cancelled = known and known.state is JobState.CANCELLED and is_same_job(known, job)
        was_cancelled = is_known_cancelled or all(end for _, end in self._own_doing.match(job))
        return _as_cancelled(job) if was_cancelled else job

    def _is_unseen(self, expected: Job) -> bool:
        """An earlier poll may have listed it already, or an older job with its id."""
        parts = self._old.parts(expected.parent or expected.id)
        return all(_ended_before(part, expected) for part in parts)

    def _outlived(self, expected: Sequence[Job]) -> set[str]:
        """The rows still shown of older jobs whose ids these have been given."""
        return {
            part.id
            for job in expected
            for part in self._old.parts(job.parent or job.id)
            if part.id not in self._listed and _ended_before(part, job)
        }

    def _carry_over_others(self) -> None:
        for job_id, absence in self._old.awaited.items():
            if absence.job.user != self._user and job_id not in self._listed:
                self.awaited[job_id] = absence
                self.jobs[job_id] = self._old.jobs[job_id]
        self.unlisted_since = {
            job_id: since
            for job_id, since in self._old.unlisted_since.items()
            if job_id in self.jobs and self.jobs[job_id].user != self._user
        }

    def _follow(self, before: Job | None, job: Job) -> None:
        is_announced = before and is_expected(before) and before.user == job.user
        if before and not (is_announced or is_same_job(before, job)):
            if before.state not in ENDED:
                self._depart(before, before.id)
            before = None
        if job.state in ENDED:
            self.ended.append(job)
        cluster = self._old.cluster
        # The first sight of a queue is where events start from, not thousands of submissions.
        looked_before = cluster.observed_at if job.user == self._user else cluster.all_observed_at
        if before or looked_before:
            self.events += [(kind, job) for kind in transitions(before, job)]

    def _follow_tasks(self, arrays: dict[str, list[Job]], vanished: list[Job]) -> list[Job]:
        """Tasks move between rows as they start or are requeued. Returns the untouched rows."""
        untouched = []
        sources: defaultdict[str, list[Job]] = defaultdict(list)
        # While an array goes on, its id cannot have passed to another, so what has ended stays so.
        active = {row.parent for row in vanished if row.state not in ENDED} if arrays else ()
        for row in vanished:
            is_past = row.id in self._old.unlisted_since and row.state is not JobState.GONE
            if row.parent in arrays and row.array_tasks and not (is_past and row.parent in active):
                sources[row.parent].append(row)
            elif row.id in arrays and not row.parent and row.state in ENDED:
                # Its id has passed to an array, which it would hide.
                self._drop(row.id)
            else:
                untouched.append(row)
        for parent, rows in arrays.items():
            if parent not in sources:
                for row in rows:
                    self._follow(None, row)
                continue
            touched = set()
            for before, after, source_id in moves(sources[parent], rows, self._part_id):
                if after:
                    self._follow(before, after)
                    touched.add(source_id)
                elif before and source_id in touched and before.state not in ENDED:
                    self._depart(before, source_id or "")
            for row in sources[parent]:
                if row.id in touched:
                    self._drop(row.id)
                else:
                    untouched.append(row)
        return untouched

    def _fold_ended_tasks(self) -> None:
        """So that a poll costs no more at the end of a large array than at its start."""
        singles: defaultdict[str, list[Job]] = defaultdict(list)
        for job in map(self.jobs.__getitem__, self.unlisted_since):
            if (
                job.parent
                and job.state is not JobState.GONE
                and (job.array_tasks or "").isdecimal()
            ):
                singles[job.parent].append(job)
        for rows in singles.values():
            if len(rows) < 2 * ENDED_TASKS_SHOWN:
                continue
            rows.sort(key=lambda row: self.unlisted_since[row.id])
            for whole, parts in folded(rows[:-ENDED_TASKS_SHOWN], self._part_id):
                self.jobs[whole.id] = whole
                self.saved.append(whole)
                self.unlisted_since[whole.id] = self.unlisted_since[parts[-1].id]
                for part in parts:
                    del self.unlisted_since[part.id]
                    self._drop(part.id)

    def _retire(self, vanished: list[Job]) -> None:
        expired = []
        is_any_expected = any(map(is_expected, vanished))
        parents = {job.parent for job in self._listed.values()} if is_any_expected else set()
        for job in vanished:
            if job.state in ENDED:
                since = min(self._old.unlisted_since.get(job.id, self._at), self._at)
                self.unlisted_since[job.id] = since
                if self._at - since >= LINGER or job.user != self._user:
                    expired.append(job)
            elif is_expected(job) and job.id in parents:
                self._drop(job.id)
            else:
                self._depart(job, job.id)
        if not expired:
            return
        # One's own array is dropped whole or not at all, so that it can always be summed up.
        kept: set[str | None] = set()
        if any(job.parent and job.user == self._user for job in expired):
            expired_ids = {job.id for job in expired}
            kept = {job.parent for job in self.jobs.values() if job.id not in expired_ids}
        for job in expired:
            if not (job.parent and job.parent in kept and job.user == self._user):
                del self.unlisted_since[job.id]
                self._drop(job.id)

    def _depart(self, job: Job, known_as: str) -> None:
        absence = self._old.awaited.get(known_as)
        self._departed.append((job, min(absence.since, self._at) if absence else self._at))

    def _drop(self, job_id: str) -> None:
        if self.jobs.pop(job_id, None):
            self.removed.append(job_id)

    def _await(self, job: Job, since: datetime) -> None:
        self.awaited[job.id] = Absence(job, since)
        self.jobs[job.id] = replace(job, state=JobState.UNKNOWN, reason=_AWAITED, deadline_at=None)
        self.saved.append(job)

    def _end(self, before: Job, job: Job) -> None:
        self.events += [(kind, job) for kind in transitions(before, job)]
        self.ended.append(job)
        if job.id not in self._listed:
            self.jobs[job.id] = job
            self.saved.append(job)


def _ended_before(job: Job, expected: Job) -> bool:
    sent_at = expected.submitted_at
    return bool(job.ended_at and sent_at and job.ended_at < sent_at - timedelta(seconds=2))


def _as_cancelled(job: Job) -> Job:
    """A job that failed by itself just before it was cancelled keeps its own outcome."""
    has_own_exit = job.state is JobState.FAILED and 0 < (job.exit_code or 0) < 128
    return job if has_own_exit else replace(job, state=JobState.CANCELLED, reason=None)


def _outcome(job: Job, record: Job | None, was_cancelled: bool, is_overdue: bool) -> Job | None:
    if record:
        ended = concluded(job, record)
        return _as_cancelled(ended) if was_cancelled and ended.state in _LIKE_KILLED else ended
    cleared = replace(job, expected_start_at=None, deadline_at=None)
    if was_cancelled and (is_overdue or job.state in QUEUED):
        return _as_cancelled(cleared)
    return replace(cleared, state=JobState.GONE, reason=_GONE) if is_overdue else None
