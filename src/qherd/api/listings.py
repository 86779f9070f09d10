"""Routes that look."""

from typing import Annotated

from litestar import Response, get
from litestar.params import FromPath, QueryParameter

from qherd.api.access import VIEWERS, visible
from qherd.api.common import (
    LONGEST_SEARCH,
    Call,
    Clusters,
    Everyone,
    Fresh,
    Limit,
    Names,
    Offset,
    Since,
    Sort,
    States,
    in_utc,
    listing,
    page_of,
    service_of,
)
from qherd.cache.ordering import sort_records
from qherd.cache.query import JobFilter, job_states, with_time_left
from qherd.control.work.rights import own_work_only
from qherd.model.cluster import Cluster, Queue, QueueSample
from qherd.model.job import Job
from qherd.model.work import Detail
from qherd.store.reader import Page


@get(
    "/clusters", summary="List clusters, each with its status and the time of its data", opt=VIEWERS
)
async def clusters(
    request: Call,
    cluster: Clusters = None,
    fresh: Fresh = False,
    sort: Sort = None,
    limit: Limit = None,
    offset: Offset = 0,
) -> Response[list[Cluster]]:
    found = await service_of(request).views.clusters(visible(request, cluster), fresh)
    found = sort_records(found, Cluster, sort) if sort else found
    return listing(page_of(found, limit, offset), len(found))


@get("/queues", summary="List queues", opt=VIEWERS)
async def queues(
    request: Call,
    cluster: Clusters = None,
    name: Names = None,
    fresh: Fresh = False,
    sort: Sort = None,
    limit: Limit = None,
    offset: Offset = 0,
) -> Response[list[Queue]]:
    found = await service_of(request).views.queues(visible(request, cluster), fresh)
    found = [queue for queue in found if not name or queue.name in name]
    found = sort_records(found, Queue, sort) if sort else found
    return listing(page_of(found, limit, offset), len(found))


@get("/jobs", summary="List active and lately ended jobs", opt=VIEWERS)
async def jobs(
    request: Call,
    cluster: Clusters = None,
    everyone: Everyone = False,
    user: Names = None,
    states: States = None,
    queue: Names = None,
    name: Annotated[
        str | None,
        QueryParameter(max_length=LONGEST_SEARCH, description="`*` and `?` are wildcards."),
    ] = None,
    search: Annotated[
        str | None,
        QueryParameter(max_length=LONGEST_SEARCH, description="Words to find, in any case."),
    ] = None,
    parent: Annotated[str | None, QueryParameter(description="Only this array's tasks.")] = None,
    fold: Annotated[bool, QueryParameter(description="One row per array and state.")] = False,
    fresh: Fresh = False,
    sort: Sort = None,
    limit: Limit = None,
    offset: Offset = 0,
) -> Response[list[Job]]:
    wanted = JobFilter(
        everyone=everyone,
        owner=own_work_only(request.user),
        users=tuple(user or ()),
        states=job_states(states or ()),
        queues=tuple(queue or ()),
        name=name,
        search=search,
        parent=parent,
        fold=fold,
        sort=sort,
    )
    views, now = service_of(request).views, service_of(request).fleet.now
    page, total = await views.jobs(visible(request, cluster), wanted, fresh, Page(limit, offset))
    return listing(page, total, lambda rows: with_time_left(rows, now))


@get("/jobs/{ref:str}", summary="Show a job, an array or work, and why it waits", opt=VIEWERS)
async def job(request: Call, ref: FromPath[str], fresh: Fresh = False) -> Detail:
    service = service_of(request)
    await service.rights.check_sees(request.user, [ref])
    if fresh:
        await service.references.refresh(ref)
        await service.dispatcher.caught_up()
    [detail] = await service.references.details([ref])
    return detail


@get("/history/jobs", summary="List ended jobs, the newest first", opt=VIEWERS)
async def job_history(
    request: Call,
    cluster: Clusters = None,
    everyone: Everyone = False,
    user: Names = None,
    states: States = None,
    queue: Names = None,
    since: Since = None,
    fresh: Fresh = False,
    limit: Limit = 1000,
    offset: Offset = 0,
) -> list[Job]:
    wanted = JobFilter(
        everyone=everyone,
        owner=own_work_only(request.user),
        users=tuple(user or ()),
        states=job_states(states or ()),
        queues=tuple(queue or ()),
    )
    views = service_of(request).views
    return await views.history(
        visible(request, cluster), wanted, in_utc(since), Page(limit, offset), fresh
    )


@get(
    "/history/queues",
    summary="List each change in the queues' figures, the newest first",
    opt=VIEWERS,
)
async def queue_history(
    request: Call,
    cluster: Clusters = None,
    queue: Names = None,
    since: Since = None,
    fresh: Fresh = False,
    limit: Limit = 1000,
    offset: Offset = 0,
) -> list[QueueSample]:
    views, page = service_of(request).views, Page(limit, offset)
    return await views.queue_history(
        visible(request, cluster), queue or (), in_utc(since), page, fresh
    )


ROUTES = (clusters, queues, jobs, job, job_history, queue_history)
