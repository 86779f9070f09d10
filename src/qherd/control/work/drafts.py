"""New work of each kind, whether a caller asks for it or a service or driver needs it."""

import secrets
from collections.abc import Sequence

from msgspec.structs import asdict, replace

from qherd.config import DriverSettings
from qherd.control.clusters.poller import Poller
from qherd.control.work.submission import needs_of
from qherd.model.errors import Invalid
from qherd.model.request import Options, Request, Workers, overlaid
from qherd.model.units import format_size, now
from qherd.model.work import Order, Work, WorkState
from qherd.planning.requests import script_name
from qherd.schedulers.allocations import stepping

_SIZES = ("cpus", "gpus", "memory", "nodes", "native")
_OF_JOBS = ("array", "retries", "inputs", "preemptable")
_MEANINGLESS = {
    "service": ("outputs", "script", "script_base64", "script_path", *_OF_JOBS),
    "reservation": ("outputs", "command", "script", "script_base64", "script_path", *_OF_JOBS),
    "driver": (*_SIZES, *_OF_JOBS, "queues"),
    "inside": (*_SIZES, *_OF_JOBS, "queues", "queue", "account"),
}


def check_kind(request: Request) -> None:
    kinds = [kind for kind in _MEANINGLESS if getattr(request, kind)]
    if len(kinds) > 1:
        raise Invalid(f"a request cannot have both {kinds[0]} and {kinds[1]}")
    for kind in kinds:
        if given := [name for name in _MEANINGLESS[kind] if getattr(request, name)]:
            raise Invalid(f"{given[0]} cannot be given with {kind}")
    if request.service and not request.name:
        raise Invalid("a service needs a name")
    if request.service and request.service.health and len(request.clusters) > 1:
        raise Invalid("a service with a health command needs one cluster")


def check_holdable(request: Request, pollers: Sequence[Poller], drivers: DriverSettings) -> None:
    for poller in pollers:
        if scheduler := poller.snapshot.cluster.scheduler:
            stepping(scheduler)
    if not request.driver:
        return
    if len(pollers) > 1:
        raise Invalid("a driver needs one cluster")
    if not (request.time or pollers[0].backend.is_embedded):
        raise Invalid("a driver needs a time limit, to be put in a reservation that outlasts it")
    if request.driver.slices > (most := drivers.reservation // drivers.slice):
        raise Invalid(
            f"a reservation for drivers has {most} slices of {format_size(drivers.slice)}"
        )


def new_order(
    request: Request, owner: str, class_name: str, sole: Poller | None, **facts: object
) -> Order:
    """`sole` is the cluster, if there is no choice of one; `facts` are further fields of the work."""
    if request.reservation and not request.name:
        request = replace(request, name="reservation")
    needs = needs_of(request, sole.snapshot.cluster.scheduler if sole else None)
    is_supervised = request.service or request.is_step
    work = Work(
        id="",
        kind=request.kind,
        class_=class_name,
        role="driver" if request.driver else "step" if request.inside else None,
        owner=owner,
        name=needs.name or script_name(request),
        key=request.key,
        cluster=sole.name if sole else None,
        queue=needs.queue or (request.queues[0] if len(request.queues) == 1 else None),
        state=WorkState.PENDING if is_supervised else WorkState.WAITING,
        retries=request.retries,
        instances=request.service.instances if request.service else None,
        healthy=0 if request.service else None,
        slices=request.driver.slices if request.driver else None,
        outputs=request.outputs,
        created_at=now(),
    )
    mailbox = new_mailbox() if request.reservation else None
    return Order(work=replace(work, **facts), request=request, needs=needs, mailbox=mailbox)


def new_mailbox() -> str:
    return f"live-{secrets.token_hex(12)}"


def worker_request(driver: Order, workers: Workers, number: int, host: str) -> Request:
    parent = driver.request
    name = f"{driver.work.name[:150]}-worker"
    inherited = Options(name=name, queue=parent.queue, account=parent.account, time=parent.time)
    return Request(
        **asdict(overlaid(inherited, workers)),
        command=workers.command,
        clusters=parent.clusters,
        env=parent.env | {"QHERD_DRIVER_HOST": host, "QHERD_WORKER": str(number)},
        chdir=parent.chdir,
        caller=parent.caller,
        class_=parent.class_,
        owner=parent.owner,
    )
