"""The built-in policies."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from math import inf
from zoneinfo import ZoneInfo

from cronsim import CronSim
from msgspec.structs import replace

from qherd.config import sources as config
from qherd.model.event import Event
from qherd.model.policy import Ask, BasePolicy, Situation, Wish
from qherd.model.source import NodeSize, NodeState
from qherd.model.units import format_duration

_SPURNED_AFTER = timedelta(minutes=10)


class Load(BasePolicy):
    def __init__(self, settings: config.LoadKeys) -> None:
        self._settings = settings
        self._first_seen: dict[str, datetime] = {}
        self._spurning: set[str] = set()

    def decide(self, situation: Situation) -> Wish:
        idle, size = self._settings.idle, situation.node_size
        asks = self._servable(situation)
        waiting = sum(ask.count for ask in asks)
        if factor := self._settings.jobs_per_node:
            jobs = waiting + situation.running
            return Wish(-(-jobs // factor), f"{jobs} jobs, at {factor} for each node", idle)
        busy = sum(node.state is NodeState.BUSY for node in situation.nodes)
        # One node is enough to learn how large they are.
        more = nodes_for(asks, size, situation.max) if size else min(waiting, 1)
        return Wish(
            busy + more, f"{busy} nodes are busy, and {waiting} waiting jobs need {more}", idle
        )

    def _servable(self, situation: Situation) -> list[Ask]:
        """Leaves out jobs that are too large, and those that have long left enough nodes unused."""
        now, size = situation.now, situation.node_size
        self._first_seen = {ask.id: self._first_seen.get(ask.id, now) for ask in situation.waiting}
        unused = sum(
            n.state is NodeState.FREE and now - n.since > _SPURNED_AFTER for n in situation.nodes
        )
        self._spurning = {
            ask.id
            for ask in situation.waiting
            if ask.id in self._spurning
            or (ask.nodes <= unused and now - self._first_seen[ask.id] > _SPURNED_AFTER)
        }
        return [
            ask
            for ask in situation.waiting
            if ask.nodes <= situation.max
            and ask.id not in self._spurning
            and (not size or _fits(ask, _room(size)))
        ]


def nodes_for(asks: Sequence[Ask], size: NodeSize, most: int) -> int:
    """First fit, the largest first. It stops counting at `most`."""
    rooms: list[list[float]] = []
    for ask in sorted(asks, key=lambda ask: (ask.nodes, ask.gpus, ask.cpus), reverse=True):
        for _ in range(ask.count):
            chosen = [room for room in rooms if _fits(ask, room)][: ask.nodes]
            added = [_room(size) for _ in range(ask.nodes - len(chosen))]
            rooms += added
            if len(rooms) >= most:
                return most
            for room in chosen + added:
                room[:] = room[0] - ask.cpus, room[1] - ask.gpus, room[2] - ask.memory
    return len(rooms)


def _room(size: NodeSize) -> list[float]:
    return [size.cpus, size.gpus, size.memory or inf]


def _fits(ask: Ask, room: list[float]) -> bool:
    return ask.cpus <= room[0] and ask.gpus <= room[1] and ask.memory <= room[2]


class ReleaseWhenIdle(BasePolicy):
    events = ("job",)

    def __init__(self, settings: config.IdlePolicy) -> None:
        self._idle = settings.idle
        self._worked_at: datetime | None = None
        self._nodes: set[str] = set()

    def on_job(self, event: Event) -> None:
        # A job may start and end between two polls.
        if event.job and event.job.nodes in self._nodes and self._worked_at:
            self._worked_at = max(self._worked_at, event.at)

    def decide(self, situation: Situation) -> Wish:
        self._nodes = {node.name for node in situation.nodes}
        has_work = situation.running or any(ask.nodes <= situation.max for ask in situation.waiting)
        is_in_future = self._worked_at and self._worked_at > situation.now
        if has_work or is_in_future or (self._nodes and not self._worked_at):
            self._worked_at = situation.now
        if self._worked_at and (situation.now - self._worked_at).total_seconds() < self._idle:
            return Wish(
                situation.max if has_work else len(self._nodes), "there is work, or lately was"
            )
        return Wish(0, f"there has been no work for {format_duration(self._idle)}")


class CronWindow(BasePolicy):
    def __init__(self, settings: config.CronPolicy) -> None:
        self._settings, self._load = settings, Load(settings)

    def decide(self, situation: Situation) -> Wish:
        settings = self._settings
        moment = situation.now.astimezone(ZoneInfo(settings.timezone)) + timedelta(seconds=1)
        opened, closed = (
            next(CronSim(c, moment, reverse=True), None) for c in (settings.start, settings.end)
        )
        is_inside = bool(opened and (not closed or opened > closed))
        where = f"it is {'inside' if is_inside else 'outside'} the window"
        mode = settings.inside if is_inside else settings.outside
        if mode == "load":
            wish = self._load.decide(situation)
            return replace(wish, reason=f"{where}; {wish.reason}")
        return Wish(situation.max, where) if mode == "all" else Wish(0, where, force=True)


class Static(BasePolicy):
    def decide(self, situation: Situation) -> Wish:
        return Wish(situation.max, "the number is fixed")


class PaidPeriod(Load):
    def __init__(self, settings: config.PaidPolicy) -> None:
        super().__init__(settings)
        self._period, self._margin = settings.period, settings.margin

    def decide(self, situation: Situation) -> Wish:
        ending = {
            node.name
            for node in situation.nodes
            if -(situation.now - node.started_at).total_seconds() % self._period <= self._margin
            and situation.now > node.started_at
        }
        return replace(super().decide(situation), releasable=ending)


def built_in(settings: config.PolicySettings) -> BasePolicy | None:
    match settings:
        case config.LoadPolicy():
            return Load(settings)
        case config.IdlePolicy():
            return ReleaseWhenIdle(settings)
        case config.CronPolicy():
            return CronWindow(settings)
        case config.PaidPolicy():
            return PaidPeriod(settings)
        case config.StaticPolicy():
            return Static()
    return None
