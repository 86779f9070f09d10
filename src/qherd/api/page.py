"""The page's own files. A browser asks each time whether they have changed, so it sees an upgrade."""

import hashlib
from functools import cache
from pathlib import Path

from litestar import Response, get
from litestar.params import FromPath

from qherd.api.access import ANYONE
from qherd.api.bundle import bundle
from qherd.api.common import Call
from qherd.model.errors import NotFound

_ROOT = Path(__file__).parents[1] / "web"
_TYPES = {
    "index.html": "text/html",
    "page.js": "text/javascript",
    "page.css": "text/css",
    "vendor/uplot.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
_STYLES = ("vendor/uplot", "styles/base", "styles/frame", "styles/parts", "styles/figures")


@get("/", opt=ANYONE, include_in_schema=False)
async def index(request: Call) -> Response[bytes]:
    return _answer(request, "index.html")


@get("/web/{name:path}", opt=ANYONE, include_in_schema=False)
async def asset(request: Call, name: FromPath[str]) -> Response[bytes]:
    if (name := name.removeprefix("/")) not in _TYPES:
        raise NotFound("the page has no such file")
    return _answer(request, name)


def _answer(request: Call, name: str) -> Response[bytes]:
    content, tag = _made(name)
    headers = {"ETag": tag, "Cache-Control": "no-cache"}
    if tag in request.headers.get("If-None-Match", ""):
        return Response(b"", status_code=304, media_type=_TYPES[name], headers=headers)
    return Response(content, media_type=_TYPES[name], headers=headers)


@cache
def _made(name: str) -> tuple[bytes, str]:
    if name == "page.js":
        content = bundle(_ROOT / "main.js").encode()
    elif name == "page.css":
        content = b"\n".join((_ROOT / f"{style}.css").read_bytes() for style in _STYLES)
    else:
        content = (_ROOT / name).read_bytes()
    return content, f'"{hashlib.sha256(content).hexdigest()[:32]}"'


ROUTES = (index, asset)
