"""All that a job's page tells."""

from msgspec.structs import replace

from qherd.control.service import Service
from qherd.model.errors import Forbidden
from qherd.model.principal import Principal, Role
from qherd.model.summary import Story, Turn
from qherd.store.charts import turns_of

_CLOCKS_DIFFER = 60.0


async def story(service: Service, principal: Principal, ref: str) -> Story:
    await service.rights.check_sees(principal, [ref])
    await service.dispatcher.caught_up()
    # A search polls, and a page reads again after each poll.
    [detail] = await service.references.details([ref], search=False)
    turns = []
    if detail.job:
        job = detail.job.job
        if not detail.work:
            works = (order.work for order in service.ledger.orders.values())
            its = (w for w in works if (w.cluster, w.job) == (job.cluster, job.parent or job.id))
            detail = replace(detail, work=next(its, None))
        born = job.submitted_at.timestamp() - _CLOCKS_DIFFER if job.submitted_at else 0
        events = await service.journal.load(lambda c: turns_of(c, job.cluster, job.id, born))
        turns = [Turn(event.at, event.kind.removeprefix("job.")) for event in events]
    return Story(detail=detail, turns=turns, is_own=await _is_own(service, principal, ref))


async def _is_own(service: Service, principal: Principal, ref: str) -> bool:
    try:
        await service.rights.check_owns(principal, [ref])
    except Forbidden:
        return False
    return principal.role is not Role.VIEWER
