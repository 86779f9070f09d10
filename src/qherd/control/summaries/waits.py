"""How long jobs waited to start."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from sqlalchemy import Connection

from qherd.cache.snapshot import Snapshot
from qherd.control.summaries.series import moments
from qherd.model.job import STARTED, Job
from qherd.model.summary import Chart, QueueWaits, Waits
from qherd.store.charts import Start, sampled_starts

BOUNDS = (10, 60, 600, 3600, 4 * 3600, 86_400)
SAMPLE = 20_000
_STEPS = 48
Weighted = list[tuple[float, float]]
"""Waits, each with the number of jobs that it stands for."""


def waits(
    connection: Connection,
    snapshots: Sequence[Snapshot],
    queues: Sequence[str],
    end: float,
    span: float,
) -> Waits:
    """Jobs that still run count too, or long ones would be missing from the latest hours."""
    since, share = end - span, SAMPLE // max(len(snapshots), 1)
    by_queue: defaultdict[tuple[str, str | None], Weighted] = defaultdict(list)
    starts, is_estimate = [], False
    for snapshot in snapshots:
        cluster = snapshot.cluster.name
        ended = sampled_starts(connection, cluster, queues, since, share)
        for queue, weight, jobs in (*ended, *_running(snapshot, queues, share)):
            is_estimate |= weight > 1
            if snapshot.watched is not None and queue not in snapshot.watched:
                continue
            for job in jobs:
                if job.submitted_at and job.started_at and job.started_at.timestamp() >= since:
                    wait = (max((job.started_at - job.submitted_at).total_seconds(), 0), weight)
                    by_queue[cluster, queue].append(wait)
                    starts.append((job.started_at.timestamp(), wait))
    times = moments(min((at for at, _ in starts), default=None), end, span, _STEPS + 1)
    steps: list[Weighted] = [[] for _ in range(_STEPS)]
    counts = [0.0] * (len(BOUNDS) + 1)
    for at, wait in starts:
        # A cluster's clock may be ahead of this one.
        steps[min(max(bisect_right(times, at) - 1, 0), _STEPS - 1)].append(wait)
        counts[bisect_right(BOUNDS, wait[0])] += wait[1]
    figures = [_figures(step) if step else {} for step in (*steps, steps[-1])]
    rows = [
        QueueWaits(cluster=cluster, queue=queue, **_figures(found))
        for (cluster, queue), found in by_queue.items()
    ]
    return Waits(
        chart=Chart(times, {n: [f.get(n) for f in figures] for n in ("median", "ninetieth")}),
        bounds=BOUNDS,
        counts=[round(count) for count in counts],
        queues=sorted(rows, key=lambda row: (row.median, row.ninetieth)),
        sample=len(starts) if is_estimate else None,
    )


def _running(
    snapshot: Snapshot, queues: Sequence[str], most: int
) -> Iterator[tuple[str | None, float, Sequence[Job | Start]]]:
    by_queue: defaultdict[str | None, list[Job]] = defaultdict(list)
    for job in snapshot.shown_jobs:
        if job.state in STARTED and (not queues or job.queue in queues):
            by_queue[job.queue].append(job)
    for queue, jobs in by_queue.items():
        sample = jobs[:: len(jobs) * len(by_queue) // most + 1]
        yield queue, len(jobs) / len(sample), sample


def _figures(found: Weighted) -> dict[str, int]:
    found = sorted(found)
    ranks = list(accumulate(weight for _, weight in found))
    median, ninetieth = (found[bisect_left(ranks, ranks[-1] * part)][0] for part in (0.5, 0.9))
    return {"jobs": round(ranks[-1]), "median": round(median), "ninetieth": round(ninetieth)}
