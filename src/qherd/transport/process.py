"""Child processes that cannot outlive their caller's interest, or reach its terminal."""

import asyncio
import contextlib
import os
import signal
from asyncio.subprocess import PIPE, Process, SubprocessStreamProtocol
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import IO

from qherd.model.errors import Unreachable

READ_SIZE = 1 << 20


@contextlib.asynccontextmanager
async def spawned(
    argv: Sequence[str], *, env: Mapping[str, str] | None = None, output: IO[bytes] | int = PIPE
) -> AsyncIterator[Process]:
    loop = asyncio.get_running_loop()
    try:
        transport, protocol = await loop.subprocess_exec(
            lambda: SubprocessStreamProtocol(READ_SIZE, loop),
            *argv,
            stdin=PIPE,
            stdout=output,
            stderr=output,
            env=env,
            start_new_session=True,
        )
    except OSError as error:
        raise Unreachable(f"cannot run {argv[0]} on this machine: {error.strerror}") from error
    process = Process(transport, protocol, loop)
    try:
        yield process
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        # An SSH master may still hold the pipes, so their end is not waited for.
        transport.close()
