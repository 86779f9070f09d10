"""Routes for alert rules."""

from collections.abc import Iterable

from litestar import get, post
from litestar.params import FromPath

from qherd.api.access import VIEWERS
from qherd.api.common import Call, service_of
from qherd.model.alert import Alert, Trial


def visible_alerts(request: Call, rules: Iterable[Alert]) -> list[Alert]:
    """A token for some clusters sees the rules that are confined to those."""
    sees = request.user.sees
    return [rule for rule in rules if all(map(sees, rule.filters.get("clusters", [None])))]


@get("/alerts", summary="List alert rules, each with its deliveries", opt=VIEWERS)
async def alerts(request: Call) -> list[Alert]:
    return visible_alerts(request, await service_of(request).alerts.current())


@post("/alerts/{name:str}/test", summary="Send a test to a rule's targets", status_code=200)
async def try_alert(request: Call, name: FromPath[str]) -> list[Trial]:
    return await service_of(request).alerts.test(name)


ROUTES = (alerts, try_alert)
