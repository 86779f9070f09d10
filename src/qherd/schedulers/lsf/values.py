"""LSF's spellings of answers, dates and sizes."""

import re
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

import msgspec
from msgspec import Raw, Struct

from qherd.model.command import Command, Reply
from qherd.schedulers.parsing import MONTHS, PLAIN_ENVIRONMENT, unexpected

_QUERY_ENVIRONMENT = PLAIN_ENVIRONMENT | {
    "LSB_DISPLAY_YEAR": "Y",
    "LSB_SHORT_HOSTLIST": "1",
    # Otherwise a command waits for ever for a server that is down.
    "LSB_NTRIES": "2",
}
_NO_JOBS = re.compile(r"No (\w+ )*jobs? found( in .*)?|Job <[^>]*> is not found")
_NOT_FOUND = re.compile(rb'"JOBS": ?0,|"ERROR": ?"Job <')
_DATE = re.compile(
    rf"((?:{'|'.join(MONTHS)}) +\d\d?) (\d\d:\d\d)(?::([0-5]\d))?(?: (2\d\d\d))?", re.ASCII
)
_SECONDS = {f"{count:02}": timedelta(seconds=count) for count in range(60)}
_LIMIT = re.compile(r"(?:(\d{1,9}):)?(\d{1,9}(?:\.\d+)?)(?::(\d\d))?", re.ASCII)
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) ?([KMGTP])", re.ASCII | re.IGNORECASE)
_LEAP_YEAR_GAP = 8


class _Answer(Struct, rename="upper"):
    command: str
    records: list[Raw]
    jobs: int | None = None


def query(*argv: str, required: bool = False) -> Command:
    return Command(argv, _QUERY_ENVIRONMENT, required=required)


def says_no_jobs(reply: Reply) -> bool:
    """By its last line, since a busy server first asks for patience."""
    last_line = (reply.complaint or reply.stdout[-200:].decode(errors="replace")).strip()
    return bool(_NO_JOBS.fullmatch(last_line.rpartition("\n")[2]))


def _only_lacks_jobs(reply: Reply) -> bool:
    return not reply.complaint and bool(_NOT_FOUND.search(reply.stdout))


def records(program: str, reply: Reply) -> list[bytes]:
    """The records of a `-json` answer. The exit status varies where some job was not found."""
    start = reply.stdout.find(b"{")
    if start < 0 and says_no_jobs(reply):
        return []
    if reply.status and not (says_no_jobs(reply) or _only_lacks_jobs(reply)):
        raise reply.failure(program)
    try:
        answer = msgspec.json.decode(memoryview(reply.stdout)[max(start, 0) :], type=_Answer)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise unexpected(program, reply.stdout[-200:] or reply.stderr) from None
    if answer.command != program or answer.jobs not in (None, len(answer.records)):
        raise unexpected(program, reply.stdout[:200])
    return list(map(bytes, answer.records))


def moment(text: str, latest: date) -> datetime | None:
    """A date with no year is the last such one up to `latest`."""
    if not (found := _DATE.match(text)):
        return None
    day, minute, second, year = found.groups()
    start = _minute(day, minute, year, latest)
    return start + _SECONDS[second] if start and second else start


@lru_cache(maxsize=1 << 15)
def _minute(day: str, minute: str, year: str | None, latest: date) -> datetime | None:
    parts = (MONTHS.index(day[:3]) + 1, int(day[3:]), int(minute[:2]), int(minute[3:]))
    for candidate in [int(year)] if year else range(latest.year, 0, -1)[:_LEAP_YEAR_GAP]:
        try:
            when = datetime(candidate, *parts, tzinfo=UTC)
        except ValueError:
            continue
        if year or when.date() <= latest:
            return when
    return None


@lru_cache(maxsize=1024)
def limit_seconds(text: str) -> int | None:
    """Minutes, `h:m` or `h:m:s`, with perhaps a host to scale by."""
    if not (found := _LIMIT.match(text)):
        return None
    hours, minutes, seconds = map(float, found.groups("0"))
    return round(hours * 3600 + minutes * 60 + seconds) or None


@lru_cache(maxsize=1024)
def size_bytes(text: str) -> int | None:
    """Null with no unit, since each site chooses its own."""
    found = _SIZE.match(text)
    return int(float(found[1]) * (1024 << 10 * "KMGTP".index(found[2].upper()))) if found else None


def from_home(path: str) -> str:
    return f"~{path[5:]}" if path == "$HOME" or path.startswith("$HOME/") else path
