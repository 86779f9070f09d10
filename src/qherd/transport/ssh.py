"""One multiplexed OpenSSH connection, which is never opened behind the user's back."""

import asyncio
import contextlib
import hashlib
import os
import re
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

from qherd.config import ClusterSettings
from qherd.model.errors import NeedsLogin, Unreachable
from qherd.transport.agent import Identity, private_agent
from qherd.transport.channel import Channel
from qherd.transport.process import spawned
from qherd.transport.ssh_config import (
    Config,
    as_arguments,
    jump_options,
    narrowed,
    offering,
    path_option,
)

# Options such as BatchMode do not reach a jump host, which would be sent empty passwords. The
# environment does reach it, so this program ends whichever ssh asks a question.
_ASKPASS = """#!/bin/sh
[ "$SSH_ASKPASS_PROMPT" = none ] && exit 0
printf 'ssh asks: %s\\n' "$1" >&2
kill "$PPID"
exit 1
"""
_REFUSED = re.compile(
    r"ssh asks: |Permission denied \(|Permission denied, |Host key verification failed"
    r"|Too many authentication failures|Authentication failed"
)
_HUNG_UP = re.compile("Connection closed by|Received disconnect")
_HANG_UPS_THAT_MEAN_REFUSAL = 3
_QUIET = ("ClearAllForwardings=yes", "RemoteCommand=none", "PermitLocalCommand=no")
_ONE_KEY = (
    "IdentitiesOnly=yes",
    "PubkeyAuthentication=yes",
    # A site may want a code as well. Kerberos would be another identity.
    "PreferredAuthentications=publickey,keyboard-interactive,password",
    "ForwardAgent=no",
)
_TIME_TO_ANSWER = 600


class SshChannel(Channel):
    remote = True

    def __init__(
        self,
        name: str,
        settings: ClusterSettings,
        directory: Path,
        identity: Callable[[], Identity | None] = lambda: None,
    ) -> None:
        assert settings.ssh
        self._name = name
        self._settings = settings
        self._destination = settings.ssh
        self._identity = identity
        config = settings.ssh_config
        self._user_file = ["-F", str(Path(config).expanduser())] if config else []
        route = repr((name, settings.ssh, settings.ssh_config)).encode()
        self._own = directory / f"ssh-{hashlib.sha256(route).hexdigest()[:12]}"
        self._log = self._own.with_suffix(".log")
        # These marks are files so that a crash of the server does not forget them.
        self._refusal = self._own.with_suffix(".refused")
        self._opened_unasked = self._own.with_suffix(".auto")
        self._key_in_use = self._own.with_suffix(".pub")
        self._master = self._own
        self._lending: asyncio.Task[None] | None = None
        self._borrowed_is_silent = False
        self._hang_ups = 0
        self._connecting = asyncio.Lock()

    async def shell_argv(self) -> Sequence[str]:
        async with self._connecting:
            identity = await self._follow_identity()
            if not _is_listening(self._master):
                self._master = await self._find_master(identity)
        # Without the ProxyCommand, ssh would answer a dead master by quietly logging in again.
        options = (
            path_option("ControlPath", self._master),
            "ControlMaster=no",
            "ProxyCommand=false",
        )
        return self._argv(*options, flags=["-T", *self._user_file], command=["sh"])

    def identity(self) -> Identity | None:
        return self._identity()

    def is_busy(self, complaint: str) -> bool:
        return "Session open refused by peer" in complaint

    async def report_silence(self) -> None:
        if self._master != self._own:
            self._master, self._borrowed_is_silent = self._own, True
        elif self._opened_unasked.exists():
            # A login that took a person is left to its keepalives: the host may just be slow.
            await self._end_own_master()

    async def close(self) -> None:
        self._stop_lending()
        await self._end_own_master()
        self.allow_login()

    def holds_interactive_login(self) -> bool:
        return not self._opened_unasked.exists() and self._own.exists()

    def allow_login(self) -> None:
        self._refusal.unlink(missing_ok=True)
        self._hang_ups = 0

    async def login_argv(self) -> list[str] | None:
        async with self._connecting:
            identity = await self._follow_identity()
            if _is_listening(self._master) or _is_listening(self._own):
                return None
            self._opened_unasked.unlink(missing_ok=True)
            self._stop_lending()
            config, agent = await self._effective_config(), contextlib.AsyncExitStack()
            # Banners may explain what to type, so they are shown.
            command = self._master_command(config, identity, "BatchMode=no", "LogLevel=INFO")
            argv = await agent.enter_async_context(command)
            self._lending = asyncio.create_task(self._keep_until_login(agent))
            return argv

    async def _keep_until_login(self, agent: contextlib.AsyncExitStack) -> None:
        async with agent:
            for _ in range(_TIME_TO_ANSWER):
                await asyncio.sleep(1)
                if self._own.exists():
                    return

    def _stop_lending(self) -> None:
        if self._lending:
            self._lending.cancel()

    async def _follow_identity(self) -> Identity | None:
        """A connection, and a refusal, last only as long as the key that they came of."""
        try:
            identity = self.identity()
        except NeedsLogin:
            await self._change_key("")
            await self._end_own_master("stop")
            raise
        await self._change_key(identity.public_key.rpartition(" ")[0] if identity else "")
        return identity

    async def _change_key(self, public_key: str) -> None:
        if public_key != (self._key_in_use.read_text() if self._key_in_use.exists() else ""):
            self._stop_lending()
            # Commands that are under way may finish.
            await self._end_own_master("stop")
            self._master = self._own
            self.allow_login()
            self._key_in_use.write_text(public_key)

    async def _find_master(self, identity: Identity | None) -> Path:
        if _is_listening(self._own):
            self.allow_login()
            return self._own
        config = await self._effective_config()
        borrowed = Path(config.get("controlpath", os.devnull)).expanduser()
        may_log_in = not (self._settings.reuse_only or self._refusal.exists())
        # The user's own connection was not made with the stored key.
        may_borrow = self._settings.reuse_only or not identity
        if may_borrow and _is_listening(borrowed) and not (self._borrowed_is_silent and may_log_in):
            return borrowed
        if self._settings.reuse_only:
            raise self._needs_login("there is no open connection to reuse")
        if not may_log_in:
            raise self._needs_login(self._refusal.read_text())
        await self._log_in(config, identity)
        self._borrowed_is_silent = False
        return self._own

    async def _log_in(self, config: Config, identity: Identity | None) -> None:
        askpass = self._own.with_suffix(".askpass")
        askpass.write_text(_ASKPASS)
        askpass.chmod(0o700)
        env = {"DISPLAY": "none", **os.environ}
        env |= {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"}
        self._opened_unasked.touch()
        route = f"ssh {self._destination}"
        if "proxyjump" in config:
            route += f" (through {config['proxyjump']})"
        if identity:
            route += f" with the credential {identity.name}"
        try:
            with self._log.open("wb") as log:
                async with (
                    self._master_command(config, identity, "BatchMode=yes") as argv,
                    asyncio.timeout(self._settings.timeout),
                    spawned(argv, env=env, output=log) as process,
                ):
                    self.logins += 1
                    status = await process.wait()
        except TimeoutError:
            raise Unreachable(f"{route}: no login within {self._settings.timeout:g} s") from None
        if status == 0:
            self._hang_ups = 0
            return
        said = self._log.read_text(errors="replace")
        # Some sites refuse an account by hanging up after the key exchange.
        hung_up = _HUNG_UP.search(said) and "kex_exchange_identification" not in said
        self._hang_ups = self._hang_ups + 1 if hung_up else 0
        message = f"{route}: {_one_line(said) or f'exited with status {status}'}"
        if _REFUSED.search(said) or self._hang_ups >= _HANG_UPS_THAT_MEAN_REFUSAL:
            self._refusal.write_text(message)
            raise self._needs_login(message)
        raise Unreachable(message)

    def _needs_login(self, cause: str) -> NeedsLogin:
        return NeedsLogin(f"{cause.rstrip('.')}; run `qherd login {self._name}`")

    @contextlib.asynccontextmanager
    async def _master_command(
        self, config: Config, identity: Identity | None, *mode: str
    ) -> AsyncIterator[list[str]]:
        """The command that logs in. With a stored key, it works only inside this context."""
        self._own.unlink(missing_ok=True)
        options = [
            *mode,
            path_option("ControlPath", self._own),
            "ControlMaster=yes",
            # With ControlPersist, a jump host's complaints are thrown away.
            "ControlPersist=no",
            "Compression=yes",
            "ServerAliveInterval=15",
            "ServerAliveCountMax=4",
        ]
        if config.get("stricthostkeychecking") == "false":
            options.append("StrictHostKeyChecking=accept-new")
        if not identity:
            yield self._argv(*options, flags=["-f", "-N", *self._user_file])
            return
        own_file = self._own.with_suffix(".config")
        own_file.write_bytes(os.fsencode(narrowed(config)))
        async with private_agent(identity, self._own.parent, self._settings.timeout) as agent:
            offer = offering(agent, self._key_in_use)
            jumps = await jump_options(config, self._user_file, offer, self._resolve)
            flags = ["-f", "-N", "-F", str(own_file)]
            yield self._argv(*options, *_ONE_KEY, *offer, *jumps, flags=flags)

    def _argv(self, *options: str, flags: Sequence[str], command: Sequence[str] = ()) -> list[str]:
        arguments = as_arguments(*options, *_QUIET, "LogLevel=ERROR")
        return ["ssh", "-x", *flags, *arguments, "--", self._destination, *command]

    async def _effective_config(self) -> Config:
        return await self._resolve(self._argv(flags=self._user_file)[1:])

    async def _resolve(self, arguments: Sequence[str]) -> Config:
        lines = (await self._run(["ssh", "-G", "-T", *arguments])).splitlines()
        return {key: value for key, _, value in (line.partition(" ") for line in lines)}

    async def _end_own_master(self, order: str = "exit") -> None:
        if _is_listening(self._own):
            with contextlib.suppress(Unreachable):
                await self._run(["ssh", "-F", os.devnull, "-S", str(self._own), "-O", order, "_"])
        self._own.unlink(missing_ok=True)

    async def _run(self, argv: Sequence[str]) -> str:
        try:
            async with asyncio.timeout(self._settings.timeout), spawned(argv) as process:
                answer, complaint = await process.communicate()
        except TimeoutError:
            raise Unreachable(f"ssh did not answer within {self._settings.timeout:g} s") from None
        if process.returncode:
            raise Unreachable(f"ssh: {_one_line(complaint.decode(errors='replace'))}")
        return os.fsdecode(answer)


def _is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return True


def _one_line(said: str) -> str:
    return " ".join(re.sub(r"(?m)^@+\s*$|^@ | @\s*$", "", said).split())[-1000:]
