"""Prometheus metrics."""

from litestar import Response, get

from qherd.api.access import VIEWERS
from qherd.api.alerts import visible_alerts
from qherd.api.common import Call, service_of


@get("/metrics", summary="Prometheus metrics", media_type="text/plain", opt=VIEWERS)
async def metrics(request: Call) -> Response[bytes]:
    # A server that nobody scrapes does without the library.
    from qherd.control.metrics import Metrics

    service, state = service_of(request), request.app.state
    if "metrics" not in state:
        state.metrics = Metrics(service)
    text = await state.metrics.scrape(request.user, visible_alerts(request, service.alerts.known()))
    return Response(text, media_type="text/plain; version=0.0.4")


ROUTES = (metrics,)
