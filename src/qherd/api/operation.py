"""Routes that set up and run the server itself."""

import os

from litestar import delete, get, post
from litestar.params import FromPath, FromQuery

from qherd import __version__
from qherd.api.access import ADMINISTRATORS, VIEWERS, visible
from qherd.api.auditing import VITAL, note
from qherd.api.common import Call, service_of
from qherd.control.clusters.doctor import examine
from qherd.control.clusters.recording import record
from qherd.control.enrolment import add_cluster, remove_cluster
from qherd.model.cluster import Check, Cluster, NewCluster, ServerInfo
from qherd.model.errors import Invalid
from qherd.model.observation import Scope
from qherd.model.recording import Recording


@get("/server", summary="Show the server's version and the state of its configuration", opt=VIEWERS)
async def server(request: Call) -> ServerInfo:
    service = service_of(request)
    await service.fleet.reload()
    error = service.fleet.config_error
    if error and not request.user.runs_the_server:
        error = "the file has a fault, which an administrator can see"
    return ServerInfo(
        version=__version__,
        pid=os.getpid(),
        config_file=str(service.home.config_file),
        config_error=error,
        seq=service.journal.seq,
    )


@post("/server/stop", summary="Stop the server; jobs run on", status_code=204, opt=VITAL)
async def stop(request: Call, keep_logins: FromQuery[bool] = False) -> None:
    service_of(request).stop(keep_logins)


@post("/clusters", summary="Add a cluster to the configuration, detecting its scheduler")
async def add(request: Call, data: NewCluster) -> Cluster:
    await note(request, data.name, data.ssh or ())
    return await add_cluster(service_of(request).fleet, data)


@delete("/clusters/{name:str}", summary="Remove a cluster from the configuration")
async def remove(request: Call, name: FromPath[str]) -> None:
    service = service_of(request)
    await remove_cluster(service.fleet, service.ledger, name)


@post(
    "/clusters/{name:str}/login",
    summary="Get the ssh command that logs in from a terminal on the server's machine",
    description="It is empty if there is a connection already.",
    status_code=200,
    opt=VITAL,
)
async def login(request: Call, name: FromPath[str]) -> list[str]:
    [poller] = await service_of(request).fleet.select(visible(request, [name]))
    if not poller.backend.settings.ssh:
        raise Invalid(f"{name} is on this machine, and needs no login")
    return await poller.backend.channel.login_argv() or []


@post(
    "/clusters/{name:str}/poll",
    summary="Poll now, as after a login",
    status_code=200,
    opt=ADMINISTRATORS | VITAL,
)
async def poll(request: Call, name: FromPath[str]) -> Cluster:
    [poller] = await service_of(request).fleet.select(visible(request, [name]))
    await poller.refresh(Scope.ROUTINE, spaced=False)
    return poller.cluster


@post(
    "/clusters/{name:str}/doctor",
    summary="Try each step of reaching a cluster",
    status_code=200,
    opt=ADMINISTRATORS | VITAL,
)
async def doctor(request: Call, name: FromPath[str]) -> list[Check]:
    [poller] = await service_of(request).fleet.select(visible(request, [name]))
    return await examine(poller)


@post(
    "/clusters/{name:str}/recording",
    summary="Record a cluster's answers for a bug report",
    description="Environments are removed and names replaced. Read it before you share it.",
    status_code=200,
    opt=ADMINISTRATORS,
)
async def recording(request: Call, name: FromPath[str]) -> Recording:
    [poller] = await service_of(request).fleet.select(visible(request, [name]))
    return await record(poller.backend, list(poller.snapshot.jobs.values()))


ROUTES = (server, stop, add, remove, login, poll, doctor, recording)
