"""A command as an argument list, and its answer. Only the transport turns these into shell text."""

from msgspec import Struct

from qherd.model.errors import SchedulerError

NOT_FOUND = 127
TIMED_OUT = (124, 137)
"""The statuses that `timeout` gives."""


class Command(Struct, frozen=True):
    argv: tuple[str, ...]
    env: dict[str, str] = {}
    stdin_path: str | None = None
    """A file on the cluster to read as standard input."""
    required: bool = False
    """If it exits with an error, the round trip stops there and raises `SchedulerError`."""


class Reply(Struct, frozen=True):
    status: int
    stdout: bytes
    stderr: bytes = b""

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def complaint(self) -> str:
        return self.stderr.decode(errors="replace").strip()

    @property
    def was_killed(self) -> bool:
        return 128 < self.status < 255

    def failure(self, program: str, *, is_private: bool = False) -> SchedulerError:
        """Private output, such as may hold jobs' environments, is never quoted."""
        words = (self.complaint or ("" if is_private else self.text.strip()))[-1000:]
        return SchedulerError(
            f"{program} exited with status {self.status}: {words or 'no message'}"
        )
