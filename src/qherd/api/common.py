"""Parameters and responses that several routes share."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

from litestar import Request, Response
from litestar.params import QueryParameter
from litestar.response import Stream
from msgspec.json import encode

from qherd.control.service import Service
from qherd.model.principal import Principal

Record = TypeVar("Record")
Call = Request[Principal, Any, Any]
LARGEST_NUMBER = 2**53
LONGEST_SEARCH = 1000
_ROWS_A_PIECE = 2000

Clusters = Annotated[list[str] | None, QueryParameter(description="Only these; may be repeated.")]
Names = Annotated[list[str] | None, QueryParameter(description="Any of these; may be repeated.")]
States = Annotated[
    list[str] | None,
    QueryParameter(name="state", description="States, or `active` or `ended`; may be repeated."),
]
Everyone = Annotated[bool, QueryParameter(name="all", description="Everyone's, not only your own.")]
Fresh = Annotated[bool, QueryParameter(description="Wait for a poll that starts after this call.")]
Sort = Annotated[str | None, QueryParameter(description="Fields, such as `queue,-cpus`.")]
Limit = Annotated[int | None, QueryParameter(ge=0, le=LARGEST_NUMBER)]
Offset = Annotated[int, QueryParameter(ge=0, le=LARGEST_NUMBER)]
Since = Annotated[datetime | None, QueryParameter(description="RFC 3339; UTC if it has no zone.")]


def service_of(request: Call) -> Service:
    service: Service = request.app.state.service
    return service


def page_of(records: Sequence[Record], limit: int | None, offset: int) -> list[Record]:
    return list(records[offset : None if limit is None else offset + limit])


def listing(
    page: list[Record], total: int, finish: Callable[[list[Record]], list[Record]] = list
) -> Response[list[Record]]:
    """A long one goes in pieces, so that it neither holds up other requests nor fills the memory."""
    headers = {"X-Total-Count": str(total)}
    if len(page) <= _ROWS_A_PIECE:
        return Response(finish(page), headers=headers)

    async def pieces() -> AsyncIterator[bytes]:
        for start in range(0, len(page), _ROWS_A_PIECE):
            rows = encode(finish(page[start : start + _ROWS_A_PIECE]))
            yield (b"," if start else b"[") + memoryview(rows)[1:-1]
            await asyncio.sleep(0)
        yield b"]"

    return Stream(pieces(), media_type="application/json", headers=headers)  # type: ignore[return-value]


def in_utc(moment: datetime | None) -> datetime | None:
    return moment.replace(tzinfo=UTC) if moment and not moment.tzinfo else moment
