"""The client's calls about alerts."""

from qherd.client.watching import Listing, Watching, segment
from qherd.model.alert import Alert, Trial


class Alerts(Watching):
    def alerts(self) -> Listing[Alert]:
        return self._list("/alerts", Alert)

    def test_alert(self, name: str) -> list[Trial]:
        """Sends a test to each of the rule's targets. One that failed has an `error`."""
        return self.connection.call("POST", f"/alerts/{segment(name)}/test", list[Trial])
