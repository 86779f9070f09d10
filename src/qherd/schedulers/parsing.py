"""What the adapters' parsers share."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from datetime import UTC, datetime
from functools import lru_cache
from typing import Generic, TypeVar

from qherd.model.errors import Invalid, SchedulerError
from qherd.model.tasks import count_tasks

Record = TypeVar("Record")
Row = TypeVar("Row", bytes, tuple[bytes, ...])
MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()
PLAIN_ENVIRONMENT = {"TZ": "UTC", "LC_ALL": "C"}
"""For every query: the commands print times in their own zone, and never name it."""
MOST_OPTIONS = 5000
LONGEST_DIRECTIVES = 100_000
_LAST_EPOCH = 2**32 - 3
_from_timestamp = datetime.fromtimestamp


class RowMemo(Generic[Record]):
    """Parses only the rows whose bytes changed, and gives the very same record for the rest.

    It keeps hashes rather than rows, which halves its memory. They are keyed afresh in each
    process and have 64 bits.
    """

    def __init__(self) -> None:
        self._records: dict[int, Record] = {}

    def parse(self, rows: Iterable[Row], parse_row: Callable[[Row], Record]) -> list[Record]:
        records: dict[int, Record] = {}
        self.read(rows, parse_row, records)
        return self.keep(records)

    def read(
        self, rows: Iterable[Row], parse_row: Callable[[Row], Record], into: dict[int, Record]
    ) -> None:
        """For part of a listing. Give `into` to `keep` once it has all the parts."""
        known = self._records.get
        for row in rows:
            key = hash(row)
            into[key] = known(key) or parse_row(row)

    def keep(self, records: dict[int, Record]) -> list[Record]:
        self._records = records
        return list(records.values())


def unexpected(program: str, found: bytes | str) -> SchedulerError:
    text = found[:200].decode(errors="replace") if isinstance(found, bytes) else found[:200]
    what = f"something unexpected or cut short: {text!r}" if text.strip() else "nothing"
    return SchedulerError(f"{program} printed {what}")


def number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 20 else None


@lru_cache(maxsize=1 << 14)
def epoch(text: str | None) -> datetime | None:
    """Schedulers write zero, a word or the largest number for a time that is not set."""
    seconds = number(text)
    return _from_timestamp(seconds, UTC) if seconds and seconds <= _LAST_EPOCH else None


def task_count(tasks: str) -> int:
    """Zero for what is not a set of tasks."""
    try:
        return count_tasks(tasks)
    except Invalid:
        return 0


def release(version: str | None) -> tuple[int, ...]:
    """Empty if the version is not known."""
    return tuple(map(int, re.findall(r"[0-9]{1,9}", version or "")[:3]))


def megabytes(size: int) -> int:
    return -(-size >> 20)


def batches(ids: Iterable[str], size: int) -> Iterator[list[str]]:
    """Each id once. No batch is empty, since a command with no ids lists every job."""
    unique = list(dict.fromkeys(ids))
    return (unique[start : start + size] for start in range(0, len(unique), size))


def tokens_in(path: str, wanted: Set[str]) -> list[str]:
    """A staged script lies in a directory that is named by its token."""
    return [part for part in path.split("/") if part in wanted]


def why_closed(accepts: bool, starts: bool) -> str | None:
    """Of a queue."""
    if accepts:
        return None if starts else "accepts jobs but starts none"
    return (
        "starts queued jobs but accepts no new ones"
        if starts
        else "neither accepts nor starts jobs"
    )


def option_words(directives: Sequence[str], native: Sequence[str]) -> list[list[str]]:
    """The words of each directive, and then the native arguments.

    Bounded, since `shlex` and `getopt` take quadratic time.
    """
    if len(directives) > MOST_OPTIONS or sum(map(len, directives)) > LONGEST_DIRECTIVES:
        raise Invalid(
            f"the script's directives exceed the limit of {MOST_OPTIONS:,} lines "
            f"or {LONGEST_DIRECTIVES:,} characters"
        )
    groups = []
    for line in directives:
        try:
            groups.append(shlex.split(line, comments=True))
        except ValueError:
            # A stray quote must not lose the line's other options.
            groups.append(line.split())
    groups.append(list(native))
    if sum(map(len, groups)) > MOST_OPTIONS:
        raise Invalid(f"the scheduler's options exceed the limit of {MOST_OPTIONS:,} words")
    return groups


def script_directives(script: str, prefix: str) -> list[str]:
    """The text of each directive before the script's first command. `prefix` is a pattern."""
    found = []
    for line in script.split("\n"):
        if match := re.match(f"{prefix}(.*)", line):
            found.append(match[1])
        elif line.strip() and not line.lstrip().startswith("#"):
            break
    return found
