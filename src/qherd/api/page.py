"""The page's own files. A browser asks each time whether they have changed, so it sees an upgrade."""

import hashlib
from functools import cache
from pathlib import Path

from litestar import Response, get
from litestar.params import FromPath

from qherd.api.access import ANYONE
from qherd.api.common import Call
from qherd.model.errors import NotFound

_ROOT = Path(__file__).parents[1] / "web"
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}


@get("/", opt=ANYONE, include_in_schema=False)
async def index(request: Call) -> Response[bytes]:
    return _file(request, "index.html")


@get("/web/{name:path}", opt=ANYONE, include_in_schema=False)
async def asset(request: Call, name: FromPath[str]) -> Response[bytes]:
    return _file(request, name.removeprefix("/"))


@cache
def _files() -> dict[str, Path]:
    """A request's path is only ever looked up here, and never reaches the file system."""
    return {p.relative_to(_ROOT).as_posix(): p for p in _ROOT.rglob("*") if p.suffix in _TYPES}


def _file(request: Call, name: str) -> Response[bytes]:
    if not (path := _files().get(name)):
        raise NotFound("the page has no such file")
    content = path.read_bytes()
    tag = f'"{hashlib.sha256(content).hexdigest()[:32]}"'
    headers = {"ETag": tag, "Cache-Control": "no-cache"}
    if tag in request.headers.get("If-None-Match", ""):
        return Response(b"", status_code=304, media_type=_TYPES[path.suffix], headers=headers)
    return Response(content, media_type=_TYPES[path.suffix], headers=headers)


ROUTES = (index, asset)
