"""The event log, as pages and as a resumable stream."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Sequence
from typing import Annotated

from litestar import Response, get
from litestar.params import HeaderParameter, QueryParameter
from litestar.response import Stream
from msgspec.json import Decoder, encode

from qherd.api.access import VIEWERS, visible
from qherd.api.common import LARGEST_NUMBER, Call, Clusters, Fresh, service_of
from qherd.control.journal import event_kinds
from qherd.control.service import Service
from qherd.model.change import Change
from qherd.model.errors import QherdError
from qherd.model.event import Event
from qherd.model.observation import Scope
from qherd.model.principal import Principal
from qherd.model.units import now

_KEEPALIVE = 15.0

After = Annotated[
    int | None, QueryParameter(ge=0, le=LARGEST_NUMBER, description="The last `seq` that you have.")
]
Kinds = Annotated[
    list[str] | None, QueryParameter(description="Kinds, or topics such as `job`; may be repeated.")
]


@get("/events", summary="List the events after `after`, or else the latest, in order", opt=VIEWERS)
async def events(
    request: Call,
    cluster: Clusters = None,
    kind: Kinds = None,
    after: After = None,
    fresh: Fresh = False,
    limit: Annotated[int, QueryParameter(ge=0, le=LARGEST_NUMBER)] = 1000,
) -> Response[list[Event]]:
    service, kinds = service_of(request), event_kinds(kind or ())
    await service.views.look_back(
        visible(request, cluster), Scope.EVERYTHING if fresh else Scope.ROUTINE, fresh
    )
    through = service.journal.seq
    entries = await asyncio.to_thread(
        service.journal.reader.events,
        after=after,
        through=through,
        limit=limit,
        kinds=kinds,
        clusters=visible(request, cluster),
    )
    decode = Decoder(Event).decode
    return Response([decode(entry[3]) for entry in entries], headers={"X-Last-Seq": str(through)})


@get(
    "/events/stream",
    summary="Follow events as server-sent events",
    description="With no position, or one that is no longer in the log, a `snapshot` comes first.",
    media_type="text/event-stream",
    opt=VIEWERS,
)
async def event_stream(
    request: Call,
    cluster: Clusters = None,
    kind: Kinds = None,
    after: After = None,
    last_event_id: Annotated[int | None, HeaderParameter(name="Last-Event-ID", ge=0)] = None,
) -> Stream:
    service, kinds = service_of(request), event_kinds(kind or ())
    position = after if last_event_id is None else last_event_id
    await service.views.look_back(visible(request, cluster), Scope.ROUTINE, fresh=False)
    return Stream(
        _announced(
            service, request.user, _messages(service, position, kinds, visible(request, cluster))
        ),
        media_type="text/event-stream",
        headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"},
    )


async def _announced(
    service: Service, principal: Principal, messages: AsyncIterator[bytes]
) -> AsyncIterator[bytes]:
    async def announce(kind: str) -> None:
        event = Event(at=now(), kind=kind, cluster=None, subject=principal.name)
        # A full disk must not keep anyone from watching.
        with contextlib.suppress(QherdError):
            await service.journal.commit(Change(events=[event]), lambda: None)

    await announce("user.connected")
    try:
        async for message in messages:
            yield message
    finally:
        await announce("user.left")


async def _messages(
    service: Service, after: int | None, kinds: Collection[str], clusters: Sequence[str]
) -> AsyncIterator[bytes]:
    """Pulled at the client's pace from the log, so that a slow one holds nothing back."""
    journal = service.journal
    wants_jobs = not kinds or any(kind.startswith("job.") for kind in kinds)
    yield b"retry: 1000\n\n"
    while not service.stopping.is_set():
        pollers = [p for p in service.fleet.pollers.values() if not clusters or p.name in clusters]
        if wants_jobs:
            for poller in pollers:
                poller.note_reader()
        entries = await journal.read(after) if after is not None else []
        if after is None or not journal.can_resume(after):
            state = await service.views.state(pollers)
            after = state.seq
            yield b"id: %d\nevent: snapshot\ndata: %s\n\n" % (after, encode(state))
        elif entries:
            after = entries[-1][0]
            wanted = b"".join(
                b"id: %d\nevent: %s\ndata: %s\n\n" % (seq, kind.encode(), body)
                for seq, kind, cluster, body in entries
                if (not kinds or kind in kinds) and (not clusters or cluster in clusters)
            )
            # A message of just an id moves the client's position past what was filtered out.
            yield wanted + b"id: %d\n\n" % after if kinds or clusters else wanted
        else:
            try:
                async with asyncio.timeout(_KEEPALIVE):
                    await journal.changed()
            except TimeoutError:
                yield b":\n\n"


ROUTES = (events, event_stream)
