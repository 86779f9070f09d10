"""The Python client."""

from qherd.client.sharing import Sharing


class Client(Sharing):
    """Every call raises a `QherdError` whose message is fit to show."""
