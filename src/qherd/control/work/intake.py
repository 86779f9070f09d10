"""Turns requests into work, refusing at once what can be seen to be wrong."""

from collections.abc import Sequence

from msgspec.structs import replace

from qherd.control.clusters.fleet import Fleet
from qherd.control.clusters.poller import Poller
from qherd.control.work.admission import check_caps
from qherd.control.work.dependencies import Dependencies, find_service
from qherd.control.work.drafts import check_holdable, check_kind, new_order, worker_request
from qherd.control.work.ledger import Ledger
from qherd.control.work.references import References
from qherd.control.work.rights import Rights
from qherd.control.work.router import Route, Router
from qherd.control.work.submission import directory_on, resolve, share_of
from qherd.control.work.uploads import Uploads
from qherd.model.classes import class_for
from qherd.model.cluster import ClusterStatus
from qherd.model.errors import Conflict, Forbidden, Invalid, NotFound, QherdError
from qherd.model.principal import Principal
from qherd.model.request import LARGEST_SCRIPT, MOST_REQUESTS, Request, Submission
from qherd.model.work import Order, Plan, Work
from qherd.planning.requests import candidate_clusters, check, check_needs
from qherd.transport.job_script import cleaned

MOST_UNFINISHED = 1_000_000


class Intake:
    def __init__(
        self, fleet: Fleet, ledger: Ledger, references: References, uploads: Uploads, rights: Rights
    ) -> None:
        self._fleet, self._ledger, self._rights = fleet, ledger, rights
        self._references, self._uploads = references, uploads

    async def accept(self, principal: Principal, requests: Sequence[Request]) -> list[Work]:
        """All of them or, if any is wrong, none."""
        if len(requests) > MOST_REQUESTS:
            raise Invalid(f"one call may hold at most {MOST_REQUESTS:,} requests")
        for request in requests:
            await self._rights.check_request(principal, request)
        known = await self._ledger.with_keys([request.key for request in requests if request.key])
        repeats = [
            known.get((request.owner or principal.name, request.key)) for request in requests
        ]
        new = [request for request, repeat in zip(requests, repeats, strict=True) if not repeat]
        if new and len(self._ledger.orders) + len(new) > MOST_UNFINISHED:
            raise Conflict(
                f"that would pass the limit of {MOST_UNFINISHED:,} pieces of unfinished work"
            )
        drafts = [draft for draft, _ in await self._draft_all(principal, new)]
        added = iter(await self._ledger.add(drafts))
        return [repeat or next(added) for repeat in repeats]

    async def plan(self, principal: Principal, requests: Sequence[Request]) -> list[Plan]:
        for request in requests:
            await self._rights.check_request(principal, request)
        plans = []
        dependencies = Dependencies(self._fleet, self._references, self._ledger)
        for draft, route in await self._draft_all(principal, requests):
            if isinstance(route, str):
                raise Conflict(f"nothing would be sent yet: {route}")
            clearance = await dependencies.clear(draft)
            if draft.request.is_step:
                raise Invalid("what runs inside a reservation is not submitted, so has no dry run")
            submission = self._resolve(draft, route, clearance.after, clearance.after_any)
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
        requests = list(map(self._aimed, requests))
        await self._fleet.select()
        choices = {request.clusters for request in requests}
        resolved = {choice: self._candidates(principal, choice) for choice in choices}
        requests = [replace(request, clusters=resolved[request.clusters]) for request in requests]
        named = {name for choice in resolved.values() for name in choice}
        for poller in map(self._fleet.poller, named):
            # A sole cluster's first login is worth waiting out; among several, a hung one is not.
            await poller.first_look(poller.backend.settings.timeout if len(named) == 1 else None)
            if poller.cluster.status is not ClusterStatus.OK:
                poller.note_action()
        router = Router(self._fleet, self._ledger.engaged.values(), {})
        drafts = []
        for index, request in enumerate(requests):
            try:
                draft = await self._draft(principal, request)
                route = router.route(draft)
                if isinstance(route, Route) and not request.is_step:
                    await route.poller.backend.describe(self._resolve(draft, route))
                if request.driver and (workers := request.driver.workers) and workers.count:
                    await self._draft_all(principal, [worker_request(draft, workers, 0, "")])
            except QherdError as error:
                raise (
                    type(error)(f"request {index + 1}: {error}") if requests[1:] else error
                ) from None
            drafts.append((draft, route))
        return drafts

    def _candidates(self, principal: Principal, named: Sequence[str]) -> tuple[str, ...]:
        runners = self._fleet.job_runners()
        open_to_it = [name for name in runners if not self._rights.why_not_run(principal, name)]
        clusters = candidate_clusters(named, open_to_it)
        for name in clusters:
            if refusal := self._rights.why_not_run(principal, name):
                raise Forbidden(refusal)
        return clusters

    async def _draft(self, principal: Principal, request: Request) -> Order:
        check(replace(request, command=("reservation",)) if request.reservation else request)
        check_kind(request)
        pollers = [self._fleet.poller(name) for name in request.clusters]
        if unfit := [poller.name for poller in pollers if not poller.backend.runs_jobs]:
            raise Invalid(f"{unfit[0]} is a list of hosts, with no scheduler to run jobs")
        script = request.script_base64 if request.script is None else request.script.encode()
        if request.script_path is not None:
            script = await self._read_script(pollers, request)
        if request.inputs:
            self._uploads.path(request.inputs)
        if refs := request.after + request.after_any:
            await self._references.details(refs)
        for name in request.after_services:
            if not find_service(self._ledger, name):
                raise NotFound(f"no service {name!r} is running")
        if request.reservation or request.is_step:
            check_holdable(request, pollers, self._fleet.settings.drivers)
        is_here = any(not poller.backend.settings.ssh for poller in pollers)
        request = replace(
            request,
            script=None,
            script_base64=None if script is None else cleaned(script),
            caller=request.caller if is_here else None,
        )
        owner = request.owner or principal.name
        class_ = class_for(self._fleet.settings.classes, request.kind, request.class_, owner)
        draft = new_order(request, owner, class_.name, pollers[0] if len(pollers) == 1 else None)
        check_needs(draft.needs)
        check_caps(draft, class_)
        return draft

    def _resolve(self, draft: Order, route: Route, *after: tuple[str, ...]) -> Submission:
        share = share_of(draft, self._fleet.settings.classes)
        return resolve(draft, route.poller, route.queue, share, *after)

    def _aimed(self, request: Request) -> Request:
        """What runs inside a reservation goes to that reservation's cluster."""
        if not request.inside:
            return request
        holder = self._ledger.orders.get(request.inside)
        if not (holder and holder.request.reservation and not holder.work.role) or holder.retiring:
            raise Invalid(f"{request.inside} is not a reservation that is being held")
        if not holder.work.cluster or request.clusters not in ((), (holder.work.cluster,)):
            raise Invalid(f"{request.inside} is on {holder.work.cluster or 'no cluster yet'}")
        return replace(request, clusters=(holder.work.cluster,))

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
