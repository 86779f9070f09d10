"""Routes that reduce history to what a chart can show."""

from typing import Annotated

from litestar import get
from litestar.params import FromPath, QueryParameter

from qherd.api.access import VIEWERS, visible
from qherd.api.common import Call, Clusters, Names, service_of
from qherd.control.summaries.series import queue_charts, source_chart
from qherd.control.summaries.waits import waits
from qherd.control.work.rights import check_sees
from qherd.model.summary import Chart, Waits
from qherd.model.units import LONGEST_DURATION, now

_POINTS = 360
_DAY = 86_400

Span = Annotated[int, QueryParameter(ge=60, le=LONGEST_DURATION, description="Seconds until now.")]
Points = Annotated[int, QueryParameter(ge=2, le=_POINTS)]
Name = Annotated[str, QueryParameter()]


@get("/page/queue-history", summary="Give a cluster's queues' figures over time", opt=VIEWERS)
async def queue_history(
    request: Call, cluster: Name, queue: Names = None, span: Span = _DAY, points: Points = _POINTS
) -> dict[str, Chart]:
    service = service_of(request)
    [poller] = await service.fleet.select(visible(request, [cluster]))
    poller.note_reader()
    state, shown = poller.cluster, poller.snapshot.shown_queues
    names = [own.name for own in shown if not queue or own.name in queue]
    return await service.journal.load(
        lambda connection: queue_charts(connection, state, names, now().timestamp(), span, points)
    )


@get("/page/waits", summary="Sum up how long jobs waited to start", opt=VIEWERS)
async def waiting_times(
    request: Call, cluster: Clusters = None, queue: Names = None, span: Span = _DAY
) -> Waits:
    service = service_of(request)
    snapshots = [p.snapshot for p in await service.fleet.select(visible(request, cluster))]
    return await service.journal.load(
        lambda connection: waits(connection, snapshots, queue or (), now().timestamp(), span)
    )


@get("/page/sources/{name:str}", summary="Give a source's demand and nodes over time", opt=VIEWERS)
async def source_history(request: Call, name: FromPath[str], span: Span = _DAY) -> Chart:
    service = service_of(request)
    watch = (await service.sources.runner(name)).settings.watch
    check_sees(request.user, watch)
    poller = service.fleet.pollers.get(watch)
    watched = poller.cluster if poller else None
    return await service.journal.load(
        lambda c: source_chart(c, name, watched, now().timestamp(), span, _POINTS)
    )


ROUTES = (queue_history, waiting_times, source_history)
