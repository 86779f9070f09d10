"""The client's calls for node sources."""

from typing import Any

from qherd.client.watching import Listing, Names, Watching, segment
from qherd.model.source import Simulation, SimulationRequest, Source, SourceDecision


class Sources(Watching):
    def sources(self, cluster: Names = None, *, fresh: bool = False) -> Listing[Source]:
        return self._list("/sources", Source, cluster=cluster, fresh=fresh)

    def pause_source(self, name: str) -> Source:
        return self.connection.call("POST", f"/sources/{segment(name)}/pause", Source)

    def resume_source(self, name: str) -> Source:
        return self.connection.call("POST", f"/sources/{segment(name)}/resume", Source)

    def dry_run_source(self, name: str) -> SourceDecision:
        return self.connection.call("POST", f"/sources/{segment(name)}/dry-run", SourceDecision)

    def simulate_source(self, name: str, **terms: Any) -> Simulation:
        """Takes `since`, `boot` in seconds, and `policy`, a dict of keys to try."""
        path, body = f"/sources/{segment(name)}/simulate", SimulationRequest(**terms)
        return self.connection.call("POST", path, Simulation, body=body)
