"""What is checked of a request before its token, and the headers that every answer has."""

import ipaddress
import socket
from functools import lru_cache
from urllib.parse import urlsplit

from qherd.config.server import ServerSettings, is_loopback
from qherd.model.errors import Forbidden

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
SAFETY_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class Perimeter:
    def __init__(self, settings: ServerSettings) -> None:
        public = urlsplit(settings.url or "")
        self._origin = f"{public.scheme}://{public.netloc}".lower().encode()
        self._names = {"localhost", public.hostname, settings.host.lower()} - {None}
        if settings.certificate:
            self._names |= {socket.gethostname().lower(), socket.getfqdn().lower()}
        self._proxy = ipaddress.ip_network(settings.proxy) if settings.proxy else None
        self._is_in_the_clear = not settings.certificate

    def check(self, headers: dict[bytes, bytes], peer: str | None) -> str | None:
        """Returns the client's address. There is no `peer` on the Unix socket."""
        if peer is None:
            return None
        host = headers.get(b"host", b"")
        # Another site's name can be made to lead here, but an address is never another site's.
        if (name := _host_name(host)) and name not in self._names:
            raise Forbidden("this server does not go by that name; `server.url` gives it one")
        origin = headers.get(b"origin", self._origin).lower()
        if origin != self._origin and origin.partition(b"://")[2] != host.lower():
            raise Forbidden("another site's page may not call this server")
        if self._proxy and ipaddress.ip_address(peer) in self._proxy:
            forwarded = headers.get(b"x-forwarded-for", b"").rpartition(b",")[2]
            return forwarded.strip()[:45].decode("latin-1") or peer
        if self._proxy and self._is_in_the_clear and not is_loopback(peer):
            raise Forbidden("this server is reached only through its proxy")
        return peer


@lru_cache(maxsize=64)
def _host_name(header: bytes) -> str | None:
    """Null if the header gives an address instead."""
    name = text = header.decode("latin-1")
    try:
        name = urlsplit(f"//{text}").hostname or text
        ipaddress.ip_address(name)
    except ValueError:
        return name or "?"
    return None
