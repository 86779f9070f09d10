"""What the adapters' parsers share."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Generic, TypeVar

from qherd.model.errors import SchedulerError

Record = TypeVar("Record")
Row = TypeVar("Row", bytes, tuple[bytes, ...])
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
        return self.keep(self.read(rows, parse_row))

    def read(self, rows: Iterable[Row], parse_row: Callable[[Row], Record]) -> dict[int, Record]:
        """For part of a listing. Give all the parts together to `keep`."""
        known = self._records.get
        return {(key := hash(row)): known(key) or parse_row(row) for row in rows}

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


def script_directives(script: str, prefix: str) -> list[str]:
    """The text of each directive before the script's first command."""
    found = []
    for line in script.split("\n"):
        if match := re.match(rf"{re.escape(prefix)}\s(.*)", line):
            found.append(match[1])
        elif line.strip() and not line.lstrip().startswith("#"):
            break
    return found
