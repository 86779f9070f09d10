"""Keeping a service's instances running."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec import Struct

FAILURE_WINDOW = timedelta(minutes=30)
_LONGEST_BACKOFF = 300
_LONGEST_LEAD = 900


class Instance(Struct, frozen=True):
    id: str
    slot: int
    is_healthy: bool
    time_left: timedelta | None


def recent(failures: Sequence[datetime], now: datetime) -> tuple[datetime, ...]:
    """Those that a step of the clock has put in the future count as just now."""
    return tuple(min(at, now) for at in failures if now - at < FAILURE_WINDOW)


def next_start(failures: Sequence[datetime]) -> datetime | None:
    """After 1, 2, 4... seconds."""
    if not failures:
        return None
    return max(failures) + timedelta(seconds=min(2 ** min(len(failures) - 1, 20), _LONGEST_BACKOFF))


def plan_service(
    wanted: int, instances: Sequence[Instance], time_limit: int | None
) -> tuple[list[int], list[str]]:
    """The slots that need a new instance, and the instances to retire. They come oldest first.

    One that nears its time limit gets a successor, and stays until that is healthy.
    """
    lead = timedelta(seconds=min((time_limit or 0) / 3, _LONGEST_LEAD))
    by_slot = defaultdict(list)
    for instance in instances:
        by_slot[instance.slot].append(instance)
    starts = []
    retiring = [instance.id for instance in instances if instance.slot >= wanted]
    for slot in range(wanted):
        line = by_slot[slot]
        left = line[0].time_left if len(line) == 1 else None
        if not line or (left is not None and left <= lead):
            starts.append(slot)
        elif line[-1].is_healthy:
            retiring += [instance.id for instance in line[:-1]]
    return starts, retiring
