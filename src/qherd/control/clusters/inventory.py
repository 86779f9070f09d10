"""A cluster's listed hosts, kept in step with its inventory files."""

from itertools import chain, islice
from pathlib import Path

from qherd.config import ClusterSettings, read_config
from qherd.machines.hosts import MOST_HOSTS, expand
from qherd.machines.inventory import read_inventory
from qherd.model.errors import Invalid

Stamp = tuple[int, int, int] | None


class Inventory:
    def __init__(self, settings: ClusterSettings) -> None:
        self._settings = settings
        self._stamps: dict[Path, Stamp] | None = None
        self.hosts: list[str] = []
        self.error: str | None = None
        """Why the files were refused; the last good list then stays in force."""

    @property
    def is_outdated(self) -> bool:
        return self._stamps is None or any(_stamp(p) != was for p, was in self._stamps.items())

    def load(self) -> None:
        """Blocks."""
        stamps: dict[Path, Stamp] = {}

        def read(path: Path) -> str:
            stamps[path] = _stamp(path)
            if stamps[path] is None or not path.is_file():
                raise Invalid(f"there is no inventory file {path}")
            return read_config(path)

        inline, file = self._settings.hosts, self._settings.inventory
        try:
            patterns = [inline] if isinstance(inline, str) else inline
            hosts = list(islice(chain.from_iterable(map(expand, patterns)), MOST_HOSTS + 1))
            if len(hosts) > MOST_HOSTS:
                raise Invalid(f"`hosts` names more than the limit of {MOST_HOSTS:,} hosts")
            if file:
                hosts += read_inventory(Path(file).expanduser(), read)
            self.hosts, self.error = hosts, None
        except Invalid as error:
            self.error = str(error)
        self._stamps = stamps


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size
