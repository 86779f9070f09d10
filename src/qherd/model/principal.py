"""Who is asking."""

from enum import StrEnum

from msgspec import Struct


class Role(StrEnum):
    VIEWER = "viewer"
    SUBMITTER = "submitter"
    ADMINISTRATOR = "administrator"
    AGENT = "agent"
    """May only send heartbeats, for its one cluster."""


class Principal(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    """The owner of the work that it submits."""
    role: Role
    clusters: tuple[str, ...] = ()
    """The only clusters that it sees and uses. Empty is all."""
    grants: tuple[str, ...] = ()
    """The clusters on which a submitter may run work, under the server's account there."""
    server_grant: bool = False
    """Its work may run on the server's own machine, and so do all that the server can."""

    def sees(self, cluster: str | None) -> bool:
        return not self.clusters or cluster in self.clusters

    @property
    def runs_the_server(self) -> bool:
        return self.role is Role.ADMINISTRATOR and not self.clusters
