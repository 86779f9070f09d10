"""The Python client."""

from qherd.client.machines import Machines
from qherd.client.sharing import Sharing
from qherd.client.sources import Sources


class Client(Sharing, Machines, Sources):
    """Every call raises a `QherdError` whose message is fit to show."""
