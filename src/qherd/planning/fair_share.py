"""Decides what goes next, wherever qherd holds the queue.

Lower priority numbers go first. Within a priority, capacity is divided by class weight, then
equally among users, then among a user's jobs, and what one does not want goes to the rest.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from heapq import heapify, heappop, heapreplace
from math import inf
from typing import NamedTuple

from msgspec import Struct

from qherd.model.classes import Policy, SchedulingClass, Share


class Size(NamedTuple):
    jobs: float = inf
    cpus: float = inf
    memory: float = inf

    def plus(self, other: "Size", times: float = 1) -> "Size":
        return Size(*(own + times * more for own, more in zip(self, other, strict=True)))

    def within(self, limit: "Size") -> bool:
        return self[0] <= limit[0] and self[1] <= limit[1] and self[2] <= limit[2]


NOTHING = Size(0, 0, 0)


class Run(Struct, frozen=True):
    task: int
    started: float
    stopping: bool = False


class Claim(Struct, frozen=True, gc=False):
    """A job, of whose equal tasks some may run and some may be ready to."""

    id: str
    share: Share
    size: Size
    waiting: int = 0
    running: Sequence[Run] = ()


class Allotment(Struct):
    starts: list[str] = []
    """A claim's id for each task to start, in the order of their turns."""
    preemptions: list[tuple[str, int]] = []
    reasons: dict[str, str] = {}

    def why_waiting(self, claim_id: str) -> str:
        return self.reasons.get(claim_id, "FairShare")


EXPLANATIONS = {
    "FairShare": "Work of a higher priority, or of classes and users that have had less, goes first.",
    "Resources": "It is next, and what comes free is being kept for it.",
    "Preempting": "It is next, and other work is being preempted to make room.",
    "Occupied": "Services and reservations leave too little for it.",
    "ClassCap": "Its class is at its cap.",
    "UserCap": "Its owner is at their cap in this class.",
}


def plan(claims: Sequence[Claim], capacity: Size) -> Allotment:
    """Of claims that are otherwise equal, the earlier in the sequence goes first."""
    return _Pass(claims, capacity).run()


def exceeded_cap(class_: SchedulingClass, of_class: Size, of_user: Size) -> str | None:
    if not of_class.within(Size(inf, class_.max_cpus or inf, class_.max_memory or inf)):
        return "ClassCap"
    user_cap = Size(inf, class_.max_user_cpus or inf, class_.max_user_memory or inf)
    return None if of_user.within(user_cap) else "UserCap"


class _Pass:
    def __init__(self, claims: Sequence[Claim], capacity: Size) -> None:
        self._claims, self._capacity = claims, capacity
        self._result = Allotment()
        self._used = self._permanent = NOTHING
        # Keyed by a class's name, and by that with a user's.
        self._sizes: defaultdict[object, Size] = defaultdict(lambda: NOTHING)
        self._portions: defaultdict[object, float] = defaultdict(float)
        self._classes: dict[str, SchedulingClass] = {}
        self._lines: dict[str, defaultdict[str, list[tuple[int, int]]]] = {}
        self._started: Counter[int] = Counter()
        self._running = [claim for claim in claims if claim.running]
        for claim in self._running:
            self._charge(claim, len(claim.running))
        for index, claim in enumerate(claims):
            class_ = claim.share.class_
            # The newest work has the newest settings of its class.
            self._classes[class_.name] = class_
            if claim.waiting:
                if (users := self._lines.get(class_.name)) is None:
                    users = self._lines[class_.name] = defaultdict(list)
                users[claim.share.user].append((len(claim.running), index))

    def run(self) -> Allotment:
        """A heap of classes, each with a heap of users, each with a heap of claims."""
        classes = []
        for name, lines in self._lines.items():
            for line in lines.values():
                heapify(line)
            users = [self._user_turn(name, user) for user in lines]
            heapify(users)
            classes.append(self._class_turn(name, users))
        heapify(classes)
        while classes:
            *_, name, users = classes[0]
            user = users[0][-1]
            line = self._lines[name][user]
            verdict = self._offer(line)
            if verdict == "stop":
                break
            if verdict == "ClassCap":
                for _, index in (entry for other in self._lines[name].values() for entry in other):
                    self._result.reasons[self._claims[index].id] = verdict
                users.clear()
            elif verdict == "UserCap" or not line:
                self._result.reasons |= {self._claims[index].id: verdict for _, index in line}
                heappop(users)
            else:
                heapreplace(users, self._user_turn(name, user))
            if users:
                heapreplace(classes, self._class_turn(name, users))
            else:
                heappop(classes)
        return self._result

    def _user_turn(self, name: str, user: str) -> tuple[float, int, str]:
        return round(self._portions[name, user], 9), self._lines[name][user][0][1], user

    def _class_turn(
        self, name: str, users: list[tuple[float, int, str]]
    ) -> tuple[int, float, int, str, list[tuple[float, int, str]]]:
        class_ = self._classes[name]
        return (
            class_.priority,
            round(self._portions[name] / class_.weight, 12),
            users[0][1],
            name,
            users,
        )

    def _offer(self, line: list[tuple[int, int]]) -> str:
        """Gives the first claim in a user's line its turn. Nothing smaller overtakes it."""
        count, index = line[0]
        claim = self._claims[index]
        name, size = claim.share.class_.name, claim.size
        totals = self._sizes[name].plus(size), self._sizes[name, claim.share.user].plus(size)
        if cap := exceeded_cap(self._classes[name], *totals):
            # One that is larger than the cap by itself, such as an array, goes once it is alone.
            is_alone = (
                self._sizes[name if cap == "ClassCap" else (name, claim.share.user)] == NOTHING
            )
            if not is_alone:
                return cap
        if self._used.plus(size).within(self._capacity):
            self._result.starts.append(claim.id)
            self._charge(claim, 1)
            self._started[index] += 1
            if self._started[index] < claim.waiting:
                heapreplace(line, (count + 1, index))
            else:
                heappop(line)
            return "started"
        if not self._permanent.plus(size).within(self._capacity):
            # Keeping room for it would idle the rest for as long as those go on.
            self._result.reasons[claim.id] = "Occupied"
            heappop(line)
            return "passed over"
        self._result.reasons[claim.id] = "Preempting" if self._make_room(claim) else "Resources"
        return "stop"

    def _make_room(self, claim: Claim) -> bool:
        """Takes the least invested first, and only from those left no worse off than the claim."""
        runs = [(run, other) for other in self._running for run in other.running]
        used, portions, victims = self._used, self._portions.copy(), []
        name, wanted = claim.share.class_.name, self._portion(claim.size)
        own = self._classes[name]
        for run, other in sorted(runs, key=lambda pair: (not pair[0].stopping, -pair[0].started)):
            if used.plus(claim.size).within(self._capacity):
                break
            theirs, given = self._classes[other.share.class_.name], self._portion(other.size)
            by_user = (theirs.name, other.share.user)
            if theirs.priority != own.priority:
                is_due = theirs.priority > own.priority
            elif theirs.name != name:
                left = (portions[theirs.name] - given) / theirs.weight
                is_due = left >= (portions[name] + wanted) / own.weight - 1e-12
            else:
                is_due = (
                    portions[by_user] - given >= portions[name, claim.share.user] + wanted - 1e-12
                )
            may_go = other.share.preemptable and theirs.policy is Policy.FAIR_SHARE
            if run.stopping or (may_go and is_due):
                used = used.plus(other.size, -1)
                portions[theirs.name] -= given
                portions[by_user] -= given
                victims += [] if run.stopping else [(other.id, run.task)]
        if not used.plus(claim.size).within(self._capacity):
            return False
        self._result.preemptions = victims
        return bool(victims)

    def _charge(self, claim: Claim, count: int) -> None:
        class_, portion = claim.share.class_, self._portion(claim.size) * count
        self._used = self._used.plus(claim.size, count)
        if class_.policy is not Policy.FAIR_SHARE:
            self._permanent = self._permanent.plus(claim.size, count)
        for key in (class_.name, (class_.name, claim.share.user)):
            self._sizes[key] = self._sizes[key].plus(claim.size, count)
            self._portions[key] += portion

    def _portion(self, size: Size) -> float:
        """Its part of whichever resource it takes most of."""
        return (
            max(own / whole for own, whole in zip(size, self._capacity, strict=True)) or size.cpus
        )
