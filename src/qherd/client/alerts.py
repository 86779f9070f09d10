"""The client's calls about alerts."""

from qherd.client.watching import Watching


class Alerts(Watching):
    pass
