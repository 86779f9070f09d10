"""Durations, sizes and times, as people type and read them."""

import re
import time
from datetime import UTC, datetime

from qherd.model.errors import Invalid

_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1, "ms": 0.001}
_DURATION_PART = (
    r"(\d+(?:\.\d+)?)\s*(ms|[wdhms])(?:eeks?|ays?|ours?|rs?|in(?:ute)?s?|ec(?:ond)?s?)?\s*"
)
_CLOCK = r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)"
_SIZE_UNITS = "BKMGTP"
LONGEST_DURATION = 3650 * 86_400


def now() -> datetime:
    return datetime.now(UTC)


def uptime() -> float:
    """Seconds on a clock that nobody can set, and that goes on while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `1h30m` or `1-12:00:00`. A bare number is refused: schedulers differ."""
    spelled = text.strip().lower()
    if clock := re.fullmatch(_CLOCK, spelled):
        parts = zip(clock.groups("0"), "dhms", strict=True)
        seconds = sum(float(count) * _SECONDS[unit] for count, unit in parts)
    elif re.fullmatch(f"(?:{_DURATION_PART})+", spelled):
        seconds = sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_DURATION_PART, spelled))
    else:
        raise Invalid(f"{text!r} is not a duration; write one like 30s, 5m, 1h30m or 2-12:00:00")
    if not 0 < seconds <= LONGEST_DURATION:
        raise Invalid(f"the duration {text!r} must be more than zero and at most ten years")
    return seconds


def parse_size(text: str) -> int:
    """Bytes in `512M`, `8GB` or `1.5GiB`. All multiples are binary, as in the schedulers."""
    size = re.fullmatch(r"(\d{1,18}(?:\.\d+)?)\s*(?:([KMGTP])(?:I?B)?|B)", text.strip().upper())
    if not size:
        raise Invalid(f"{text!r} is not a size; write one with its unit, like 512M or 8G")
    return int(float(size[1]) * (1 << 10 * _SIZE_UNITS.index(size[2] or "B")))


def format_duration(seconds: float) -> str:
    """The two largest units, such as `3h20m`."""
    sign, left = "-" * (seconds <= -1), int(abs(seconds))
    for large, small in ("dh", "hm", "ms"):
        count, rest = divmod(left, int(_SECONDS[large]))
        if count:
            rest //= int(_SECONDS[small])
            return f"{sign}{count}{large}" + (f"{rest}{small}" if rest else "")
    return f"{sign}{left}s"


def format_size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_SIZE_UNITS) - 1)
    return f"{size / 1024**power:.1f}".removesuffix(".0") + _SIZE_UNITS[power]
