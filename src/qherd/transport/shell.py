"""Runs a scheduler's commands in the user's environment, many to a round trip."""

import asyncio
from collections.abc import Sequence
from shlex import join, quote

from qherd.config import ClusterSettings
from qherd.model.command import NOT_FOUND, TIMED_OUT, Command, Reply
from qherd.model.errors import SchedulerError
from qherd.transport.account import Account, discover_account
from qherd.transport.channel import Channel
from qherd.transport.script import Step, exports, unset_prefixed
from qherd.transport.session import Digest, Sessions


class Shell:
    def __init__(self, channel: Channel, settings: ClusterSettings) -> None:
        self.sessions = Sessions(channel, settings.timeout)
        self.settings = settings
        self._account: Account | None = None
        self._discovering = asyncio.Lock()

    async def account(self) -> Account:
        async with self._discovering:
            if self._account is None:
                self._account = await discover_account(self.sessions, self.settings.setup)
            return self._account

    def forget_account(self) -> None:
        self._account = None

    def program(self, name: str, account: Account) -> str:
        path = self.settings.commands.get(name, name)
        return account.resolve(path) if path.startswith("~") else path

    async def run(
        self,
        commands: Sequence[Command],
        *,
        ignoring: Sequence[str] = (),
        urgent: bool = False,
        digest: Digest | None = None,
    ) -> list[Reply]:
        """One reply for each command. Variables whose names start as in `ignoring` are unset."""
        if not commands:
            return []
        account = await self.account()
        steps = [Step(self._line(command, account), command.required) for command in commands]
        prelude = account.prelude + unset_prefixed(ignoring)
        replies = await self.sessions.run(prelude, steps, urgent=urgent, digest=digest)
        command, reply = commands[len(replies) - 1], replies[-1]
        if command.required and reply.status:
            program = self.program(command.argv[0], account)
            if reply.status in TIMED_OUT and account.within_deadline:
                raise SchedulerError(f"{program} did not finish within {self.settings.timeout:g} s")
            if reply.status == NOT_FOUND:
                raise SchedulerError(f"{program} was not found; set `setup` or `commands` for it")
            raise reply.failure(program)
        return replies

    def _line(self, command: Command, account: Account) -> str:
        argv = join([self.program(command.argv[0], account), *command.argv[1:]])
        stdin = f" <{quote(command.stdin_path)}" if command.stdin_path else ""
        return f"({exports(command.env)}exec {account.within_deadline}{argv}{stdin})"
