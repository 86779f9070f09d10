"""Who may call a route. One that does not say is for administrators of the whole server."""

from collections.abc import Sequence
from typing import Any

from litestar.handlers import BaseRouteHandler

from qherd.api.common import Call, service_of
from qherd.api.gate import NO_TOKEN
from qherd.control.work.rights import check_sees
from qherd.model.errors import Forbidden, Unauthorized
from qherd.model.principal import Principal, Role

ANYONE: dict[str, Any] = {"roles": None}
VIEWERS: dict[str, Any] = {"roles": (Role.VIEWER, Role.SUBMITTER, Role.ADMINISTRATOR)}
SUBMITTERS: dict[str, Any] = {"roles": (Role.SUBMITTER, Role.ADMINISTRATOR)}
AGENTS: dict[str, Any] = {"roles": (Role.AGENT, Role.ADMINISTRATOR)}
ADMINISTRATORS: dict[str, Any] = {"roles": (Role.ADMINISTRATOR,)}
"""Also those who are limited to some clusters."""


def check_role(principal: Principal | None, handler: BaseRouteHandler) -> None:
    roles = handler.opt.get("roles", ())
    if roles is None:
        return
    if principal is None:
        raise Unauthorized(NO_TOKEN)
    if principal.runs_the_server or principal.role in roles:
        return
    if principal.role is Role.AGENT:
        raise Forbidden("this token can only send heartbeats")
    needed = f"the role {' or '.join(roles)}" if roles else "an administrator of every cluster"
    raise Forbidden(f"this takes {needed}, which {principal.name} is not")


def visible(request: Call, named: Sequence[str] | None) -> Sequence[str]:
    """The named clusters, or else all that the caller may see. Empty is every cluster."""
    principal = request.user
    for name in named or ():
        check_sees(principal, name)
    if named or not principal.clusters:
        return named or ()
    if present := [name for name in service_of(request).fleet.pollers if principal.sees(name)]:
        return present
    raise Forbidden(f"this token is for {', '.join(principal.clusters)}, which this server lacks")


def visible_node(request: Call, ref: str) -> str:
    """The same reference, in a form that cannot name a node of another cluster."""
    if not request.user.clusters:
        return ref
    prefix, colon, _ = ref.partition(":")
    if colon and prefix in service_of(request).fleet.pollers:
        check_sees(request.user, prefix)
        return ref
    sole, *others = visible(request, None)
    if others:
        raise Forbidden(f"with this token, say which cluster is meant, as in {sole}:{ref}")
    return f"{sole}:{ref}"
