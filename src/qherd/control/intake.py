"""Turns requests into work, refusing at once what can be seen to be wrong."""

from collections.abc import Sequence

from msgspec.structs import replace

from qherd.control.dependencies import Dependencies
from qherd.control.fleet import Fleet
from qherd.control.ledger import Ledger
from qherd.control.poller import Poller
from qherd.control.references import References
from qherd.control.router import Route, Router
from qherd.control.submission import directory_on, needs_of, resolve
from qherd.control.uploads import Uploads
from qherd.model.cluster import ClusterStatus
from qherd.model.errors import Conflict, Invalid, NotFound, QherdError
from qherd.model.principal import Principal
from qherd.model.request import LARGEST_SCRIPT, Request
from qherd.model.units import now
from qherd.model.work import Order, Plan, Work
from qherd.planning.requests import candidate_clusters, check, script_name
from qherd.transport.job_script import cleaned

MOST_REQUESTS = 10_000


class Intake:
    def __init__(
        self, fleet: Fleet, ledger: Ledger, references: References, uploads: Uploads
    ) -> None:
        self._fleet, self._ledger = fleet, ledger
        self._references, self._uploads = references, uploads

    async def accept(self, principal: Principal, requests: Sequence[Request]) -> list[Work]:
        """All of them or, if any is wrong, none."""
        keys = [request.key for request in requests if request.key]
        repeats = await self._ledger.with_keys(keys, principal.name) if keys else {}
        new = [request for request in requests if request.key not in repeats]
        drafts = [draft for draft, _ in await self._draft_all(principal, new)]
        added = iter(await self._ledger.add(drafts, principal.name))
        return [repeats.get(request.key) or next(added) for request in requests]

    async def plan(self, principal: Principal, requests: Sequence[Request]) -> list[Plan]:
        plans = []
        dependencies = Dependencies(self._fleet, self._references, self._ledger)
        for draft, route in await self._draft_all(principal, requests):
            if isinstance(route, str):
                raise Conflict(f"nothing would be sent yet: {route}")
            clearance = await dependencies.clear(draft)
            submission = resolve(
                draft, route.poller, route.queue, clearance.after, clearance.after_any
            )
            plan = Plan(
                cluster=route.poller.name,
                route=route.why,
                directory=submission.directory,
                command=await route.poller.backend.describe(submission),
                environment=submission.env,
                script=submission.script.decode(errors="replace"),
            )
            plans.append(plan)
        return plans

    async def _draft_all(
        self, principal: Principal, requests: Sequence[Request]
    ) -> list[tuple[Order, Route | str]]:
        if len(requests) > MOST_REQUESTS:
            raise Invalid(f"one call may hold at most {MOST_REQUESTS} requests")
        known = [poller.name for poller in await self._fleet.select()]
        choices = {request.clusters for request in requests}
        named = {name for choice in choices for name in candidate_clusters(choice, known)}
        for poller in map(self._fleet.poller, named):
            # A sole cluster's first login is worth waiting out; among several, a hung one is not.
            await poller.first_look(poller.backend.settings.timeout if len(named) == 1 else None)
            if poller.cluster.status is not ClusterStatus.OK:
                poller.note_action()
        router = Router(self._fleet, self._ledger.orders.values(), {})
        drafts = []
        for index, request in enumerate(requests):
            try:
                draft = await self._draft(principal, request)
                route = router.route(draft)
                if isinstance(route, Route):
                    await route.poller.backend.describe(resolve(draft, route.poller, route.queue))
            except QherdError as error:
                raise (
                    type(error)(f"request {index + 1}: {error}") if requests[1:] else error
                ) from None
            drafts.append((draft, route))
        return drafts

    async def _draft(self, principal: Principal, request: Request) -> Order:
        check(request)
        clusters = candidate_clusters(request.clusters, list(self._fleet.pollers))
        pollers = [self._fleet.poller(name) for name in clusters]
        script = request.script_base64 if request.script is None else request.script.encode()
        if request.script_path is not None:
            script = await self._read_script(pollers, request)
        if request.inputs:
            self._uploads.path(request.inputs)
        if refs := request.after + request.after_any:
            await self._references.details(refs)
        is_here = any(not poller.backend.settings.ssh for poller in pollers)
        request = replace(
            request,
            clusters=clusters,
            script=None,
            script_base64=None if script is None else cleaned(script),
            caller=request.caller if is_here else None,
        )
        sole = pollers[0] if len(pollers) == 1 else None
        needs = needs_of(request, sole.snapshot.cluster.scheduler if sole else None)
        work = Work(
            id="",
            owner=principal.name,
            name=needs.name or script_name(request),
            key=request.key,
            cluster=sole.name if sole else None,
            queue=needs.queue or (request.queues[0] if len(request.queues) == 1 else None),
            retries=request.retries,
            outputs=request.outputs,
            created_at=now(),
        )
        return Order(work=work, request=request, needs=needs)

    async def _read_script(self, pollers: list[Poller], request: Request) -> bytes:
        [poller, *others] = pollers
        if others:
            raise Invalid("a script that is on a cluster can be submitted only there")
        poller.site = await poller.backend.connect()
        path = directory_on(poller, request, request.script_path)
        excerpt = await poller.backend.files.read(path, 0, LARGEST_SCRIPT + 1)
        if excerpt.size is None:
            raise NotFound(f"{poller.name} has no file {path}")
        return excerpt.data
