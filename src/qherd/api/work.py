"""Routes that submit jobs, act on them and read what they wrote."""

from typing import Annotated

from litestar import Response, get, post
from litestar.params import FromPath, FromQuery, QueryParameter
from litestar.response import Stream as Streamed
from msgspec.json import encode

from qherd.api import sharing
from qherd.api.access import SUBMITTERS, VIEWERS, visible
from qherd.api.auditing import UNAUDITED, note
from qherd.api.common import (
    LARGEST_NUMBER,
    Call,
    Clusters,
    Fresh,
    Limit,
    Names,
    Offset,
    States,
    service_of,
)
from qherd.control.work.outputs import pack_outputs
from qherd.model.errors import Forbidden
from qherd.model.observation import Scope
from qherd.model.principal import Role
from qherd.model.request import LARGEST_UPLOAD, Request, Stream
from qherd.model.work import (
    ActionRequest,
    ActionResult,
    Decision,
    Detail,
    Lookup,
    Plan,
    Work,
    WorkKind,
)

LARGEST_REF_LIST = 32 << 20

Patience = Annotated[
    float,
    QueryParameter(
        ge=0, le=3600, description="Seconds to wait for a job id, or for the reason for none."
    ),
]


@post("/work", summary="Submit one job", opt=SUBMITTERS)
async def submit(request: Call, data: Request, wait: Patience = 120) -> Work:
    [work] = await _submit(request, [data], wait)
    return work


@post(
    "/work/bulk", summary="Submit many jobs; if any request is wrong, none is taken", opt=SUBMITTERS
)
async def submit_many(request: Call, data: list[Request], wait: Patience = 120) -> list[Work]:
    return await _submit(request, data, wait)


async def _submit(request: Call, requests: list[Request], patience: float) -> list[Work]:
    service = service_of(request)
    works = await service.intake.accept(request.user, requests)
    await note(request, [work.id for work in works])
    return await service.dispatcher.dispatched(works, patience)


@post(
    "/work/dry-run",
    summary="Show what a request would send",
    status_code=200,
    opt=SUBMITTERS | UNAUDITED,
)
async def dry_run(request: Call, data: Request) -> Plan:
    [plan] = await service_of(request).intake.plan(request.user, [data])
    return plan


@get("/work", summary="List what qherd was asked to run, the newest first", opt=VIEWERS)
async def work(
    request: Call,
    cluster: Clusters = None,
    states: States = None,
    kind: FromQuery[list[WorkKind] | None] = None,
    owner: Names = None,
    fresh: Fresh = False,
    limit: Limit = None,
    offset: Offset = 0,
) -> list[Work]:
    service = service_of(request)
    await service.views.look_back(visible(request, cluster), Scope.OWN_JOBS, fresh)
    await service.dispatcher.caught_up()
    return await service.views.work(
        clusters=visible(request, cluster),
        unrouted_of=None if cluster else request.user.name,
        states=states or (),
        kinds=kind or (),
        owners=owner or (),
        limit=limit,
        offset=offset,
    )


@post(
    "/work/{work_id:str}/decision", summary="Decide unsettled work", status_code=200, opt=SUBMITTERS
)
async def decide(request: Call, work_id: FromPath[str], data: Decision) -> Work:
    await service_of(request).rights.check_owns(request.user, [work_id])
    if data.job and request.user.role is not Role.ADMINISTRATOR:
        raise Forbidden("only an administrator may say that a job belongs to some work")
    await note(request, data.choice, data.job or ())
    return await service_of(request).dispatcher.decide(work_id, data)


@post(
    "/uploads",
    summary="Upload input files as a tar archive",
    request_max_body_size=LARGEST_UPLOAD,
    opt=SUBMITTERS,
)
async def upload(request: Call) -> dict[str, str]:
    return {"id": await service_of(request).uploads.receive(request.stream())}


@get(
    "/work/{work_id:str}/outputs",
    summary="Fetch the work's outputs as a tar archive",
    description="X-Missing lists, in JSON, the positions of those that do not exist.",
    media_type="application/x-tar",
    opt=SUBMITTERS,
)
async def outputs(request: Call, work_id: FromPath[str]) -> Streamed:
    service = service_of(request)
    await service.rights.check_owns(request.user, [work_id])
    [work] = await service.ledger.get([work_id])
    sizes, archive = await pack_outputs(service.fleet, work)
    missing = [position for position, size in enumerate(sizes) if size is None]
    headers = {"X-Missing": encode(missing).decode(), "X-Rough-Size": str(sum(filter(None, sizes)))}
    return Streamed(archive, media_type="application/x-tar", headers=headers)


@post(
    "/actions",
    summary="Cancel, hold or release, with a result for each job",
    status_code=200,
    request_max_body_size=LARGEST_REF_LIST,
    opt=SUBMITTERS,
)
async def act(request: Call, data: ActionRequest) -> list[ActionResult]:
    service = service_of(request)
    await note(request, data.action, data.refs)
    await service.rights.check_owns(request.user, data.refs)
    results = await service.actions.act(data.action, data.refs)
    await service.dispatcher.caught_up()
    return results


@post(
    "/lookup",
    summary="Show many jobs at once, or wait for any to change",
    status_code=200,
    request_max_body_size=LARGEST_REF_LIST,
    opt=VIEWERS | UNAUDITED,
)
async def lookup(request: Call, data: Lookup) -> list[Detail]:
    await service_of(request).rights.check_sees(request.user, data.refs)
    return await service_of(request).await_change(data.refs, data.wait)


@get(
    "/jobs/{ref:str}/output",
    summary="Read up to 8 MB of a job's output",
    description="X-Offset says where the bytes start. X-Size is absent until the file exists.",
    media_type="application/octet-stream",
    opt=SUBMITTERS,
)
async def output(
    request: Call,
    ref: FromPath[str],
    stream: FromQuery[Stream] = "stdout",
    offset: Annotated[
        int,
        QueryParameter(
            ge=-LARGEST_NUMBER, le=LARGEST_NUMBER, description="From the end if negative."
        ),
    ] = 0,
) -> Response[bytes]:
    await service_of(request).rights.check_owns(request.user, [ref])
    excerpt = await service_of(request).logs.read(ref, stream, offset)
    headers = {"X-Offset": str(excerpt.offset)}
    if excerpt.size is not None:
        headers["X-Size"] = str(excerpt.size)
    return Response(excerpt.data, media_type="application/octet-stream", headers=headers)


ROUTES = (
    submit,
    submit_many,
    dry_run,
    work,
    decide,
    upload,
    outputs,
    act,
    lookup,
    output,
    *sharing.ROUTES,
)
