"""Runs one framed script over a channel, within a deadline and an output cap."""

import asyncio
import contextlib
from asyncio.subprocess import Process
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Sequence
from typing import Self

from qherd.model.command import Reply
from qherd.model.errors import SchedulerError, Unreachable
from qherd.transport.channel import Channel
from qherd.transport.process import READ_SIZE, spawned
from qherd.transport.script import Frame, Outputs, Step
from qherd.transport.waiting import at_most

OUTPUT_CAP = 1 << 30
COMPLAINT_CAP = 16 << 20
# The cluster's own `timeout` goes first, since it tells a hung scheduler from a dead link.
GRACE = 2.0
MOST_SESSIONS = 4
_GATHERING_PAUSE = 0.005
_DIGESTED_PIECE = 1 << 19

Digest = Callable[[bytes], None]
"""Runs in a thread."""


class _Busy(Exception):
    pass


class Sessions:
    def __init__(self, channel: Channel, timeout: float, output_cap: int = OUTPUT_CAP) -> None:
        self.channel = channel
        self.timeout = timeout
        self._output_cap = output_cap
        self._open = 0
        self._most = MOST_SESSIONS
        self._room = asyncio.Condition()

    async def run(
        self,
        prelude: str,
        steps: Sequence[Step],
        *,
        feed: AsyncIterable[bytes] | None = None,
        urgent: bool = False,
        digest: Digest | None = None,
    ) -> list[Reply]:
        """One reply for each step that ran. `feed` is the steps' standard input.

        If the first step prints much, `digest` gets it in pieces, and its reply only the rest.
        """
        frame, stderr, size = Frame(), bytearray(), 0
        stdout = Outputs(frame)
        script = frame.script(prelude, steps, fed=feed is not None)
        chunks = self._output(frame, script, stderr, feed, urgent)
        async with _Digester(digest) as digester, contextlib.aclosing(chunks):
            async for chunk in chunks:
                stdout.feed(chunk)
                if (size := size + len(chunk)) > self._output_cap:
                    raise SchedulerError(f"the answer exceeds the cap of {self._output_cap} bytes")
                digester.offer(stdout)
        return frame.replies(stdout, stderr)

    async def stream(self, prelude: str, step: Step, label: str) -> AsyncGenerator[bytes, None]:
        """The step's output, of any size. The deadline applies to each pause in it."""
        frame, stderr = Frame(), bytearray()
        stdout = Outputs(frame)
        chunks = self._output(frame, frame.script(prelude, [step]), stderr, None, False)
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                stdout.feed(chunk)
                if not stdout.ended and (ready := stdout.take()):
                    yield ready
        [reply] = frame.replies(stdout, stderr)
        if reply.stdout:
            yield reply.stdout
        if reply.status:
            raise reply.failure(label, is_private=True)

    async def _output(
        self,
        frame: Frame,
        script: bytes,
        stderr: bytearray,
        feed: AsyncIterable[bytes] | None,
        urgent: bool,
    ) -> AsyncGenerator[bytes, None]:
        pause, waited = 0.02, 0.0
        while True:
            try:
                async with self._lane(urgent), spawned(await self.channel.shell_argv()) as process:
                    exchange = _Exchange(process, frame, stderr, self.timeout + GRACE)
                    async with contextlib.aclosing(exchange.output(script, feed)) as chunks:
                        async for chunk in chunks:
                            yield chunk
                    if exchange.is_whole:
                        return
                    complaint = stderr.decode(errors="replace")
                    if frame.begin not in stderr and self.channel.is_busy(complaint):
                        self._most = max(1, self._open - 1)
                        raise _Busy
                    raise Unreachable(exchange.explain_break())
            except TimeoutError:
                await self.channel.report_silence()
                raise Unreachable(f"no answer within {self.timeout:g} s") from None
            except _Busy:
                if waited > self.timeout:
                    raise Unreachable("the SSH server allows no further session") from None
            stderr.clear()
            await asyncio.sleep(pause)
            pause, waited = min(pause * 2, 2), waited + pause

    @contextlib.asynccontextmanager
    async def _lane(self, urgent: bool) -> AsyncIterator[None]:
        """One session is kept for polls, unless the server allows only one."""
        async with self._room:
            await self._room.wait_for(lambda: self._open < max(1, self._most - (not urgent)))
            self._open += 1
        try:
            yield
        finally:
            self._open -= 1
            async with self._room:
                self._room.notify_all()


class _Digester:
    """Reading never waits for it, or a slow parse would make the command miss its deadline."""

    def __init__(self, digest: Digest | None) -> None:
        self._digest = digest
        self._task: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        if self._task:
            await asyncio.gather(self._task, return_exceptions=bool(failure))

    def offer(self, stdout: Outputs) -> None:
        if not self._digest or stdout.ended or stdout.gathered < _DIGESTED_PIECE:
            return
        if self._task is None or (self._task.done() and not self._task.exception()):
            self._task = asyncio.create_task(asyncio.to_thread(self._digest, stdout.take()))


class _Exchange:
    def __init__(self, process: Process, frame: Frame, stderr: bytearray, patience: float) -> None:
        self._process = process
        self._frame = frame
        self._stderr = stderr
        self._patience = patience
        self._begun = asyncio.Event()
        self._progress = 0
        self.is_whole = False

    async def output(
        self, script: bytes, feed: AsyncIterable[bytes] | None
    ) -> AsyncGenerator[bytes, None]:
        writer = asyncio.create_task(self._write(script, feed))
        complaints = asyncio.create_task(self._read_complaints())
        try:
            end, tail, has_ended = self._frame.end, b"", False
            while not has_ended and (chunk := await self._read()):
                has_ended = end in tail + chunk[: len(end)] or end in chunk
                tail = (tail + chunk[-len(end) :])[-len(end) :]
                yield chunk
                if len(chunk) < READ_SIZE and not has_ended:
                    # Taking a large answer packet by packet would cost more than parsing it.
                    await asyncio.sleep(_GATHERING_PAUSE if len(chunk) >= 4096 else 0)
            async with asyncio.timeout(self._patience):
                await complaints
            self.is_whole = has_ended and end in self._stderr
            # Something that a profile started may keep the session open for ever.
            await at_most(0.5, self._process.wait())
        finally:
            writer.cancel()
            complaints.cancel()

    def explain_break(self) -> str:
        if self._frame.begin in self._stderr:
            return "the connection was lost in the middle of an answer"
        said = " ".join(self._stderr.decode(errors="replace").split())[-500:]
        return f"no shell started (status {self._process.returncode}): {said or 'no message'}"

    async def _read(self) -> bytes:
        assert self._process.stdout
        while True:
            progress = self._progress
            try:
                async with asyncio.timeout(self._patience):
                    return await self._process.stdout.read(READ_SIZE)
            except TimeoutError:
                if progress == self._progress:
                    raise

    async def _write(self, script: bytes, feed: AsyncIterable[bytes] | None) -> None:
        stdin = self._process.stdin
        assert stdin
        # A broken pipe shows on the reading side, as an answer that is not whole.
        with contextlib.suppress(ConnectionError, RuntimeError), contextlib.closing(stdin):
            stdin.write(script)
            await stdin.drain()
            if feed is not None:
                # Sent any sooner, the data would be read as part of the script.
                await self._begun.wait()
                async for chunk in feed:
                    stdin.write(chunk)
                    await stdin.drain()
                    self._progress += 1

    async def _read_complaints(self) -> None:
        assert self._process.stderr
        searched = 0
        while chunk := await self._process.stderr.read(READ_SIZE):
            self._stderr += chunk
            if self._frame.begin in self._stderr:
                self._begun.set()
            if self._stderr.find(self._frame.end, searched) >= 0:
                return
            searched = max(0, len(self._stderr) - len(self._frame.end))
            if len(self._stderr) > COMPLAINT_CAP:
                self._process.kill()
                raise SchedulerError(f"the error output exceeds the cap of {COMPLAINT_CAP} bytes")
