"""The key that seals stored credentials. It is a file, and is read anew for each use."""

import base64
import os
import tempfile
from collections.abc import Collection
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken

from qherd.model.errors import Conflict

VARIABLE = "QHERD_MASTER_KEY_FILE"
_REMEDY = (
    f"restore the master key that the credentials were added with, or name it in {VARIABLE}; "
    "if it is lost, remove every credential and add them again"
)


class MasterKey:
    def __init__(self, state: Path) -> None:
        self.path = Path(os.environ.get(VARIABLE) or state / "master.key").expanduser()

    def seal(self, secret: bytes, others: Collection[bytes]) -> bytes:
        """One master key opens all that is stored, so a new one is made only for the first."""
        if not others and not os.path.lexists(self.path):
            self._create()
        for sealed in others:
            self.unseal(sealed)
        return self._cipher().encrypt(secret)

    def unseal(self, sealed: bytes) -> bytes:
        try:
            return self._cipher().decrypt(sealed)
        except InvalidToken:
            raise Conflict(f"{self.path} is the wrong master key; {_REMEDY}") from None

    def _cipher(self) -> Fernet:
        try:
            with self.path.open("rb") as file:
                # This takes both alphabets of base64, and line ends.
                return Fernet(base64.urlsafe_b64encode(base64.urlsafe_b64decode(file.read(1024))))
        except OSError as error:
            fault = f"cannot read the master key {self.path}: {error.strerror}"
        except ValueError:
            fault = f"{self.path} is not a master key, which is 32 bytes in base64"
        raise Conflict(f"{fault}; {_REMEDY}")

    def _create(self) -> None:
        """It is whole and on the disk before anything depends on it."""
        try:
            with tempfile.NamedTemporaryFile(dir=self.path.parent) as draft:
                draft.write(Fernet.generate_key() + b"\n")
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, self.path)
            directory = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)
        except OSError as error:
            raise Conflict(f"cannot make the master key {self.path}: {error.strerror}") from error
