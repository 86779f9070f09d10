"""The client's calls about tokens, the page and the audit log."""

from datetime import datetime
from typing import Any

from qherd.client.watching import Listing, Watching, segment
from qherd.model.access import AuditEntry, Session, Token
from qherd.model.principal import Principal


class Access(Watching):
    def me(self) -> Principal:
        return self.connection.call("GET", "/me", Principal)

    def add_token(self, name: str, role: str, **limits: Any) -> Token:
        """Takes `clusters`, `grants`, `server_grant` and `lifetime`. Keep its `secret`."""
        body = {"name": name, "role": role, **limits}
        return self.connection.call("POST", "/tokens", Token, body=body)

    def tokens(self) -> Listing[Token]:
        return self._list("/tokens", Token)

    def revoke_token(self, name: str) -> None:
        with self.connection.open("DELETE", f"/tokens/{segment(name)}") as response:
            response.read()

    def open_session(self) -> Session:
        return self.connection.call("POST", "/sessions", Session)

    def audit(self, *, since: datetime | None = None, **filters: Any) -> Listing[AuditEntry]:
        """The newest first. Takes `who`, `limit` and `offset`."""
        return self._list("/audit", AuditEntry, since=since, **filters)
