"""Turns events into alerts, and delivers them."""

import asyncio
import secrets
import time
from functools import partial

import structlog

from qherd.control.alerts.notices import Present, Reading
from qherd.control.alerts.outboxes import STORE_PAUSE, Outboxes
from qherd.control.alerts.sending import Sender
from qherd.control.clusters.fleet import Fleet
from qherd.control.journal import Journal
from qherd.control.work.ledger import Ledger
from qherd.model.alert import Alert, Bookmark, Digest, Trial
from qherd.model.errors import NotFound, QherdError
from qherd.model.units import now
from qherd.planning.alerts.matching import needs_everyone
from qherd.planning.alerts.outbox import gathered, hurried
from qherd.transport.waiting import at_most

log = structlog.get_logger()

_TICK = 1.0
_BREATH = 0.1
_BOOKMARK_INTERVAL = 30.0


class Alerts:
    def __init__(self, fleet: Fleet, ledger: Ledger, journal: Journal) -> None:
        self._fleet, self._ledger, self._journal = fleet, ledger, journal
        self._outboxes = Outboxes(journal)
        self._bookmark = self._saved = Bookmark(seq=journal.seq)
        self._saved_at = time.monotonic()
        self._seen = journal.seq
        """The newest event when the rules were last looked at: where a new one begins."""
        self._stepping = asyncio.Lock()

    @property
    def has_duties(self) -> bool:
        return bool(self._fleet.settings.alerts)

    async def start(self) -> None:
        """Runs before any cluster is polled."""
        stored = await self._outboxes.load()
        if stored and self._outboxes.boxes and stored.seq <= self._journal.seq:
            self._bookmark = self._saved = stored
        await self._configure()

    async def run(self) -> None:
        """Runs for as long as the server does."""
        try:
            while True:
                try:
                    await self._step()
                except Exception as error:
                    is_fault = not isinstance(error, QherdError)
                    log.error("alerts are held up", error=str(error), exc_info=is_fault)
                    await asyncio.sleep(STORE_PAUSE)
                if self._bookmark.seq >= self._journal.seq:
                    await at_most(_TICK, self._journal.changed())
                    await asyncio.sleep(_BREATH)
        finally:
            self._outboxes.close()

    async def current(self) -> list[Alert]:
        await self._fleet.reload()
        await self._step()
        return self.known()

    def known(self) -> list[Alert]:
        """As `current`, without waiting for anything."""
        boxes = self._outboxes.boxes
        return [
            Alert(
                name=name,
                events=rule.events,
                filters=rule.filters,
                deliveries=tuple(boxes[name, target].delivery for target in rule.targets),
                warnings=tuple(
                    f'{cluster} has scope = "mine", so other users\' jobs there are not seen'
                    for cluster, poller in self._fleet.pollers.items()
                    if poller.backend.settings.scope == "mine"
                    and needs_everyone(rule, cluster, poller.snapshot.cluster.user)
                ),
            )
            for name, rule in self._outboxes.rules.items()
        ]

    async def test(self, name: str) -> list[Trial]:
        """One attempt at each target. One that works is sent its backlog at once."""
        await self.current()
        rules = self._outboxes.rules
        if not (rule := rules.get(name)):
            refusal = self._fleet.config_error
            raise NotFound(
                f"no alert rule is named {name!r}; there is {', '.join(rules) or 'none'}"
                + (f". The configuration was refused: {refusal}" if refusal else "")
            )
        digest = Digest(id=_new_id(), rule=name, at=now())
        sends = (Sender().send(target, digest, rule.timeout) for target in rule.targets.values())
        trials = list(map(Trial, rule.targets, await asyncio.gather(*sends)))
        await self._outboxes.edit({(name, t.target): hurried for t in trials if not t.error})
        return trials

    async def _configure(self) -> None:
        rules, seq = self._fleet.settings.alerts, self._journal.seq
        if not self._outboxes.boxes:
            self._bookmark = Bookmark(seq=self._seen)
        if rules is not self._outboxes.rules:
            await self._outboxes.configure(rules, self._seen, self._bookmark)
        self._seen = seq

    async def _step(self) -> None:
        async with self._stepping:
            await self._configure()
            if not (rules := self._outboxes.rules.values()):
                self._bookmark = Bookmark(seq=self._seen)
                return
            for name, poller in self._fleet.pollers.items():
                if any(needs_everyone(rule, name, poller.snapshot.cluster.user) for rule in rules):
                    poller.note_reader()
            await self._read_on()

    async def _read_on(self) -> None:
        journal, outboxes = self._journal, self._outboxes
        entries = await journal.read(self._bookmark.seq)
        if entries and (lost := entries[0][0] - self._bookmark.seq - 1):
            log.error("events were pruned before alerts could be made of them", events=lost)
        present = Present(
            journal.seq,
            now(),
            {name: poller.snapshot for name, poller in self._fleet.pollers.items()},
            [order.work for order in self._ledger.orders.values()],
        )
        reading = Reading(self._bookmark, outboxes.rules.values(), present, journal.reader)
        bookmark, found = await asyncio.to_thread(reading.read, entries)
        gaps = self._poll_gaps()
        changes = {
            key: partial(
                gathered,
                rule=outboxes.rules[box.rule],
                notices=notices,
                poll_gaps=gaps,
                new_id=_new_id(),
                now=now(),
            )
            for key, box in outboxes.boxes.items()
            if (notices := [notice for seq, notice in found[box.rule] if seq > box.since])
        }
        # Events that made no notice can safely be read again, so they need no write each.
        is_overdue = time.monotonic() - self._saved_at > _BOOKMARK_INTERVAL
        is_altered = (bookmark.told, bookmark.follows_starts) != (
            self._saved.told,
            self._saved.follows_starts,
        )
        if changes or is_altered or (is_overdue and bookmark != self._saved):
            await outboxes.edit(changes, bookmark)
            self._saved, self._saved_at = bookmark, time.monotonic()
        self._bookmark = bookmark

    def _poll_gaps(self) -> dict[str | None, float]:
        """How long each cluster's next news may take. The embedded one reports at once."""
        clusters = (p.cluster for p in self._fleet.pollers.values() if not p.backend.is_embedded)
        return {c.name: (c.interval or 0) + (c.poll_seconds or 0) for c in clusters}


def _new_id() -> str:
    return f"msg_{secrets.token_hex(16)}"
