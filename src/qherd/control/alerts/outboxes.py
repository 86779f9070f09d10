"""What is owed to each target, changed only by way of the store, and a courier for each."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping

import structlog

from qherd.config.alerts import AlertRule
from qherd.control.alerts.sending import Sender
from qherd.control.journal import Journal
from qherd.model.alert import Bookmark, Delivery, Outbox
from qherd.model.errors import QherdError
from qherd.model.units import now
from qherd.planning.alerts.outbox import attempted, due_at, hurried, sealed
from qherd.store import alerts as stored
from qherd.transport.waiting import at_most

log = structlog.get_logger()

Key = tuple[str, str]
"""A rule's name, and a target's."""

STORE_PAUSE = 5.0
_CLOCK_CHECK = 30.0


class Outboxes:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.boxes: dict[Key, Outbox] = {}
        self.rules: Mapping[str, AlertRule] = {}
        self._couriers: dict[Key, tuple[asyncio.Task[None], asyncio.Event]] = {}
        self._editing = asyncio.Lock()

    async def load(self) -> Bookmark | None:
        bookmark, boxes = await self._journal.load(stored.load)
        self.boxes = {box.key: box for box in boxes}
        return bookmark

    async def configure(self, rules: Mapping[str, AlertRule], since: int, mark: Bookmark) -> None:
        """A new target hears of events after `since`. A removed one's backlog goes with it."""
        async with self._editing:
            keys = {(name, target) for name, rule in rules.items() for target in rule.targets}
            changed = [
                hurried(self.boxes[name, target])
                if (name, target) in self.boxes
                else Outbox(rule=name, delivery=Delivery(target=target), since=since)
                for name, target in keys
                if rules[name] != self.rules.get(name)
            ]
            removed = self.boxes.keys() - keys
            if changed or removed:
                await self._journal.store(lambda c: stored.save(c, mark, changed, removed))
            self.rules = rules
            self.boxes = {key: box for key, box in self.boxes.items() if key in keys}
            for key in self._couriers.keys() - keys:
                self._couriers.pop(key)[0].cancel()
            self._publish(changed)

    async def edit(
        self, changes: Mapping[Key, Callable[[Outbox], Outbox]], mark: Bookmark | None = None
    ) -> None:
        """Applies each change to its outbox as it stands by then, in one transaction."""
        async with self._editing:
            changed = [do(self.boxes[key]) for key, do in changes.items() if key in self.boxes]
            await self._journal.store(lambda c: stored.save(c, mark, changed, ()))
            self._publish(changed)

    def close(self) -> None:
        for task, _ in self._couriers.values():
            task.cancel()

    def _publish(self, changed: list[Outbox]) -> None:
        for box in changed:
            self.boxes[box.key] = box
            if box.key not in self._couriers:
                wake = asyncio.Event()
                self._couriers[box.key] = (asyncio.create_task(self._carry(box.key, wake)), wake)
            self._couriers[box.key][1].set()

    async def _carry(self, key: Key, wake: asyncio.Event) -> None:
        sender = Sender()
        while True:
            wake.clear()
            box = self.boxes[key]
            due = due_at(box)
            if due is None:
                await wake.wait()
            elif (pause := (due - now()).total_seconds()) > 0:
                await at_most(min(pause + 0.001, _CLOCK_CHECK), wake.wait())
            elif box.sealed is None:
                await self._record(key, lambda box: sealed(box, now()))
            else:
                await self._attempt(box, sender)

    async def _attempt(self, box: Outbox, sender: Sender) -> None:
        assert box.sealed
        rule, target = self.rules[box.rule], box.delivery.target
        error = await sender.send(rule.targets[target], box.sealed, rule.timeout)
        await self._record(box.key, lambda box: attempted(box, rule, error, now()))
        if error and not self.boxes[box.key].sealed:
            log.error("gave up on an alert", rule=rule.name, target=target, error=error)
        elif error and error != box.delivery.error:
            log.warning("cannot deliver an alert", rule=rule.name, target=target, error=error)

    async def _record(self, key: Key, change: Callable[[Outbox], Outbox]) -> None:
        """Insists, so that trouble with the store sends nothing twice."""
        while True:
            with contextlib.suppress(QherdError):
                return await self.edit({key: change})
            await asyncio.sleep(STORE_PAUSE)
