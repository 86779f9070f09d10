"""Routes for classes and services. Services, reservations and drivers are submitted as work."""

from litestar import get, post
from litestar.params import FromPath

from qherd.api.common import Call, Clusters, Fresh, service_of
from qherd.control.admission import class_uses
from qherd.model.classes import ClassUse
from qherd.model.observation import Scope
from qherd.model.work import Scale, Work


@get("/classes", summary="List scheduling classes, each with its demand and use")
async def classes(request: Call, cluster: Clusters = None, fresh: Fresh = False) -> list[ClassUse]:
    service = service_of(request)
    await service.views.look(cluster or (), Scope.OWN_JOBS, fresh)
    await service.dispatcher.caught_up()
    orders = (o for o in service.ledger.orders.values() if not cluster or o.work.cluster in cluster)
    return class_uses(orders, service.fleet.settings.classes)


@post("/work/{work_id:str}/scale", summary="Set a service's number of instances", status_code=200)
async def scale(request: Call, work_id: FromPath[str], data: Scale) -> Work:
    return await service_of(request).dispatcher.supervisor.services.scale(work_id, data.instances)


ROUTES = (classes, scale)
