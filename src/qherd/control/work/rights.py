"""Which clusters, work and jobs a principal may see, act on and submit to."""

import asyncio
from collections.abc import Sequence

from qherd.control.clusters.fleet import Fleet
from qherd.control.journal import Journal
from qherd.control.work.ledger import Ledger
from qherd.control.work.references import References
from qherd.model.errors import Forbidden
from qherd.model.principal import Principal, Role
from qherd.model.request import Request
from qherd.model.work import Work, split_ref, work_number


def check_sees(principal: Principal, cluster: str | None) -> None:
    if not principal.sees(cluster):
        raise Forbidden(f"this token is only for {', '.join(principal.clusters)}")


def own_work_only(principal: Principal) -> str | None:
    """Submitters share an account, so "your own jobs" are those of their own work."""
    return principal.name if principal.role is Role.SUBMITTER else None


def sees_work(principal: Principal, work: Work) -> bool:
    """Work has no cluster while it waits to be routed."""
    return principal.sees(work.cluster) or (work.cluster is None and work.owner == principal.name)


class Rights:
    def __init__(
        self, fleet: Fleet, ledger: Ledger, journal: Journal, references: References
    ) -> None:
        self._fleet, self._ledger = fleet, ledger
        self._journal, self._references = journal, references

    def why_not_run(self, principal: Principal, cluster: str) -> str | None:
        if not principal.sees(cluster):
            return f"this token is only for {', '.join(principal.clusters)}"
        settings = self._fleet.poller(cluster).backend.settings
        if principal.role is Role.ADMINISTRATOR:
            return None
        if cluster not in principal.grants:
            return f"this token has no grant to submit to {cluster}"
        if not (settings.ssh or principal.server_grant):
            return f"work on {cluster} runs as the server, and this token has no grant for that"
        return None

    async def check_request(self, principal: Principal, request: Request) -> None:
        """All that it names besides its clusters."""
        if request.owner not in (None, principal.name) and principal.role is not Role.ADMINISTRATOR:
            raise Forbidden("only an administrator may submit in another's name")
        await self.check_sees(principal, [*request.after, *request.after_any])
        if request.inside:
            await self.check_owns(principal, [request.inside])

    async def check_sees(self, principal: Principal, refs: Sequence[str]) -> None:
        if not principal.clusters:
            return
        for work in await self._ledger.get([ref for ref in refs if work_number(ref)]):
            if not sees_work(principal, work):
                check_sees(principal, None)
        for ref in refs:
            if not work_number(ref):
                check_sees(principal, split_ref(ref)[0])

    async def check_owns(self, principal: Principal, refs: Sequence[str]) -> None:
        """An administrator counts as the owner of all that it sees."""
        await self.check_sees(principal, refs)
        if principal.role is Role.ADMINISTRATOR:
            return
        live = (o.work for o in self._ledger.engaged.values() if o.work.owner == principal.name)
        own = {f"{work.cluster}:{work.job}" for work in live if work.job}
        named = await self._ledger.get([ref for ref in refs if work_number(ref)])
        own.update(work.id for work in named if work.owner == principal.name)
        for ref in refs:
            if ref not in own and (work_number(ref) or not await self._made(principal, ref, own)):
                raise Forbidden(f"{ref} is not {principal.name}'s own work")

    async def _made(self, principal: Principal, ref: str, live: set[str]) -> bool:
        """Whether the job is part of the principal's work, and no later one with the same id."""
        job, *_ = await self._references.parts(ref, search=False)
        if f"{job.cluster}:{job.parent or job.id}" in live:
            return True
        works = await asyncio.to_thread(
            self._journal.reader.work_with,
            "job",
            [job.parent or job.id],
            cluster=[job.cluster],
            owner=[principal.name],
        )
        parts = [part for work in works for part in await self._references.parts_of(work)]
        return any((part.id, part.submitted_at) == (job.id, job.submitted_at) for part in parts)
