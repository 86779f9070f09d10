"""The Python client."""

from qherd.client.submitting import Submitting


class Client(Submitting):
    """Every call raises a `QherdError` whose message is fit to show."""
