"""Running scripts on a cluster's nodes: on this machine, or by SSH from the login node."""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from pathlib import Path

from qherd.control.clusters.backend import Backend
from qherd.machines import scripts
from qherd.model.errors import QherdError
from qherd.transport.script import Step

Deliver = Callable[[str, bytes, str], bool]
"""Takes a node's name, its report and its complaint, and tells whether the probe succeeded."""

_MOST_ROUNDS = 2
_REFUSED = re.compile("Permission denied|Access denied|authentication failures", re.IGNORECASE)
_BEATS_AFTER_REFUSAL = 20


async def run_here(backend: Backend, script: str) -> tuple[bytes, str]:
    [reply] = await backend.shell.sessions.run("", [Step(script)])
    return reply.stdout, reply.complaint


async def run_on_nodes(
    backend: Backend, script: str, nodes: Sequence[str], width: int
) -> AsyncGenerator[tuple[str, bytes, str], None]:
    """Each node's answer as soon as it has one, all through one session on the login node."""
    shell, settings = backend.shell, backend.settings
    account = await shell.account()
    ssh = [shell.program("ssh", account)]
    if settings.ssh_config and not settings.ssh:
        ssh += ["-F", str(Path(settings.ssh_config).expanduser())]
    deadline = min(scripts.NODE_DEADLINE, settings.timeout)
    text = scripts.fan_out(script, nodes, ssh, width, deadline if account.within_deadline else None)
    answers = scripts.Answers()
    output = shell.sessions.stream(account.prelude, Step(text), "ssh to the nodes")
    async with contextlib.aclosing(output):
        async for chunk in output:
            for node, report, said in answers.feed(chunk):
                yield node, report, said or f"no answer within {deadline:g} s"


class Rounds:
    """Probes by SSH. A round that waits for a hanging node does not hold up the next."""

    def __init__(self, backend: Backend, deliver: Deliver) -> None:
        self._backend, self._deliver = backend, deliver
        self._running: dict[asyncio.Task[None], tuple[set[str], int]] = {}
        """Each round's unanswered nodes, and its width."""
        self._retry_at: dict[str, float] = {}
        """Holds the nodes whose last probe failed."""
        self.error: str | None = None

    def begin(self, nodes: Sequence[str]) -> None:
        rounds, clock = self._running.values(), time.monotonic()
        width = self._backend.settings.fanout - sum(min(len(left), w) for left, w in rounds)
        busy = set().union(*(left for left, _ in rounds))
        due = [node for node in nodes if node not in busy and node not in self._retry_at]
        if not rounds:
            # Those that failed go last, and never take up the second round.
            due += [node for node in nodes if self._retry_at.get(node, clock + 1) <= clock]
        if not due or width < 1 or len(rounds) >= _MOST_ROUNDS:
            return
        unanswered = set(due)
        task = asyncio.create_task(self._run(due, unanswered, width))
        self._running[task] = (unanswered, width)
        task.add_done_callback(self._running.pop)

    async def close(self) -> None:
        tasks = list(self._running)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, nodes: Sequence[str], unanswered: set[str], width: int) -> None:
        answers = run_on_nodes(self._backend, scripts.probe(), nodes, width)
        try:
            async with contextlib.aclosing(answers):
                async for node, report, said in answers:
                    if node in unanswered:
                        unanswered.remove(node)
                        self._note(node, report, said)
            self.error = "the login node could not run ssh for them all" if unanswered else None
        except QherdError as error:
            self.error = str(error)
        for node in unanswered:
            self._deliver(node, b"", self.error or "")

    def _note(self, node: str, report: bytes, said: str) -> None:
        if self._deliver(node, report, said):
            self._retry_at.pop(node, None)
        else:
            # Sites block accounts that keep knocking where they are not let in.
            beats = _BEATS_AFTER_REFUSAL if _REFUSED.search(said) else 0
            self._retry_at[node] = time.monotonic() + beats * self._backend.settings.heartbeat
