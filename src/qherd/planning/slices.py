"""Fitting drivers into slices of shared reservations."""

from collections.abc import Sequence
from math import inf

from msgspec import Struct

MARGIN = 60.0
"""A reservation must outlast a driver's time limit by this much."""


class Holding(Struct, frozen=True):
    """One reservation of a pool."""

    id: str
    slices: int
    used: int
    is_running: bool
    lasts: float
    """Seconds left or, until it starts, its whole time limit."""


class Need(Struct, frozen=True):
    id: str
    slices: int
    time: float | None


class PoolPlan(Struct):
    assignments: dict[str, str] = {}
    """The reservation for each driver that can start now."""
    requests: list[float | None] = []
    """For each reservation to ask for, the driver's time limit that it must outlast."""
    releases: list[str] = []


def plan_pool(
    holdings: Sequence[Holding], needs: Sequence[Need], slices: int, spare: int
) -> PoolPlan:
    """`slices` is how many a new reservation has, and `spare` how many to keep free."""
    result = PoolPlan()
    free = {holding.id: holding.slices - holding.used for holding in holdings}
    promised: list[tuple[int, float]] = []
    in_order = sorted(holdings, key=lambda holding: not holding.is_running)
    for need in needs:
        time = inf if need.time is None else need.time
        fit = next(
            (h for h in in_order if free[h.id] >= need.slices and h.lasts >= time + MARGIN), None
        )
        if fit:
            free[fit.id] -= need.slices
            if fit.is_running:
                result.assignments[need.id] = fit.id
            continue
        for position, (left, lasts) in enumerate(promised):
            if left >= need.slices and lasts >= time:
                promised[position] = (left - need.slices, lasts)
                break
        else:
            promised.append((slices - need.slices, time))
            result.requests.append(need.time)
    is_needed = bool(needs) or any(holding.used for holding in holdings)
    total = sum(free.values()) + sum(left for left, _ in promised)
    if is_needed and total < spare:
        result.requests.append(0)
    # Those that have not started go first, and then the oldest, which have least time left.
    for holding in sorted(holdings, key=lambda holding: (holding.is_running, holding.lasts)):
        if free[holding.id] == holding.slices and (
            not is_needed or total - holding.slices >= spare
        ):
            total -= holding.slices
            result.releases.append(holding.id)
    return result
