"""What Maui's or Moab's `showq` adds to Torque's own listing."""

import contextlib
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from qherd.model.job import QUEUED, Job, JobState
from qherd.schedulers.pbs_family import reasons, values

ACTIVE = "active"

_SECTIONS = {
    "active": ACTIVE,
    "idle": reasons.IDLE,
    "eligible": reasons.IDLE,
    "blocked": reasons.BLOCKED,
}
_HEADING = re.compile(r"(?mi)^(\w+) jobs *-{3,}")
_ROW = re.compile(
    r"(?m)^ *(\d+(?:\[\d+\])?)\S* +\S+ +(\w+) +\d+ +(-?)(\S+) +(\w{3} \w{3} +\d+ [\d:]{8}) *$"
)
_FOOTER = re.compile(r"(?mi)^Total jobs?: +\d+(?: +Active .*Blocked Jobs: \d+)? *\n")
_UNLIMITED = 99 * 86_400
_SLACK = timedelta(minutes=2)


class Entry(Struct, frozen=True):
    section: str
    """Blocked jobs may call themselves `Idle`, so only the section tells."""
    state: str
    seconds: int | None
    """Left to an active job, and negative once it overruns; else the time limit."""
    since: datetime | None
    """When an active job started, or another was queued."""


def parse(text: str, now: datetime) -> dict[str, Entry] | None:
    """By id, which has no server here. Null unless the answer is whole."""
    if not _FOOTER.search(text):
        return None
    _, *pieces = _HEADING.split(text)
    entries = {}
    hour = now.replace(minute=0, second=0, microsecond=0)
    for heading, rows in zip(pieces[::2], pieces[1::2], strict=True):
        if section := _SECTIONS.get(heading.lower()):
            for job, state, minus, duration, date in _ROW.findall(rows):
                seconds = values.seconds(duration)
                if seconds is not None:
                    seconds = None if seconds >= _UNLIMITED else -seconds if minus else seconds
                entries[job] = Entry(section, state, seconds, _moment(date, hour))
    return entries


@lru_cache(maxsize=1 << 14)
def _moment(date: str, now: datetime) -> datetime | None:
    """The latest such date that has passed, or the one before if only that has its weekday."""
    passed = []
    for year in range(now.year + 1, now.year - 9, -1):
        with contextlib.suppress(ValueError):
            moment = datetime.strptime(f"{year} {date[4:]}", "%Y %b %d %H:%M:%S").replace(
                tzinfo=UTC
            )
            if moment <= now + timedelta(days=1):
                passed.append(moment)
        if passed and f"{passed[-1]:%a}" == date[:3]:
            return passed[-1]
        if len(passed) == 2:
            break
    return passed[0] if passed else None


def join(job: Job, entry: Entry | None, earlier: Job | None, now: datetime) -> Job:
    """Torque's word on the state stands, since `showq` lags by up to a scheduling cycle.

    `earlier` is this job as last joined. It keeps steady the times that only `showq` gives.
    """
    submitted_at = job.submitted_at or (earlier.submitted_at if earlier else None)
    if entry and entry.section == ACTIVE and job.state is JobState.RUNNING:
        deadline_at = job.deadline_at
        if entry.seconds is not None:
            told = now.replace(microsecond=0) + timedelta(seconds=entry.seconds)
            steady = (deadline_at, earlier and earlier.deadline_at)
            deadline_at = next((at for at in steady if at and abs(at - told) < _SLACK), told)
        started_at = job.started_at or entry.since
        joined = replace(
            job, submitted_at=submitted_at, started_at=started_at, deadline_at=deadline_at
        )
    elif entry and entry.section != ACTIVE and job.state in QUEUED:
        blocked = entry.section == reasons.BLOCKED
        reason = f"{reasons.BLOCKED} ({entry.state})" if blocked else reasons.IDLE
        says_more = job.reason is None or (blocked and job.reason == "hold")
        joined = replace(
            job,
            submitted_at=submitted_at or entry.since,
            time_limit=job.time_limit or entry.seconds,
            reason=reason if says_more else job.reason,
        )
    else:
        joined = (
            job if submitted_at == job.submitted_at else replace(job, submitted_at=submitted_at)
        )
    return earlier if earlier and earlier == joined else joined
