"""The `[store]` table."""

import re
from typing import Any

from msgspec import Struct

from qherd.config.values import Duration, Text, convert
from qherd.model.errors import Invalid

_SHORTEST_LEASE, _LONGEST_LEASE = 1, 3600
# With any other use of these signs, libpq would take part of a password for a host, and quote it.
_URL = re.compile(r"postgres(ql)?://([^@/?]*@)?[^@\s\0]*")


class StoreSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    url: Text | None = None
    lease: Duration = Duration(20)

    def __repr__(self) -> str:
        return f"StoreSettings({self.database})"

    @property
    def database(self) -> str:
        """Its name in messages, which has no password."""
        if not self.url:
            return "SQLite"
        parts = _parts(self.url)
        port = f":{parts['port']}" if parts.get("port") else ""
        name = parts.get("dbname") or "of this user"
        return f"the PostgreSQL database {name} at {parts.get('host') or 'localhost'}{port}"


def store_settings(table: Any) -> StoreSettings:
    settings = convert(table, StoreSettings, "store")
    if settings.url:
        _parts(settings.url)
    if not _SHORTEST_LEASE <= settings.lease <= _LONGEST_LEASE:
        raise Invalid("store.lease: it must be from 1s to 1h")
    return settings


def _parts(url: str) -> dict[str, Any]:
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    try:
        parts = conninfo_to_dict(url)
        if _URL.fullmatch(url) and re.fullmatch(r"[\d,]*", str(parts.get("port", ""))):
            return parts
    except (ProgrammingError, UnicodeError):
        pass  # Its words can quote the password.
    raise Invalid(
        "store.url: write it as postgresql://user:password@host:5432/database, with any of "
        "@ / ? % & or a space in the password percent-encoded, as %40 is @"
    )
