"""Routes for node sources."""

from litestar import get, post
from litestar.params import FromPath
from msgspec.structs import replace

from qherd.api.access import ADMINISTRATORS, VIEWERS, visible
from qherd.api.auditing import UNAUDITED
from qherd.api.common import Call, Clusters, Fresh, service_of
from qherd.control.work.rights import check_sees
from qherd.model.observation import Scope
from qherd.model.source import Simulation, SimulationRequest, Source, SourceDecision


@get("/sources", summary="List node sources, with their nodes and decisions", opt=VIEWERS)
async def sources(request: Call, cluster: Clusters = None, fresh: Fresh = False) -> list[Source]:
    service, names = service_of(request), visible(request, cluster)
    await service.views.look(names, Scope.ROUTINE, fresh)
    found = await service.sources.current()
    return [_as_shown(request, s) for s in found if not names or s.settings["watch"] in names]


def _as_shown(request: Call, source: Source) -> Source:
    """The commands that start nodes, and a user's own policy's options, may hold secrets."""
    if request.user.runs_the_server:
        return source
    given = source.settings
    policy = {key: value for key, value in given["policy"].items() if key != "options"}
    infrastructure = {"kind": given["infrastructure"]["kind"]}
    shown = {"watch": given["watch"], "policy": policy, "infrastructure": infrastructure}
    return replace(source, settings=shown)


async def _check_sees(request: Call, name: str) -> None:
    runner = await service_of(request).sources.runner(name)
    check_sees(request.user, runner.settings.watch)


@post(
    "/sources/{name:str}/pause",
    summary="Stop a source from deciding",
    status_code=200,
    opt=ADMINISTRATORS,
)
async def pause(request: Call, name: FromPath[str]) -> Source:
    await _check_sees(request, name)
    return _as_shown(request, await service_of(request).sources.pause(name, request.user.name))


@post(
    "/sources/{name:str}/resume",
    summary="Let a source decide again",
    status_code=200,
    opt=ADMINISTRATORS,
)
async def resume(request: Call, name: FromPath[str]) -> Source:
    await _check_sees(request, name)
    return _as_shown(request, await service_of(request).sources.pause(name, None))


@post(
    "/sources/{name:str}/dry-run",
    summary="Show what a source would do now",
    status_code=200,
    opt=ADMINISTRATORS | UNAUDITED,
)
async def dry_run(request: Call, name: FromPath[str]) -> SourceDecision:
    await _check_sees(request, name)
    service = service_of(request)
    runner = await service.sources.runner(name)
    await service.views.look([runner.settings.watch], Scope.EVERYTHING, fresh=True)
    return await runner.dry_run()


@post(
    "/sources/{name:str}/simulate",
    summary="Replay history through a policy",
    status_code=200,
    opt=UNAUDITED,
)
async def simulate(request: Call, name: FromPath[str], data: SimulationRequest) -> Simulation:
    return await service_of(request).sources.simulate(name, data)


ROUTES = (sources, pause, resume, dry_run, simulate)
