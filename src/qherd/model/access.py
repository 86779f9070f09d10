"""Tokens, the page's sessions, and the audit log."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from qherd.model.principal import Principal, Role


class NewToken(Principal, frozen=True, kw_only=True):
    lifetime: Annotated[float, Meta(gt=0, le=100 * 365 * 86_400)] | None = None
    """In seconds; null is until it is revoked."""


class Token(Principal, frozen=True, kw_only=True):
    created_at: datetime
    expires_at: datetime | None = None
    secret: str | None = None
    """Given once, when the token is made, and never stored."""


class Session(Struct, frozen=True, kw_only=True):
    """A short-lived stand-in for the token that asked for it, for a browser to keep."""

    token: str
    url: str
    """Opens the page, logged in."""
    expires_at: datetime


class AuditEntry(Struct, frozen=True, kw_only=True):
    number: int
    at: datetime
    who: str
    role: Role
    address: str | None
    """Null for the server's Unix socket."""
    request: str
    subject: str | None = None
    status: int | None = None
    """Null while it is under way, or if the server died before it answered."""
    error: str | None = None
