"""The client's calls about backups."""

import os
from pathlib import Path

from qherd.client.watching import Watching
from qherd.model.errors import ConnectionBroken, Invalid

_CHUNK = 1 << 20


class Backups(Watching):
    def backup(self, path: str | os.PathLike[str]) -> int:
        """Saves a copy of the store in a new, private file, and returns its size.

        The file has its name only once it is whole.
        """
        import tempfile

        path = Path(path).expanduser()
        try:
            if os.path.lexists(path):
                raise FileExistsError
            with (
                tempfile.NamedTemporaryFile(prefix=".qherd-", dir=path.parent) as draft,
                self.connection.open("POST", "/backup") as response,
            ):
                while chunk := response.read(_CHUNK):
                    draft.write(chunk)
                if response.length:
                    raise ConnectionBroken("the connection broke before the backup was whole")
                draft.flush()
                os.fsync(draft.fileno())
                # Unlike a rename, this never replaces a file.
                path.hardlink_to(draft.name)
                return draft.tell()
        except FileExistsError:
            raise Invalid(f"{path} exists already; name a new file") from None
        except OSError as error:
            raise Invalid(f"cannot write {path}: {error.strerror}") from error
