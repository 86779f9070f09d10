"""Waiting work in lines of orders that are alike, so that only the front of each is looked at."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Hashable

from qherd.model.work import Order, WorkState


class Line:
    """Whatever holds up one of its orders holds up all that are behind that one."""

    def __init__(self) -> None:
        self._numbers: list[int] = []
        self._reason: str | None = None
        self._unexplained: set[str] = set()

    def __len__(self) -> int:
        return len(self._numbers)

    def front(self, count: int | None = None) -> list[str]:
        """The oldest first."""
        return [f"w{number}" for number in self._numbers[:count]]

    def add(self, work_id: str) -> None:
        insort(self._numbers, int(work_id[1:]))
        self._unexplained.add(work_id)

    def remove(self, work_id: str) -> None:
        del self._numbers[bisect_left(self._numbers, int(work_id[1:]))]
        self._unexplained.discard(work_id)

    def to_be_told(self, reason: str | None, behind: int = 0) -> set[str]:
        """Those behind the first few that have not been given this reason for waiting yet."""
        untold = self._unexplained if reason == self._reason else set(self.front())
        self._reason, self._unexplained = reason, set(self.front(behind))
        return untold - self._unexplained


class Backlog:
    def __init__(self) -> None:
        self._lines: dict[Hashable, Line] = {}
        self._awake: dict[Hashable, Line] = {}
        self._keys: dict[str, Hashable] = {}
        self._sleepers: defaultdict[str, set[Hashable]] = defaultdict(set)

    def lines(self) -> list[Line]:
        """Not those that are asleep."""
        return list(self._awake.values())

    def update(self, order: Order) -> None:
        """To be told of every stored change of every order."""
        work_id = order.work.id
        for key in self._sleepers.pop(work_id, ()):
            if key in self._lines:
                self._awake[key] = self._lines[key]
        if key := self._keys.pop(work_id, None):
            self._lines[key].remove(work_id)
            if not self._lines[key]:
                del self._lines[key]
                self._awake.pop(key, None)
        if order.work.state is WorkState.WAITING:
            key = self._keys[work_id] = _likeness(order)
            self._awake[key] = self._lines.setdefault(key, Line())
            self._awake[key].add(work_id)

    def put_to_sleep(self, member: str, awaited: tuple[str, ...]) -> None:
        """Until the member's line grows, or any of the awaited work changes."""
        key = self._keys[member]
        self._awake.pop(key, None)
        for work_id in awaited:
            self._sleepers[work_id].add(key)


def _likeness(order: Order) -> Hashable:
    """All that dependencies, routing and admission go by."""
    work, request, needs = order.work, order.request, order.needs
    return (
        (work.owner, work.class_, work.kind, work.role, bool(request.cpus)),
        (request.clusters, request.queues, request.queue, needs.queue),
        (needs.cpus, needs.gpus, needs.memory, needs.nodes, needs.time, needs.array),
        (request.after, request.after_any, request.after_services),
        bool(request.inputs and work.uploaded != 1),
    )
