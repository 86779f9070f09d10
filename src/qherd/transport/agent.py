"""A private ssh-agent, which holds one key for the length of one login."""

import asyncio
import contextlib
import os
import secrets
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import NamedTuple

from qherd.model.errors import Unreachable
from qherd.transport.process import spawned

# The end of its input tells the shell that the server is gone, however that ended. A signal at
# the parent's death would not do: Linux drops it for ssh-agent, which is set-group-id.
_KEEPER = 'ssh-agent -D -a "$1" & exec >&- 2>&-; read -r _; kill $!; wait'


class Identity(NamedTuple):
    """A stored credential, as a login needs it."""

    name: str
    fingerprint: str
    public_key: str
    unseal: Callable[[], bytes]


@contextlib.asynccontextmanager
async def private_agent(
    identity: Identity, directory: Path, patience: float
) -> AsyncIterator[Path]:
    """Yields its socket, in a directory that must be private."""
    key, path = identity.unseal(), directory / f"agent-{secrets.token_hex(6)}"
    try:
        async with spawned(["/bin/sh", "-c", _KEEPER, "qherd-agent", str(path)]) as keeper:
            assert keeper.stdout and keeper.stderr
            try:
                async with asyncio.timeout(patience):
                    if not await keeper.stdout.readline():
                        raise _failure("ssh-agent", await keeper.stderr.read())
                    await _add(key, path)
            except TimeoutError:
                raise Unreachable(f"ssh-agent did not answer within {patience:g} s") from None
            yield path
    finally:
        path.unlink(missing_ok=True)


async def _add(key: bytes, agent: Path) -> None:
    async with spawned(["ssh-add", "-"], env=os.environ | {"SSH_AUTH_SOCK": str(agent)}) as process:
        _, complaint = await process.communicate(key)
    if process.returncode:
        raise _failure("ssh-add", complaint)


def _failure(program: str, complaint: bytes) -> Unreachable:
    said = " ".join(complaint.decode(errors="replace").split())
    return Unreachable(f"{program} failed on this machine: {said}")
