"""The client's calls that look at clusters, and set them up."""

import os
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from datetime import datetime
from typing import Any, Self, TypeVar
from urllib.parse import quote

import msgspec

from qherd.client.connection import Connection
from qherd.home import Home
from qherd.model.cluster import Check, Cluster, NewCluster, Node, Queue, QueueSample, ServerInfo
from qherd.model.errors import ConnectionBroken, NotServing, ServerUnavailable
from qherd.model.event import Event, State
from qherd.model.job import Job
from qherd.model.work import Detail

Record = TypeVar("Record")
Names = str | Sequence[str] | None

_RECONNECT_PAUSE = 1.0
SILENCE = 60.0
"""A server that owes an answer and says nothing for this long is taken to be lost."""
_STOP_PATIENCE = 30.0


class Listing(list[Record]):
    total: int
    """How many there are in all, where the server counts them, and else how many are here."""
    seq: int | None
    """For events: the position from which to follow on."""


class Watching:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        home: Home | str | os.PathLike[str] | None = None,
        patience: float = 60,
    ) -> None:
        """With no URL here or in QHERD_URL, uses this user's own server, started if need be.

        `patience` is how many seconds a call that follows or waits goes on trying to reconnect.
        """
        self.connection = Connection(
            url, token, home if isinstance(home, Home | None) else Home(home)
        )
        self._patience = patience

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def clusters(
        self, cluster: Names = None, *, fresh: bool = False, sort: str | None = None
    ) -> Listing[Cluster]:
        return self._list("/clusters", Cluster, cluster=cluster, fresh=fresh, sort=sort)

    def queues(
        self, cluster: Names = None, *, fresh: bool = False, sort: str | None = None
    ) -> Listing[Queue]:
        return self._list("/queues", Queue, cluster=cluster, fresh=fresh, sort=sort)

    def nodes(self, cluster: Names = None, **filters: Any) -> Listing[Node]:
        """Takes `name`, `queue`, `status`, `fresh`, `sort`, `limit` and `offset`."""
        return self._list("/nodes", Node, cluster=cluster, **filters)

    def jobs(self, cluster: Names = None, **filters: Any) -> Listing[Job]:
        """Your own unless `all=True`. Also takes `user`, `state`, `queue`, `name`, `search`,
        `parent`, `fold`, `fresh`, `sort`, `limit` and `offset`."""
        return self._list("/jobs", Job, cluster=cluster, **filters)

    def show(self, ref: str, *, fresh: bool = False) -> Detail:
        return self.connection.call("GET", f"/jobs/{segment(ref)}", Detail, {"fresh": fresh})

    def history(
        self, cluster: Names = None, *, since: datetime | None = None, **filters: Any
    ) -> Listing[Job]:
        """Ended jobs. Takes `all`, `user`, `state`, `queue`, `fresh`, `limit` and `offset`."""
        return self._list("/history/jobs", Job, cluster=cluster, since=since, **filters)

    def queue_history(
        self, cluster: Names = None, *, since: datetime | None = None, **filters: Any
    ) -> Listing[QueueSample]:
        """Takes `queue`, `fresh`, `limit` and `offset`."""
        return self._list("/history/queues", QueueSample, cluster=cluster, since=since, **filters)

    def events(self, cluster: Names = None, **filters: Any) -> Listing[Event]:
        """Takes `kind`, `after`, `fresh` and `limit`."""
        return self._list("/events", Event, cluster=cluster, **filters)

    def follow(
        self, cluster: Names = None, *, kind: Names = None, after: int | None = None
    ) -> Generator[State | Event, None, None]:
        """A `State`, then every later event once, across lost connections and restarts.

        With `after` it resumes instead, unless the log no longer reaches back that far.
        """
        has_connected, lost_at = False, None
        while True:
            try:
                for position, item in self.stream(cluster, kind=kind, after=after):
                    after, has_connected, lost_at = position, True, None
                    if item:
                        yield item
            except ServerUnavailable:
                lost_at = lost_at or time.monotonic()
                if not has_connected or time.monotonic() - lost_at > self._patience:
                    raise
            time.sleep(_RECONNECT_PAUSE)

    def stream(
        self, cluster: Names = None, *, kind: Names = None, after: int | None = None
    ) -> Iterator[tuple[int | None, State | Event | None]]:
        """One connection's messages: the position after each, and what it holds, if anything."""
        query = {"cluster": cluster, "kind": kind, "after": after}
        with self.connection.open("GET", "/events/stream", query, silence=SILENCE) as lines:
            fields: dict[bytes, bytes] = {}
            for line in lines:
                if line != b"\n":
                    name, _, value = line.partition(b": ")
                    fields[name] = value
                    continue
                after = int(fields[b"id"]) if b"id" in fields else after
                if b"data" not in fields:
                    yield after, None
                elif fields[b"event"] == b"snapshot\n":
                    yield after, msgspec.json.decode(fields[b"data"], type=State)
                else:
                    yield after, msgspec.json.decode(fields[b"data"], type=Event)
                fields = {}

    def add_cluster(self, name: str, **settings: str | None) -> Cluster:
        """Takes `ssh`, `ssh_config`, `scheduler` and `setup`."""
        return self.connection.call(
            "POST", "/clusters", Cluster, body=NewCluster(name=name, **settings)
        )

    def remove_cluster(self, name: str) -> None:
        with self.connection.open("DELETE", f"/clusters/{segment(name)}") as response:
            response.read()

    def login_command(self, name: str) -> list[str]:
        """To be run in a terminal on the server's machine; empty if there is a connection."""
        return self.connection.call("POST", f"/clusters/{segment(name)}/login", list[str])

    def poll(self, name: str) -> Cluster:
        return self.connection.call("POST", f"/clusters/{segment(name)}/poll", Cluster)

    def doctor(self, name: str) -> list[Check]:
        return self.connection.call("POST", f"/clusters/{segment(name)}/doctor", list[Check])

    def server(self) -> ServerInfo:
        return self.connection.call("GET", "/server", ServerInfo)

    def is_running(self) -> bool:
        """Never starts a server. One that stands by is running."""
        try:
            with self.connection.open("GET", "/server", start=False) as response:
                return bool(response.read())
        except ServerUnavailable as error:
            return isinstance(error, NotServing)

    def stop(self, *, keep_logins: bool = False) -> None:
        """For this user's own server, returns once it has let go of its files."""
        home = self.connection.home
        holder = home.holder() if home else None
        query = {"keep_logins": keep_logins}
        with self.connection.open("POST", "/server/stop", query, start=False) as response:
            response.read()
        deadline = time.monotonic() + _STOP_PATIENCE
        while home and holder and home.holder() == holder:
            if time.monotonic() > deadline:
                raise ServerUnavailable(f"the server, process {holder.pid}, has not stopped")
            time.sleep(0.02)

    def _list(self, path: str, kind_of_record: type[Record], /, **query: object) -> Listing[Record]:
        with self.connection.open("GET", path, query) as response:
            records = msgspec.json.decode(response.read(), type=list[kind_of_record])  # type: ignore[valid-type]
        found = Listing(records)
        found.total = int(response.getheader("X-Total-Count", len(found)))
        found.seq = int(seq) if (seq := response.getheader("X-Last-Seq")) else None
        return found

    def _persisting(self, call: Callable[[], Record], *, only_reads: bool) -> Record:
        """Repeats a call that is safe to repeat, if the connection breaks under it.

        One that `only_reads` also waits for a server that has answered before, as in a takeover.
        """
        deadline, is_patient = None, only_reads and self.connection.has_been_served
        while True:
            try:
                return call()
            except ServerUnavailable as error:
                if not (deadline or is_patient or isinstance(error, ConnectionBroken)):
                    raise
                deadline = deadline or time.monotonic() + self._patience
                if time.monotonic() > deadline:
                    raise
            time.sleep(_RECONNECT_PAUSE)


def segment(text: str) -> str:
    return quote(text.replace("/", "\N{DIVISION SLASH}"), safe="", errors="replace") or "-"
