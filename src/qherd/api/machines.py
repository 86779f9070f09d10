"""Routes about nodes."""

from typing import Annotated

from litestar import Response, delete, get, post
from litestar.exceptions import HTTPException
from litestar.params import FromPath, FromQuery, QueryParameter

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
from qherd.cache.query import sort_records
from qherd.machines.report import pack
from qherd.machines.view import trouble_first
from qherd.model.cluster import Node, NodeStatus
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


@get("/nodes", summary="List nodes, those in trouble first")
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
        for node in await service_of(request).machines.nodes(cluster or (), name or (), fresh)
        if (not status or node.status in status)
        and (not queue or not set(queue).isdisjoint(node.queues))
    ]
    found = sort_records(found, Node, sort) if sort else trouble_first(found)
    return listing(page_of(found, limit, offset), len(found))


@get("/node-totals", summary="Count nodes by status, and total the figures of those that are up")
async def totals(request: Call, cluster: Clusters = None, fresh: Fresh = False) -> NodeTotals:
    return await service_of(request).machines.totals(cluster or (), fresh)


@get("/nodes/{ref:str}", summary="Show a node with its jobs, GPUs and aliens")
async def node(request: Call, ref: FromPath[str], fresh: Fresh = False) -> NodeDetail:
    return await service_of(request).machines.detail(request.user, ref, fresh)


@delete("/nodes/{ref:str}", summary="Forget a node's heartbeats, and the node if it is not listed")
async def forget(request: Call, ref: FromPath[str]) -> None:
    await service_of(request).machines.forget(ref)


@delete("/nodes/{ref:str}/aliens/{pid:int}", summary="End an alien process", status_code=200)
async def end_alien(
    request: Call,
    ref: FromPath[str],
    pid: FromPath[int],
    force: Annotated[bool, QueryParameter(description="SIGKILL rather than SIGTERM.")] = False,
) -> AlienEnding:
    return await service_of(request).machines.end_alien(ref, pid, force)


@get("/processes", summary="List your processes on the probed nodes, another user's, or aliens")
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
        request.user, cluster or (), node or (), user or (), aliens, fresh
    )
    found = sort_records(found, Process, sort) if sort else found
    return listing(page_of(found, limit, offset), len(found))


@post("/drain", summary="Keep new jobs off nodes", status_code=200)
async def drain(request: Call, data: Drain) -> list[Node]:
    return await service_of(request).machines.set_offline(data.nodes, data.reason)


@post("/resume", summary="Let jobs back on to nodes", status_code=200)
async def resume(request: Call, data: Resumption) -> list[Node]:
    return await service_of(request).machines.set_offline(data.nodes, None)


@post(
    "/heartbeats",
    summary="Report a node's state",
    description="The body is the probe's output. An agent's token opens this route alone.",
    status_code=200,
    request_max_body_size=LARGEST_REPORT,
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
    try:
        message = await request.body()
    except HTTPException as error:
        if error.status_code == 413:
            error.detail = f"the heartbeat is larger than the limit of {LARGEST_REPORT >> 20} MB"
        raise
    packed = message if compressed else pack(message)
    machines = service_of(request).machines
    return await machines.heartbeat(request.user, cluster, node, packed, may_end)


@post(
    "/clusters/{name:str}/agent-token",
    summary="Get the token with which a cluster's agents send heartbeats",
    status_code=200,
)
async def agent_token(
    request: Call,
    name: FromPath[str],
    renew: Annotated[bool, QueryParameter(description="Revoke the old one.")] = False,
) -> dict[str, str]:
    service = service_of(request)
    await service.fleet.select([name])
    return {"token": service.agent_tokens.issue(name, renew)}


ROUTES = (nodes, totals, node, forget, end_alien, processes, drain, resume, heartbeat, agent_token)
