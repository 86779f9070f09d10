"""Routes for tokens, the page's sessions and the audit log."""

from litestar import delete, get, post
from litestar.params import FromPath
from msgspec.json import encode

from qherd.api.access import VIEWERS
from qherd.api.auditing import VITAL, note
from qherd.api.common import Call, Limit, Names, Offset, Since, in_utc, service_of
from qherd.model.access import AuditEntry, NewToken, Session, Token
from qherd.model.principal import Principal
from qherd.store.reader import Page


@get("/me", summary="Show whose token this is, and what it may do", opt=VIEWERS)
async def me(request: Call) -> Principal:
    return Principal(*(getattr(request.user, name) for name in Principal.__struct_fields__))


@get("/tokens", summary="List the named tokens")
async def tokens(request: Call) -> list[Token]:
    return service_of(request).tokens.named()


@post("/tokens", summary="Make a token; its secret is shown only now")
async def add_token(request: Call, data: NewToken) -> Token:
    await note(request, encode(data).decode())
    return await service_of(request).tokens.add(data)


@delete("/tokens/{name:str}", summary="Revoke a token, with its sessions and open streams")
async def revoke_token(request: Call, name: FromPath[str]) -> None:
    await service_of(request).tokens.revoke(name)


@post("/sessions", summary="Get a link that opens the page as you", opt=VIEWERS | VITAL)
async def open_session(request: Call) -> Session:
    url = await request.app.state.page_url()
    secret, end = await service_of(request).tokens.open_session(request.auth)
    return Session(token=secret, url=f"{url}/#token={secret}", expires_at=end)


@delete("/sessions/current", summary="Sign out", opt=VIEWERS | VITAL)
async def close_session(request: Call) -> None:
    await service_of(request).tokens.close_session(request.auth)


@get("/audit", summary="List who asked for what, the newest first")
async def audit(
    request: Call, who: Names = None, since: Since = None, limit: Limit = 1000, offset: Offset = 0
) -> list[AuditEntry]:
    return await service_of(request).audit.entries(Page(limit, offset), who or (), in_utc(since))


ROUTES = (me, tokens, add_token, revoke_token, open_session, close_session, audit)
