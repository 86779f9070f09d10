"""Routes about nodes."""

from typing import Annotated

from litestar import Response, delete, get, post
from litestar.params import FromPath, FromQuery, QueryParameter

from qherd.api.access import ADMINISTRATORS, AGENTS, VIEWERS, visible, visible_node
from qherd.api.auditing import UNAUDITED, note
from qherd.api.common import (
    Call,
    Clusters,
    Fresh,
    Limit,
    Names,
    Offset,
    Sort,
    listing,
    page_of,
    service_of,
)
from qherd.cache.ordering import sort_records
from qherd.machines.report import pack
from qherd.machines.view import trouble_first
from qherd.model.cluster import LOCAL, Node, NodeStatus
from qherd.model.machine import (
    LARGEST_REPORT,
    AlienEnding,
    Drain,
    HeartbeatAnswer,
    NodeDetail,
    NodeTotals,
    Process,
    Resumption,
)

Nodes = Annotated[
    list[str] | None, QueryParameter(description="Names, addresses or ranges; may be repeated.")
]


@get("/nodes", summary="List nodes, those in trouble first", opt=VIEWERS)
async def nodes(
    request: Call,
    cluster: Clusters = None,
    name: Nodes = None,
    queue: Names = None,
    status: FromQuery[list[NodeStatus] | None] = None,
    fresh: Fresh = False,
    sort: Sort = None,
    limit: Limit = None,
    offset: Offset = 0,
) -> Response[list[Node]]:
    found = [
        node
        for node in await service_of(request).machines.nodes(
            visible(request, cluster), name or (), fresh
        )
        if (not status or node.status in status)
        and (not queue or not set(queue).isdisjoint(node.queues))
    ]
    found = sort_records(found, Node, sort) if sort else trouble_first(found)
    return listing(page_of(found, limit, offset), len(found))


@get(
    "/node-totals",
    summary="Count nodes by status, and total the figures of those that are up",
    opt=VIEWERS,
)
async def totals(request: Call, cluster: Clusters = None, fresh: Fresh = False) -> NodeTotals:
    return await service_of(request).machines.totals(visible(request, cluster), fresh)


@get("/nodes/{ref:str}", summary="Show a node with its jobs, GPUs and aliens", opt=VIEWERS)
async def node(request: Call, ref: FromPath[str], fresh: Fresh = False) -> NodeDetail:
    return await service_of(request).machines.detail(
        request.user, visible_node(request, ref), fresh
    )


@delete(
    "/nodes/{ref:str}",
    summary="Forget a node's heartbeats, and the node if it is not listed",
    opt=ADMINISTRATORS,
)
async def forget(request: Call, ref: FromPath[str]) -> None:
    await service_of(request).machines.forget(visible_node(request, ref))


@delete(
    "/nodes/{ref:str}/aliens/{pid:int}",
    summary="End an alien process",
    status_code=200,
    opt=ADMINISTRATORS,
)
async def end_alien(
    request: Call,
    ref: FromPath[str],
    pid: FromPath[int],
    force: Annotated[bool, QueryParameter(description="SIGKILL rather than SIGTERM.")] = False,
) -> AlienEnding:
    return await service_of(request).machines.end_alien(visible_node(request, ref), pid, force)


@get(
    "/processes",
    summary="List your processes on the probed nodes, another user's, or aliens",
    opt=VIEWERS,
)
async def processes(
    request: Call,
    cluster: Clusters = None,
    node: Nodes = None,
    user: Names = None,
    aliens: Annotated[bool, QueryParameter(description="Only aliens, of any user.")] = False,
    fresh: Fresh = False,
    sort: Sort = None,
    limit: Limit = None,
    offset: Offset = 0,
) -> Response[list[Process]]:
    found = await service_of(request).machines.processes(
        request.user, visible(request, cluster), node or (), user or (), aliens, fresh
    )
    found = sort_records(found, Process, sort) if sort else found
    return listing(page_of(found, limit, offset), len(found))


@post("/drain", summary="Keep new jobs off nodes", status_code=200, opt=ADMINISTRATORS)
async def drain(request: Call, data: Drain) -> list[Node]:
    await note(request, data.nodes, f"({data.reason})")
    refs = [visible_node(request, ref) for ref in data.nodes]
    return await service_of(request).machines.set_offline(refs, data.reason)


@post("/resume", summary="Let jobs back on to nodes", status_code=200, opt=ADMINISTRATORS)
async def resume(request: Call, data: Resumption) -> list[Node]:
    await note(request, data.nodes)
    refs = [visible_node(request, ref) for ref in data.nodes]
    return await service_of(request).machines.set_offline(refs, None)


@post(
    "/heartbeats",
    summary="Report a node's state",
    description="The body is the probe's output. An agent's token opens this route alone.",
    status_code=200,
    request_max_body_size=LARGEST_REPORT,
    opt=AGENTS | UNAUDITED,
)
async def heartbeat(
    request: Call,
    cluster: Annotated[str | None, QueryParameter(description="Else the token's own.")] = None,
    node: Annotated[str | None, QueryParameter(description="Else the host's own name.")] = None,
    may_end: Annotated[bool, QueryParameter(description="The sender takes signals.")] = False,
    compressed: Annotated[
        bool, QueryParameter(description="The body is in zlib's format.")
    ] = False,
) -> HeartbeatAnswer:
    message = await request.body()
    packed = message if compressed else pack(message)
    [cluster, *_] = visible(request, [cluster] if cluster else None) or [LOCAL]
    return await service_of(request).machines.heartbeat(cluster, node, packed, may_end)


ROUTES = (nodes, totals, node, forget, end_alien, processes, drain, resume, heartbeat)
