"""Ways to reach a POSIX shell that reads a script from standard input."""

from collections.abc import Sequence

from qherd.transport.agent import Identity


class Channel:
    """This machine. `SshChannel` overrides each method."""

    remote = False
    logins = 0

    async def shell_argv(self) -> Sequence[str]:
        return ["/bin/sh"]

    def identity(self) -> Identity | None:
        """The stored credential that it logs in with, as things stand."""
        return None

    def is_busy(self, complaint: str) -> bool:
        """Whether a shell failed to start only because too many others are open."""
        return False

    async def report_silence(self) -> None:
        """A command passed its deadline, so the connection may be half open."""

    def holds_interactive_login(self) -> bool:
        return False

    def allow_login(self) -> None:
        """A person has stepped in, so one more attempt is in order."""

    async def login_argv(self) -> list[str] | None:
        """What a person runs in their terminal to log in; null if there is no need."""
        return None

    async def close(self) -> None:
        pass
