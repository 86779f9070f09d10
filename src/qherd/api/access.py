"""Who may call a route. One that does not say is for administrators of the whole server."""

from collections.abc import Sequence
from typing import Any

from qherd.api.common import Call, service_of
from qherd.model.errors import Forbidden
from qherd.model.principal import Role

ANYONE: dict[str, Any] = {"roles": None}
VIEWERS: dict[str, Any] = {"roles": {Role.VIEWER, Role.SUBMITTER, Role.ADMINISTRATOR}}
SUBMITTERS: dict[str, Any] = {"roles": {Role.SUBMITTER, Role.ADMINISTRATOR}}
ADMINISTRATORS: dict[str, Any] = {"roles": {Role.ADMINISTRATOR}}
"""Also those who are limited to some clusters."""


def visible(request: Call, named: Sequence[str] | None) -> Sequence[str]:
    """The named clusters, or else all that the caller may see. Empty is every cluster."""
    principal = request.user
    if hidden := [name for name in named or () if not principal.sees(name)]:
        raise Forbidden(f"this token is for {', '.join(principal.clusters)}, not {hidden[0]!r}")
    if named or not principal.clusters:
        return named or ()
    if present := [name for name in service_of(request).fleet.pollers if principal.sees(name)]:
        return present
    raise Forbidden(f"this token is for {', '.join(principal.clusters)}, which this server lacks")
