"""Where one user's configuration, state and sockets live."""

import os
import stat
import zlib
from pathlib import Path

import msgspec

from qherd.model.errors import Invalid

# A socket's path holds about 104 bytes, and OpenSSH needs some 45 of them for its own names.
_LONGEST_SOCKET_DIRECTORY = 58
ALREADY_RUNNING = 75
"""The exit status of a server that found another one on this machine."""


class Holder(msgspec.Struct, frozen=True):
    """The server that has a home's lock."""

    host: str
    pid: int
    socket: str
    url: str | None
    background: bool


class Home:
    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        root = root or os.environ.get("QHERD_HOME")
        self.root = Path(root).expanduser().absolute() if root else None
        if self.root:
            self.config_file = self.root / "config.toml"
            self.state = self.root / "state"
        else:
            import platformdirs

            self.config_file = platformdirs.user_config_path("qherd") / "config.toml"
            self.state = platformdirs.user_state_path("qherd")
        self.database = self.state / "qherd.db"
        self.holder_file = self.state / "server.json"
        self.lock_file = self.state / "server.lock"
        self.log_file = self.state / "server.log"
        self.token_file = self.state / "token"

    def create(self) -> None:
        try:
            self.state.mkdir(0o700, parents=True, exist_ok=True)
            self.state.chmod(0o700)
        except OSError as error:
            raise Invalid(f"cannot keep state in {self.state}: {error.strerror}") from error

    def scratch(self) -> Path:
        """For copies of the store. It is emptied whenever the home's lock is taken."""
        directory = self.state / "scratch"
        directory.mkdir(0o700, exist_ok=True)
        return directory

    def socket_directory(self) -> Path:
        """Private to this user, short, and free of the characters that ssh would expand."""
        state = os.fsencode(self.state)
        if len(state) <= _LONGEST_SOCKET_DIRECTORY and not set(state) & set(b" \t\"'%$\\#"):
            return self.state
        directory = Path(f"/tmp/qherd-{os.getuid()}-{zlib.crc32(state):08x}")
        directory.mkdir(0o700, exist_ok=True)
        found = directory.lstat()
        if found.st_uid != os.getuid() or found.st_mode != stat.S_IFDIR | 0o700:
            raise Invalid(f"{directory} is not a private directory of yours; remove it")
        return directory

    def holder(self) -> Holder | None:
        """The last server to announce itself, which may since have been killed."""
        try:
            return msgspec.json.decode(self.holder_file.read_bytes(), type=Holder)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
