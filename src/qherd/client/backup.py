"""The client's calls about backups."""

from qherd.client.watching import Watching


class Backups(Watching):
    pass
