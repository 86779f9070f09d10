"""The Python client."""

from qherd.client.access import Access
from qherd.client.alerts import Alerts
from qherd.client.backup import Backups
from qherd.client.credentials import Credentials
from qherd.client.machines import Machines
from qherd.client.sharing import Sharing
from qherd.client.sources import Sources


class Client(Sharing, Machines, Sources, Access, Alerts, Credentials, Backups):
    """Every call raises a `QherdError` whose message is fit to show."""
