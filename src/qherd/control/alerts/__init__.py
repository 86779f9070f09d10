"""Turns events into alerts, and delivers them."""

from qherd.control.fleet import Fleet
from qherd.control.journal import Journal
from qherd.control.ledger import Ledger


class Alerts:
    def __init__(self, fleet: Fleet, ledger: Ledger, journal: Journal) -> None:
        self._fleet, self._ledger, self._journal = fleet, ledger, journal

    @property
    def has_duties(self) -> bool:
        return bool(self._fleet.settings.alerts)

    async def start(self) -> None:
        """Runs before any cluster is polled."""

    async def run(self) -> None:
        """Runs for as long as the server does."""
