"""The Python client."""

from qherd.client.machines import Machines
from qherd.client.sharing import Sharing


class Client(Sharing, Machines):
    """Every call raises a `QherdError` whose message is fit to show."""
