"""Who asked for what. An entry is stored before its action, and again with the outcome."""

from collections.abc import Sequence
from datetime import datetime

from qherd.control.journal import Journal
from qherd.model.access import AuditEntry
from qherd.model.principal import Principal
from qherd.model.units import now
from qherd.store import access
from qherd.store.reader import Page


class Audit:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._last_number = 0

    async def start(self) -> None:
        self._last_number = await self._journal.load(access.last_audit_number)

    def draft(self, principal: Principal, address: str | None, request: str) -> AuditEntry:
        self._last_number += 1
        return AuditEntry(
            number=self._last_number,
            at=now(),
            who=principal.name,
            role=principal.role,
            address=address,
            request=request,
        )

    async def save(self, entry: AuditEntry) -> None:
        await self._journal.store(lambda connection: access.save_audit_entry(connection, entry))

    async def entries(
        self, page: Page, who: Sequence[str], since: datetime | None
    ) -> list[AuditEntry]:
        return await self._journal.load(lambda link: access.audit_entries(link, page, who, since))

    async def prune(self, retention: float) -> None:
        horizon = now().timestamp() - retention
        await self._journal.store(lambda connection: access.prune_audit(connection, horizon))
