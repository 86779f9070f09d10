"""One multiplexed OpenSSH connection, which is never opened behind the user's back."""

import asyncio
import contextlib
import hashlib
import os
import re
import socket
from collections.abc import Sequence
from pathlib import Path

from qherd.config import ClusterSettings
from qherd.model.errors import NeedsLogin, Unreachable
from qherd.transport.channel import Channel
from qherd.transport.process import spawned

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


class SshChannel(Channel):
    remote = True

    def __init__(self, name: str, settings: ClusterSettings, directory: Path) -> None:
        assert settings.ssh
        self._name = name
        self._settings = settings
        self._destination = settings.ssh
        identity = repr((name, settings.ssh, settings.ssh_config)).encode()
        self._own = directory / f"ssh-{hashlib.sha256(identity).hexdigest()[:12]}"
        self._log = self._own.with_suffix(".log")
        # Both marks are files so that a crash of the server does not forget them.
        self._refusal = self._own.with_suffix(".refused")
        self._opened_unasked = self._own.with_suffix(".auto")
        self._master = self._own
        self._borrowed_is_silent = False
        self._hang_ups = 0
        self._connecting = asyncio.Lock()

    async def shell_argv(self) -> Sequence[str]:
        async with self._connecting:
            if not _is_listening(self._master):
                self._master = await self._find_master()
        # Without the ProxyCommand, ssh would answer a dead master by quietly logging in again.
        options = (_control_path(self._master), "ControlMaster=no", "ProxyCommand=false")
        return self._argv(*options, flags=["-T"], command=["sh"])

    def is_busy(self, complaint: str) -> bool:
        return "Session open refused by peer" in complaint

    async def report_silence(self) -> None:
        if self._master != self._own:
            self._master, self._borrowed_is_silent = self._own, True
        elif self._opened_unasked.exists():
            # A login that took a person is left to its keepalives: the host may just be slow.
            await self._end_own_master()

    async def close(self) -> None:
        await self._end_own_master()
        self.allow_login()

    def holds_interactive_login(self) -> bool:
        return not self._opened_unasked.exists() and self._own.exists()

    def allow_login(self) -> None:
        self._refusal.unlink(missing_ok=True)
        self._hang_ups = 0

    async def login_argv(self) -> list[str] | None:
        async with self._connecting:
            if _is_listening(self._master) or _is_listening(self._own):
                return None
            self._opened_unasked.unlink(missing_ok=True)
            # Banners may explain what to type, so they are shown.
            config = await self._effective_config()
            return self._master_argv(config, "BatchMode=no", "LogLevel=INFO")

    async def _find_master(self) -> Path:
        if _is_listening(self._own):
            self.allow_login()
            return self._own
        config = await self._effective_config()
        borrowed = Path(config.get("controlpath", os.devnull)).expanduser()
        may_log_in = not (self._settings.reuse_only or self._refusal.exists())
        if _is_listening(borrowed) and not (self._borrowed_is_silent and may_log_in):
            return borrowed
        if self._settings.reuse_only:
            raise self._needs_login("there is no open connection to reuse")
        if not may_log_in:
            raise self._needs_login(self._refusal.read_text())
        await self._log_in(config)
        self._borrowed_is_silent = False
        return self._own

    async def _log_in(self, config: dict[str, str]) -> None:
        askpass = self._own.with_suffix(".askpass")
        askpass.write_text(_ASKPASS)
        askpass.chmod(0o700)
        env = {"DISPLAY": "none", **os.environ}
        env |= {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"}
        self.logins += 1
        self._opened_unasked.touch()
        argv = self._master_argv(config, "BatchMode=yes")
        route = f"ssh {self._destination}"
        if "proxyjump" in config:
            route += f" (through {config['proxyjump']})"
        try:
            with self._log.open("wb") as log:
                async with (
                    asyncio.timeout(self._settings.timeout),
                    spawned(argv, env=env, output=log) as process,
                ):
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

    def _master_argv(self, config: dict[str, str], *mode: str) -> list[str]:
        self._own.unlink(missing_ok=True)
        options = [
            *mode,
            _control_path(self._own),
            "ControlMaster=yes",
            # With ControlPersist, a jump host's complaints are thrown away.
            "ControlPersist=no",
            "Compression=yes",
            "ServerAliveInterval=15",
            "ServerAliveCountMax=4",
        ]
        if config.get("stricthostkeychecking") == "false":
            options.append("StrictHostKeyChecking=accept-new")
        return self._argv(*options, flags=["-f", "-N"])

    def _argv(self, *options: str, flags: Sequence[str], command: Sequence[str] = ()) -> list[str]:
        argv = ["ssh", "-x", *flags]
        if self._settings.ssh_config:
            argv += ["-F", str(Path(self._settings.ssh_config).expanduser())]
        for option in (*options, *_QUIET, "LogLevel=ERROR"):
            argv += ["-o", option]
        return [*argv, "--", self._destination, *command]

    async def _effective_config(self) -> dict[str, str]:
        lines = (await self._run(self._argv(flags=["-G", "-T"]))).splitlines()
        return {key: value for key, _, value in (line.partition(" ") for line in lines)}

    async def _end_own_master(self) -> None:
        if _is_listening(self._own):
            with contextlib.suppress(Unreachable):
                await self._run(["ssh", "-F", os.devnull, "-S", str(self._own), "-O", "exit", "_"])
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


def _control_path(path: Path) -> str:
    return 'ControlPath="{}"'.format(str(path).replace("%", "%%"))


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
