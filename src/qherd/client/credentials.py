"""The client's calls about credentials."""

from qherd.client.watching import Watching


class Credentials(Watching):
    pass
