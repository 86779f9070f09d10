"""The client's calls about nodes. A node is `CLUSTER:NAME`, or just `NAME` where that is plain."""

import zlib
from collections.abc import Sequence
from typing import Any

import msgspec

from qherd.client.watching import Listing, Names, Watching, segment
from qherd.model.cluster import Node
from qherd.model.machine import AlienEnding, HeartbeatAnswer, NodeDetail, NodeTotals, Process


class Machines(Watching):
    def node(self, ref: str, *, fresh: bool = False) -> NodeDetail:
        return self.connection.call("GET", f"/nodes/{segment(ref)}", NodeDetail, {"fresh": fresh})

    def node_totals(self, cluster: Names = None, *, fresh: bool = False) -> NodeTotals:
        query = {"cluster": cluster, "fresh": fresh}
        return self.connection.call("GET", "/node-totals", NodeTotals, query)

    def processes(self, cluster: Names = None, **filters: Any) -> Listing[Process]:
        """Your own unless given `user` or `aliens=True`. Also takes `node`, `fresh`, `sort`,
        `limit` and `offset`."""
        return self._list("/processes", Process, cluster=cluster, **filters)

    def drain(self, nodes: str | Sequence[str], reason: str) -> list[Node]:
        body = {"nodes": _listed(nodes), "reason": reason}
        return self.connection.call("POST", "/drain", list[Node], body=body)

    def resume(self, nodes: str | Sequence[str]) -> list[Node]:
        return self.connection.call("POST", "/resume", list[Node], body={"nodes": _listed(nodes)})

    def end_alien(self, node: str, pid: int, *, force: bool = False) -> AlienEnding:
        path = f"/nodes/{segment(node)}/aliens/{pid:d}"
        return self.connection.call("DELETE", path, AlienEnding, {"force": force})

    def forget_node(self, ref: str) -> None:
        with self.connection.open("DELETE", f"/nodes/{segment(ref)}") as response:
            response.read()

    def heartbeat(
        self,
        report: bytes,
        *,
        cluster: str | None = None,
        node: str | None = None,
        may_end: bool = False,
    ) -> HeartbeatAnswer:
        """`report` is the probe's output."""
        query = {"cluster": cluster, "node": node, "may_end": may_end, "compressed": True}
        # The server keeps it in this form, and is spared the work.
        body = zlib.compress(report)
        with self.connection.open("POST", "/heartbeats", query, body, silence=30) as response:
            return msgspec.json.decode(response.read(), type=HeartbeatAnswer)


def _listed(nodes: str | Sequence[str]) -> list[str]:
    return [nodes] if isinstance(nodes, str) else list(nodes)
