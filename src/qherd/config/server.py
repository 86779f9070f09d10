"""The `[server]` table: where `qherd serve` listens, and how that is protected."""

import ipaddress
from typing import Annotated, Any
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from qherd.config.values import Text, convert
from qherd.model.errors import Invalid


class ServerSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    host: Text = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    url: Text | None = None
    certificate: Text | None = None
    key: Text | None = None
    proxy: Text | None = None
    """The address or network from which a proxy, which does the TLS, connects."""

    @property
    def is_shared(self) -> bool:
        return bool(self.certificate or self.proxy)


def server_settings(table: Any) -> ServerSettings:
    settings = convert(table, ServerSettings, "server")
    if not (is_loopback(settings.host) or settings.is_shared):
        raise Invalid(
            f"server.host: on {settings.host}, tokens would cross the network in the clear; "
            "set `certificate` and `key` for TLS, or declare the `proxy` that does it"
        )
    if settings.key and not settings.certificate:
        raise Invalid("server.key: it needs a `certificate`")
    if settings.proxy and not settings.url:
        raise Invalid("server.proxy: it needs the `url` at which people reach the proxy")
    try:
        ipaddress.ip_network(settings.proxy or "::1")
    except ValueError as error:
        raise Invalid(f"server.proxy: {error}") from None
    if settings.url and not _is_web_address(settings.url):
        raise Invalid("server.url: write it as https://HOST, with any port and path")
    return settings


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    has_extras = parts.query or parts.fragment or parts.username or not url.isascii()
    return parts.scheme in ("http", "https") and bool(parts.hostname) and not has_extras
