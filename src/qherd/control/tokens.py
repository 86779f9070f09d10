"""Named tokens, and the sessions that stand in for them in browsers. Only digests are kept."""

import asyncio
import hashlib
import re
import secrets
from collections.abc import Callable, Collection, Sequence
from datetime import datetime, timedelta

from msgspec.structs import asdict, replace

from qherd.control.clusters.fleet import Fleet
from qherd.control.journal import Journal
from qherd.model.access import NewToken, Token
from qherd.model.errors import Conflict, Invalid, NotFound
from qherd.model.principal import Principal, Role
from qherd.model.units import now
from qherd.store.access import Pass, change_passes, load_passes

SESSION_LIFETIME = timedelta(days=14)
SESSIONS_A_TOKEN = 100
MOST_TOKENS = 10_000
LONGEST_TOKEN_NAME = 100


def digest_of(secret: bytes) -> str:
    """Secrets are random and long, so a fast hash will do. A look-up by it leaks no timing."""
    return hashlib.sha256(secret).hexdigest()


class Tokens:
    def __init__(self, fleet: Fleet, journal: Journal) -> None:
        self._fleet, self._journal = fleet, journal
        self._passes: dict[str, Pass] = {}
        self._changing = asyncio.Lock()
        self._stores_sessions = False
        self._owner = ""
        self.on_revocation: Callable[[], None] = lambda: None

    async def load(self, owner: Principal, secret: bytes, stores_sessions: bool) -> None:
        """Sessions should end with the server where anyone could take over its port, and so
        be sent them."""
        self._owner, self._stores_sessions = digest_of(secret), stores_sessions
        stored = await self._journal.load(load_passes)
        self._passes = {p.digest: p for p in stored if stores_sessions or not p.parent}
        self._passes[self._owner] = Pass(self._owner, Token(**asdict(owner), created_at=now()))

    def opened_by(self, digest: str) -> Token | None:
        found = self._passes.get(digest)
        if not found or (found.parent and found.parent not in self._passes):
            return None
        return None if found.token.expires_at and found.token.expires_at <= now() else found.token

    def named(self) -> list[Token]:
        tokens = (p.token for p in self._passes.values() if self._is_named(p))
        return sorted(tokens, key=lambda token: token.name)

    async def add(self, new: NewToken) -> Token:
        await self._check(new)
        fields, at, secret = asdict(new), now(), _new_secret()
        lifetime = fields.pop("lifetime")
        token = Token(**fields, created_at=at, expires_at=lifetime and at + timedelta(0, lifetime))
        async with self._changing:
            if any(other.token.name == new.name for other in self._passes.values()):
                raise Conflict(f"the name {new.name} is taken; choose another, or revoke its token")
            if sum(map(self._is_named, self._passes.values())) >= MOST_TOKENS:
                raise Conflict(f"there are {MOST_TOKENS:,} tokens, which is the limit")
            await self._change([Pass(digest_of(secret.encode()), token)], (), durable=True)
        return replace(token, secret=secret)

    async def revoke(self, name: str) -> None:
        async with self._changing:
            passes = self._passes.values()
            doomed = {p.digest for p in passes if self._is_named(p) and p.token.name == name}
            if not doomed:
                raise NotFound(f"no token is named {name!r}; `qherd token list` lists them")
            doomed |= {p.digest for p in passes if p.parent in doomed}
            await self._change([], doomed, durable=True)

    async def open_session(self, digest: str | None = None) -> tuple[str, datetime]:
        """For the holder of this token or session, or else for the server's owner."""
        async with self._changing:
            if not (holder := self._passes.get(digest or self._owner)):
                raise Conflict("this token has just been revoked")
            at, secret, parent = now(), _new_secret(), holder.parent or holder.digest
            end = min(filter(None, (holder.token.expires_at, at + SESSION_LIFETIME)))
            token = replace(holder.token, created_at=at, expires_at=end)
            sessions = [p for p in self._passes.values() if p.parent]
            siblings = [p for p in sessions if p.parent == parent]
            siblings.sort(key=lambda session: session.token.created_at, reverse=True)
            doomed = {p.digest for p in siblings[SESSIONS_A_TOKEN - 1 :]}
            doomed |= {p.digest for p in sessions if (p.token.expires_at or at) <= at}
            session = Pass(digest_of(secret.encode()), token, parent)
            await self._change([session], doomed, self._stores_sessions)
        return secret, end

    async def close_session(self, digest: str) -> None:
        async with self._changing:
            if not ((found := self._passes.get(digest)) and found.parent):
                raise Invalid("this is a token, not a session; `qherd token revoke` ends it")
            await self._change([], [digest], self._stores_sessions)

    def _is_named(self, found: Pass) -> bool:
        return not found.parent and found.digest != self._owner

    async def _change(self, added: Sequence[Pass], removed: Collection[str], durable: bool) -> None:
        if durable:
            await self._journal.store(lambda connection: change_passes(connection, added, removed))
        self._passes |= {new.digest: new for new in added}
        for digest in removed:
            del self._passes[digest]
        if removed:
            self.on_revocation()

    async def _check(self, new: NewToken) -> None:
        if not re.fullmatch(r"\w[\w.@+-]*", new.name) or len(new.name) > LONGEST_TOKEN_NAME:
            raise Invalid(
                f"a token's name has up to {LONGEST_TOKEN_NAME} letters, digits and characters of _.@+-"
            )
        await self._fleet.select()
        pollers = {name: self._fleet.poller(name) for name in (*new.clusters, *new.grants)}
        if new.role is Role.AGENT and len(new.clusters) != 1:
            raise Invalid("an agent's token is for exactly one cluster; give -c")
        if new.role is not Role.SUBMITTER:
            if new.grants or new.server_grant:
                raise Invalid("only a submitter takes grants")
            return
        if not new.grants:
            raise Invalid(
                "a submitter needs a grant for each cluster that it submits to, since there it can "
                "reach the files of all who share the account; give --grant CLUSTER"
            )
        for name in new.grants:
            if not new.sees(name):
                raise Invalid(f"{name} is granted, but is not among the token's clusters")
            if not (pollers[name].backend.settings.ssh or new.server_grant):
                raise Invalid(
                    f"work on {name} runs as the server, and so can do all that an administrator "
                    "can; give --grant-server too if you mean that"
                )


def _new_secret() -> str:
    return f"qherd_{secrets.token_hex(32)}"
