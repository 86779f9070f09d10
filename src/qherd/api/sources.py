"""Routes for node sources."""

from litestar import get, post
from litestar.params import FromPath

from qherd.api.common import Call, Clusters, Fresh, service_of
from qherd.model.observation import Scope
from qherd.model.source import Simulation, SimulationRequest, Source, SourceDecision


@get("/sources", summary="List node sources, with their nodes and decisions")
async def sources(request: Call, cluster: Clusters = None, fresh: Fresh = False) -> list[Source]:
    service = service_of(request)
    await service.views.look(cluster or (), Scope.ROUTINE, fresh)
    return [
        s for s in await service.sources.current() if not cluster or s.settings["watch"] in cluster
    ]


@post("/sources/{name:str}/pause", summary="Stop a source from deciding", status_code=200)
async def pause(request: Call, name: FromPath[str]) -> Source:
    return await service_of(request).sources.pause(name, request.user.name)


@post("/sources/{name:str}/resume", summary="Let a source decide again", status_code=200)
async def resume(request: Call, name: FromPath[str]) -> Source:
    return await service_of(request).sources.pause(name, None)


@post("/sources/{name:str}/dry-run", summary="Show what a source would do now", status_code=200)
async def dry_run(request: Call, name: FromPath[str]) -> SourceDecision:
    service = service_of(request)
    runner = await service.sources.runner(name)
    await service.views.look([runner.settings.watch], Scope.EVERYTHING, fresh=True)
    return await runner.dry_run()


@post("/sources/{name:str}/simulate", summary="Replay history through a policy", status_code=200)
async def simulate(request: Call, name: FromPath[str], data: SimulationRequest) -> Simulation:
    return await service_of(request).sources.simulate(name, data)


ROUTES = (sources, pause, resume, dry_run, simulate)
