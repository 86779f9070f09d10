"""A cluster's last stored state, from which its poller starts."""

import asyncio

from msgspec.structs import replace

from qherd.cache.snapshot import Snapshot
from qherd.control.clusters.backend import Backend
from qherd.control.clusters.local_backend import LocalBackend
from qherd.control.journal import Journal
from qherd.model.change import Change
from qherd.model.cluster import Cluster, ClusterStatus, Node, Queue
from qherd.model.job import Job
from qherd.store.homes import known_homes


async def restore(backend: Backend, journal: Journal) -> Snapshot:
    """The last stored state, marked stale. It is dropped if the name now means another cluster."""
    settings, name, reader = backend.settings, backend.name, journal.reader
    if isinstance(backend, LocalBackend):
        homes = await journal.load(known_homes)
        backend.take_place(next((home.number for home in homes if home.led_last), 0))
    watched = None if settings.queues is None else frozenset(settings.queues)
    blank = Cluster(name=name, scheduler=settings.scheduler, ssh=settings.ssh)
    [stored] = await asyncio.to_thread(reader.records, name, Cluster) or [blank]
    if stored.ssh != blank.ssh or settings.scheduler not in (None, stored.scheduler):
        await journal.commit(Change(cluster=blank, forget=True), lambda: None)
        return Snapshot(blank, watched=watched)

    cluster = replace(stored, status=ClusterStatus.STALE, error=None, polls=0)
    jobs = await asyncio.to_thread(reader.records, name, Job)
    queues = await asyncio.to_thread(reader.records, name, Queue)
    nodes = await asyncio.to_thread(reader.records, name, Node)
    if settings.scope == "mine" and cluster.all_observed_at:
        # Other users' jobs will not be listed again, and must not come to look as if they had left.
        cluster = replace(cluster, all_observed_at=None)
        others = [("job", job.id) for job in jobs if job.user != cluster.user]
        jobs = [job for job in jobs if job.user == cluster.user]
        queues = [replace(queue, running=None, queued=None) for queue in queues]
        await journal.commit(Change(cluster=cluster, saved=queues, removed=others), lambda: None)
    return Snapshot(
        cluster,
        jobs={job.id: job for job in jobs},
        queues={queue.name: queue for queue in queues},
        nodes={node.name: node for node in nodes},
        watched=watched,
    )
