"""Puts the routes together."""

from collections.abc import Awaitable, Callable
from functools import cache

import structlog
from litestar import Litestar, Response, Router
from litestar.datastructures import State
from litestar.exceptions import HTTPException, ValidationException
from litestar.handlers import BaseRouteHandler
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.params import QueryParameter
from litestar.types import ControllerRouterHandler

from qherd import __version__
from qherd.api import (
    alerts,
    backup,
    credentials,
    dashboard,
    events,
    listings,
    machines,
    metrics,
    operation,
    page,
    sources,
    tokens,
    work,
)
from qherd.api.access import VIEWERS, check_role
from qherd.api.auditing import auditing
from qherd.api.common import Call
from qherd.control.service import Service
from qherd.model.errors import Invalid, QherdError

log = structlog.get_logger()

LARGEST_BODY = 4 << 20
LARGEST_WORK_BODY = 256 << 20


def make_app(service: Service, page_url: Callable[[], Awaitable[str]]) -> Litestar:
    routes: list[ControllerRouterHandler] = [
        *listings.ROUTES,
        *machines.ROUTES,
        *events.ROUTES,
        Router("/", route_handlers=work.ROUTES, request_max_body_size=LARGEST_WORK_BODY),
        *sources.ROUTES,
        *operation.ROUTES,
        *tokens.ROUTES,
        *dashboard.ROUTES,
        *alerts.ROUTES,
        *credentials.ROUTES,
        *backup.ROUTES,
    ]
    return Litestar(
        route_handlers=[
            Router("/api/v1", route_handlers=routes),
            *metrics.ROUTES,
            *page.ROUTES,
        ],
        state=State({"service": service, "page_url": page_url}),
        # Not guards, for each of which Litestar copies the handler at every request.
        before_request=_admit,
        middleware=[auditing],
        after_exception=[_log_fault],
        exception_handlers={Exception: _explain},
        request_max_body_size=LARGEST_BODY,
        logging_config=None,
        openapi_config=OpenAPIConfig(
            title="qherd",
            version=__version__,
            path="/api/v1",
            openapi_router=Router(
                "/api/v1", route_handlers=[], opt=VIEWERS, include_in_schema=False
            ),
            render_plugins=[JsonRenderPlugin()],
            components=Components(
                security_schemes={"token": SecurityScheme("http", scheme="bearer")}
            ),
            security=[{"token": []}],
        ),
    )


async def _admit(request: Call) -> None:
    handler = request.route_handler
    check_role(request.user, handler)
    # A misspelt filter would otherwise quietly match everything.
    known = _query_names(handler)
    if request.scope["path"].startswith(("/api/", "/metrics")) and (
        unknown := request.query_params.keys() - known
    ):
        raise Invalid(f"unknown parameter {min(unknown)!r}; this route takes {sorted(known)}")


@cache
def _query_names(handler: BaseRouteHandler) -> frozenset[str]:
    return frozenset(
        field.kwarg_definition.name or name
        for name, field in handler.parsed_fn_signature.parameters.items()
        if isinstance(field.kwarg_definition, QueryParameter)
    )


async def _log_fault(error: Exception, _: object) -> None:
    """Also for a fault in the middle of a stream, which no response can report."""
    if not isinstance(error, QherdError | HTTPException):
        log.error("request failed", exc_info=error)


def _explain(request: Call, error: Exception) -> Response[dict[str, object]]:
    if isinstance(error, QherdError):
        status, detail = error.http_status, str(error)
    elif isinstance(error, ValidationException) and isinstance(error.extra, list):
        status, detail = 400, "; ".join(f"{e.get('key')}: {e['message']}" for e in error.extra)
    elif isinstance(error, HTTPException) and error.status_code == 413:
        limit = request.route_handler.resolve_request_max_body_size() or 0
        status, detail = 413, f"the request is larger than this route's limit of {limit >> 20:,} MB"
    elif isinstance(error, HTTPException):
        status, detail = error.status_code, error.detail
    else:
        status, detail = 500, f"a fault in qherd, which its log describes: {error!r}"
    request.state["error"] = detail
    return Response({"status_code": status, "detail": detail}, status_code=status)
