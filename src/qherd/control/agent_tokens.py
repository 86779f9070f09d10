"""Tokens that can send one cluster's heartbeats, and do nothing else."""

import hashlib
import secrets
from pathlib import Path

import msgspec

from qherd.model.principal import Principal, Role


class AgentTokens:
    def __init__(self, path: Path) -> None:
        self._path = path
        stored = path.read_bytes() if path.exists() else b"{}"
        self._use(msgspec.json.decode(stored, type=dict[str, str]))

    def bearer(self, token: bytes) -> Principal | None:
        """It is looked up by its digest, so that the time taken tells nothing of any token."""
        return self._bearers.get(hashlib.sha256(token).digest())

    def issue(self, cluster: str, renew: bool) -> str:
        """The same token each time, unless `renew` revokes it."""
        if renew or cluster not in self._tokens:
            self._save(self._tokens | {cluster: secrets.token_hex(32)})
        return self._tokens[cluster]

    def _save(self, tokens: dict[str, str]) -> None:
        draft = self._path.with_suffix(".new")
        draft.touch(0o600)
        draft.write_bytes(msgspec.json.encode(tokens))
        draft.replace(self._path)
        self._use(tokens)

    def _use(self, tokens: dict[str, str]) -> None:
        self._tokens = tokens
        self._bearers = {
            hashlib.sha256(token.encode()).digest(): Principal(cluster, Role.AGENT)
            for cluster, token in tokens.items()
        }
