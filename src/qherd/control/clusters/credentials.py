"""The stored SSH keys, and which of them a cluster logs in with."""

import asyncio
import re
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from qherd.config import ClusterSettings, Settings
from qherd.control.journal import Journal
from qherd.model.credential import DEFAULT, Credential, NewCredential
from qherd.model.errors import Conflict, Invalid, NeedsLogin, NotFound
from qherd.model.units import now
from qherd.store.credentials import Stored, delete_credential, load_credentials, save_credentials
from qherd.transport.agent import Identity

if TYPE_CHECKING:
    from qherd.store.master_key import MasterKey


class Credentials:
    def __init__(self, state: Path, journal: Journal, settings: Callable[[], Settings]) -> None:
        self._state = state
        self._journal = journal
        self._settings = settings
        self._stored: dict[str, Stored] = {}
        self._changing = asyncio.Lock()

    async def load(self) -> None:
        self._stored = await self._journal.load(load_credentials)

    def listing(self) -> list[Credential]:
        return [self.describe(name) for name in sorted(self._stored)]

    def describe(self, name: str) -> Credential:
        if name not in self._stored:
            raise NotFound(f"no credential is named {name!r}")
        clusters = self._settings().clusters.items()
        return replace(
            self._stored[name].credential,
            default=name == self._default(),
            clusters=tuple(cluster for cluster, own in clusters if self.chosen(own) == name),
        )

    def chosen(self, settings: ClusterSettings) -> str | None:
        """Null is the user's ordinary SSH set-up."""
        return (settings.credential or self._default()) if settings.ssh else None

    def identity(self, settings: ClusterSettings) -> Identity | None:
        if (name := self.chosen(settings)) is None:
            return None
        if name not in self._stored:
            raise NeedsLogin(
                f"no credential is named {name!r}; run `qherd credential add {name} KEY_FILE`, "
                "or correct `credential` in the configuration"
            )
        credential, sealed = self._stored[name]
        unseal = partial(self._open, sealed)
        return Identity(name, credential.fingerprint, credential.public_key, unseal)

    async def add(self, new: NewCredential) -> Credential:
        if not re.fullmatch(r"\w[\w.-]{0,63}", new.name):
            # The name is not quoted, in case a key was given in its place.
            raise Invalid("a credential's name is up to 64 letters, digits, '_', '.' and '-'")
        async with self._changing:
            if (old := self._stored.get(new.name)) and not new.replace:
                raise Conflict(f"there is already a credential named {new.name}; use --replace")
            configured = self._settings().defaults.credential
            if new.default and configured not in (None, new.name):
                raise Conflict(f"the configuration's [defaults] makes {configured} the default")
            is_default = new.default or (old.credential.default if old else new.name == DEFAULT)
            changed = [await asyncio.to_thread(self._sealed, new, is_default)]
            for name, (credential, sealed) in self._stored.items():
                if is_default and credential.default and name != new.name:
                    changed.append(Stored(replace(credential, default=False), sealed))
            await self._journal.store(lambda connection: save_credentials(connection, changed))
            self._stored = self._stored | {entry.credential.name: entry for entry in changed}
            await self._journal.erase_traces()
            return self.describe(new.name)

    async def remove(self, name: str) -> Credential:
        async with self._changing:
            removed = self.describe(name)
            await self._journal.store(lambda connection: delete_credential(connection, name))
            del self._stored[name]
            await self._journal.erase_traces()
            return removed

    def _default(self) -> str | None:
        marked = (name for name, stored in self._stored.items() if stored.credential.default)
        by_name = DEFAULT if DEFAULT in self._stored else None
        return self._settings().defaults.credential or next(marked, by_name)

    @cached_property
    def _master_key(self) -> "MasterKey":
        from qherd.store.master_key import MasterKey

        return MasterKey(self._state)

    def _sealed(self, new: NewCredential, is_default: bool) -> Stored:
        from qherd.transport.keys import read_key

        key = read_key(new.key, new.passphrase)
        credential = Credential(
            name=new.name,
            type=key.type,
            bits=key.bits,
            fingerprint=key.fingerprint,
            public_key=f"{key.public} qherd:{new.name}",
            added_at=now(),
            default=is_default,
        )
        others = [stored.sealed for stored in self._stored.values()]
        return Stored(credential, self._master_key.seal(key.private, others))

    def _open(self, sealed: bytes) -> bytes:
        try:
            return self._master_key.unseal(sealed)
        except Conflict as error:
            raise NeedsLogin(str(error)) from None
