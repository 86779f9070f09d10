"""When to poll a cluster next, and how widely. Times are monotonic seconds."""

from math import inf

from qherd.config import ClusterSettings
from qherd.model.observation import Scope

DEFAULT_INTERVAL = 60.0
EVERYONE_INTERVAL = 600.0
FRESH_SPACING = 5.0
_BUSY_SHARE = 0.05
_FIRST_RETRY = 2.0
_LONGEST_BACKOFF_INTERVALS = 5


class Cadence:
    def __init__(self, settings: ClusterSettings, is_embedded: bool = False) -> None:
        self._settings = settings
        self._is_embedded = is_embedded
        self._widest = Scope.ROUTINE if settings.scope == "mine" else Scope.EVERYTHING
        self._began = dict.fromkeys(Scope, -inf)
        """When each scope was last covered, or tried."""
        self._everyone_seen = -inf
        self._took = dict.fromkeys(Scope, 0.0)
        self._read_at = -inf
        self._requests: dict[Scope, float] = {}
        self._wants_fresh: set[Scope] = set()
        self._last_fresh = dict.fromkeys(Scope, -inf)
        self._follow_up: tuple[float, float] | None = None
        """When it is due, and the gap that led to it."""
        self._retry_at: float | None = None
        self._faults = 0
        self._last_scope = Scope.ROUTINE

    @property
    def interval(self) -> float:
        stretched = self._took[self._last_scope] / _BUSY_SHARE
        return self._settings.interval or max(DEFAULT_INTERVAL, stretched)

    def note_reader(self, now: float) -> None:
        """Someone has read everyone's jobs, or figures that are made from them."""
        self._read_at = now

    def note_action(self, now: float) -> None:
        due = min(now + 1, self._follow_up[0]) if self._follow_up else now + 1
        self._follow_up = (due, 1)

    def request(self, scope: Scope, now: float, *, spaced: bool) -> None:
        scope = min(scope, self._widest)
        if self._is_embedded:
            due = self._began[Scope.OWN_JOBS] + 5 * self._took[Scope.EVERYTHING]
        elif spaced:
            due = self._last_fresh[scope] + min(FRESH_SPACING, self.interval)
            self._wants_fresh.add(scope)
        else:
            due = now
        self._requests[scope] = min(due, self._requests.get(scope, inf))

    def next_poll(self, now: float) -> tuple[float, Scope]:
        due = dict.fromkeys(Scope, inf)
        if self._retry_at is not None:
            due[self._routine_scope(self._retry_at)] = self._retry_at
        else:
            routine = self._began[Scope.ROUTINE] + self.interval
            due[self._routine_scope(max(routine, now))] = routine
            if self._widest is Scope.EVERYTHING and self._read_at > self._everyone_seen:
                overdue = self._everyone_seen + self._interval_for_everyone()
                if overdue < self._read_at:
                    due[Scope.EVERYTHING] = self._read_at
        if self._follow_up:
            due[Scope.OWN_JOBS] = self._follow_up[0]
        for scope, at in self._requests.items():
            due[scope] = min(due[scope], at)
        soonest = min(due.values())
        scope = max(scope for scope, at in due.items() if at <= max(soonest, now))
        if self._is_embedded or self._faults or self._began[Scope.ROUTINE] == -inf:
            scope = max(scope, self._routine_scope(now))
        return soonest, scope

    def begin(self, scope: Scope, now: float) -> None:
        covered = {narrower for narrower in Scope if narrower <= scope}
        self._began |= dict.fromkeys(covered, now)
        self._requests = {s: at for s, at in self._requests.items() if s not in covered}
        if self._wants_fresh & covered:
            self._wants_fresh -= covered
            self._last_fresh |= dict.fromkeys(covered, now)
        if self._follow_up and self._follow_up[0] <= now:
            gap = self._follow_up[1] * 2
            self._follow_up = (now + gap, gap) if gap < self.interval else None

    def succeeded(self, scope: Scope, took: float) -> None:
        self._took[scope] = took
        self._retry_at, self._faults = None, 0
        if scope > Scope.OWN_JOBS:
            self._last_scope = scope
        if scope is Scope.EVERYTHING:
            self._everyone_seen = self._began[scope]

    def failed(self, now: float, *, network: bool) -> None:
        """A scheduler in trouble is asked no more often than a healthy one."""
        self._faults += 1
        backoff = min(_FIRST_RETRY, self.interval) * 2 ** min(self._faults - 1, 20)
        longest = _LONGEST_BACKOFF_INTERVALS * self.interval
        self._retry_at = now + (min(backoff, longest) if network else self.interval)

    def _interval_for_everyone(self) -> float:
        stretched = self._took[Scope.EVERYTHING] / _BUSY_SHARE
        return self._settings.interval or max(DEFAULT_INTERVAL, stretched)

    def _routine_scope(self, at: float) -> Scope:
        if self._widest is Scope.ROUTINE:
            return Scope.ROUTINE
        is_wanted = self._settings.scope == "all" or self._read_at > self._everyone_seen
        pause = self._interval_for_everyone()
        if not (is_wanted or self._is_embedded):
            pause = max(pause, EVERYONE_INTERVAL)
        is_due = self._is_embedded or at - self._everyone_seen >= pause - self.interval / 2
        return Scope.EVERYTHING if is_due else Scope.ROUTINE
