"""Where a submission's receipt lies. Its token starts with the mark of that place.

Finding no receipt proves that nothing was sent only to a server that looks in the same place.
"""

import secrets
from hashlib import sha256
from pathlib import Path

from qherd.control.clusters.poller import Poller
from qherd.control.work.submission import mailbox_root
from qherd.model.errors import Unreachable

RESTORED = "0" * 12
"""No place has this mark: the work comes from a backup."""


def staging_mark(poller: Poller) -> str:
    assert poller.site
    if poller.backend.settings.ssh:
        return _digest(f"{poller.site.user}:{mailbox_root(poller)}")
    return mark_of(Path(mailbox_root(poller)))


def mark_of(directory: Path) -> str:
    """The same on every host that mounts the directory, and another for a copy of it."""
    file = directory / ".mark"
    try:
        if not file.exists():
            directory.mkdir(0o700, parents=True, exist_ok=True)
            file.write_text(secrets.token_hex(16))
        return _digest(f"{file.read_text()}:{file.stat().st_ino}")
    except OSError as error:
        raise Unreachable(f"cannot use {directory}: {error.strerror}") from error


def _digest(text: str) -> str:
    return sha256(text.encode(errors="surrogateescape")).hexdigest()[: len(RESTORED)]
