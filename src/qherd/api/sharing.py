"""Routes for classes and services. Services, reservations and drivers are submitted as work."""

from litestar import get, post
from litestar.params import FromPath

from qherd.api.access import SUBMITTERS, VIEWERS, visible
from qherd.api.auditing import note
from qherd.api.common import Call, Clusters, Fresh, service_of
from qherd.control.work.admission import class_uses
from qherd.model.classes import ClassUse
from qherd.model.observation import Scope
from qherd.model.work import Scale, Work


@get("/classes", summary="List scheduling classes, each with its demand and use", opt=VIEWERS)
async def classes(request: Call, cluster: Clusters = None, fresh: Fresh = False) -> list[ClassUse]:
    service, names = service_of(request), visible(request, cluster)
    await service.views.look(names, Scope.OWN_JOBS, fresh)
    await service.dispatcher.caught_up()
    orders = (o for o in service.ledger.orders.values() if not names or o.work.cluster in names)
    return class_uses(orders, service.fleet.settings.classes)


@post(
    "/work/{work_id:str}/scale",
    summary="Set a service's number of instances",
    status_code=200,
    opt=SUBMITTERS,
)
async def scale(request: Call, work_id: FromPath[str], data: Scale) -> Work:
    await service_of(request).rights.check_owns(request.user, [work_id])
    await note(request, f"{data.instances} instances")
    return await service_of(request).dispatcher.supervisor.services.scale(work_id, data.instances)


ROUTES = (classes, scale)
