"""Routes that sum things up for the page."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Annotated

from litestar import Response, get
from litestar.params import FromPath, FromQuery, QueryParameter
from litestar.response import Stream
from msgspec.json import encode

from qherd.api import charts
from qherd.api.access import VIEWERS, visible
from qherd.api.common import (
    LONGEST_SEARCH,
    Call,
    Clusters,
    Limit,
    Names,
    Offset,
    Sort,
    listing,
    page_of,
    service_of,
)
from qherd.cache.ordering import sort_records
from qherd.control.summaries.changes import follow_changes
from qherd.control.summaries.nodes import chosen, node_maps, rooms
from qherd.control.summaries.story import story
from qherd.machines.view import totals_of, trouble_first
from qherd.model.cluster import Node
from qherd.model.observation import Scope
from qherd.model.principal import Role
from qherd.model.summary import Choice, Condition, NodeMaps, QueueRoom, Story
from qherd.model.work import Work
from qherd.store.charts import count_work

Search = Annotated[
    str, QueryParameter(max_length=LONGEST_SEARCH, description="Words to find, in any case.")
]


@get(
    "/page/changes",
    summary="Follow the clusters' status, and which topics change, as server-sent events",
    media_type="text/event-stream",
    opt=VIEWERS,
)
async def changes(request: Call) -> Stream:
    async def messages() -> AsyncIterator[bytes]:
        async for found in follow_changes(service_of(request), request.user):
            yield b"data: %s\n\n" % encode(found)

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return Stream(messages(), media_type="text/event-stream", headers=headers)


@get("/page/choices", summary="List each cluster's queues, and if you may submit", opt=VIEWERS)
async def choices(request: Call) -> list[Choice]:
    service, principal = service_of(request), request.user
    return [
        Choice(
            poller.name,
            poller.snapshot.shown_queues,
            may_submit=principal.role is not Role.VIEWER
            and poller.backend.runs_jobs
            and not service.rights.why_not_run(principal, poller.name),
        )
        for poller in await service.fleet.select(visible(request, None))
    ]


@get("/page/queues", summary="List queues with the room that is left on their nodes", opt=VIEWERS)
async def queue_rooms(request: Call, cluster: Clusters = None) -> list[QueueRoom]:
    pollers = await service_of(request).fleet.select(visible(request, cluster))
    for poller in pollers:
        poller.note_reader()
    return [
        QueueRoom(queue, rooms(poller.snapshot).get(queue.name))
        for poller in pollers
        for queue in poller.snapshot.shown_queues
    ]


@get("/page/jobs/{ref:str}", summary="Show a known job or work with its timeline", opt=VIEWERS)
async def job_story(request: Call, ref: FromPath[str]) -> Story:
    return await story(service_of(request), request.user, ref)


@get("/page/node-map", summary="Give every node's condition and load, in columns", opt=VIEWERS)
async def node_map(request: Call, cluster: Clusters = None, queue: Names = None) -> NodeMaps:
    machines = service_of(request).machines
    found = chosen(await _nodes(request, cluster), queue or (), (), "")
    if queue:
        totals = await asyncio.to_thread(totals_of, found)
    else:
        totals = await machines.totals(visible(request, cluster), fresh=False)
    return NodeMaps(totals, await asyncio.to_thread(node_maps, found))


@get("/page/nodes", summary="Search nodes, those in trouble first", opt=VIEWERS)
async def node_rows(
    request: Call,
    cluster: Clusters = None,
    queue: Names = None,
    condition: FromQuery[list[Condition] | None] = None,
    search: Search = "",
    sort: Sort = None,
    limit: Limit = None,
    offset: Offset = 0,
) -> Response[list[Node]]:
    found = chosen(await _nodes(request, cluster), queue or (), condition or (), search)
    found = sort_records(found, Node, sort) if sort else trouble_first(found)
    return listing(page_of(found, limit, offset), len(found))


async def _nodes(request: Call, clusters: Sequence[str] | None) -> list[Node]:
    return await service_of(request).machines.nodes(visible(request, clusters), (), fresh=False)


@get("/page/work-counts", summary="Count work by state", opt=VIEWERS)
async def work_counts(request: Call, cluster: Clusters = None) -> dict[str, int]:
    service, names = service_of(request), visible(request, cluster)
    await service.dispatcher.caught_up()
    return await service.journal.load(lambda connection: count_work(connection, names))


@get(
    "/page/holdings",
    summary="List unfinished services and reservations, and what runs as part of them",
    opt=VIEWERS,
)
async def holdings(request: Call, cluster: Clusters = None) -> list[Work]:
    service, names = service_of(request), visible(request, cluster)
    await service.views.look(names, Scope.OWN_JOBS, fresh=False)
    await service.dispatcher.caught_up()
    works = (order.work for order in service.ledger.orders.values())
    return [w for w in works if (w.kind != "job" or w.role) and (not names or w.cluster in names)]


ROUTES = (
    changes,
    choices,
    queue_rooms,
    job_story,
    node_map,
    node_rows,
    work_counts,
    holdings,
    *charts.ROUTES,
)
