"""Queues and sources over time."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

from sqlalchemy import Connection

from qherd.model.cluster import Cluster, ClusterStatus
from qherd.model.summary import Chart, Series
from qherd.store import charts

QUEUE_FIGURES = ("running", "queued", "idle_cpus", "idle_gpus")
_SHORTEST_SPAN = 60.0


def moments(first: float | None, end: float, span: float, count: int) -> list[float]:
    """Evenly spaced over the span, or over as much of it as there is history for."""
    span = min(span, max(end - (first or end), _SHORTEST_SPAN))
    return [end - span * back / (count - 1) for back in reversed(range(count))]


def queue_charts(
    connection: Connection,
    cluster: Cluster,
    queues: Sequence[str],
    end: float,
    span: float,
    count: int,
) -> dict[str, Chart]:
    """Each queue's figures as they stood at the same times."""
    firsts = (charts.first_sample_time(connection, cluster.name, queue) for queue in queues)
    times = moments(min(filter(None, firsts), default=None), end, span, count)
    blind, made = set(_blind(connection, cluster, times)), {}
    for queue, found in charts.samples_in_force(connection, cluster.name, queues, times):
        samples = [None if index in blind else sample for index, sample in enumerate(found)]
        series = {name: [getattr(s, name, None) for s in samples] for name in QUEUE_FIGURES}
        made[queue] = Chart(times, series)
    return made


def source_chart(
    connection: Connection,
    source: str,
    watched: Cluster | None,
    end: float,
    span: float,
    count: int,
) -> Chart:
    """The peak of each step, since a burst may be shorter than one."""
    samples = charts.read_source_samples(connection, source, end - span)
    changes = [at for at, _ in samples]
    times = moments(changes[0] if changes else None, end, span, count)
    blind = set(_blind(connection, watched, times)) if watched else set()
    series: dict[str, Series] = {name: [] for name in charts.SOURCE_FIGURES}
    for index, at in enumerate(times):
        until = times[min(index + 1, count - 1)]
        during = samples[max(bisect_right(changes, at) - 1, 0) : bisect_right(changes, until)]
        for position, values in enumerate(series.values()):
            known = (value for _, figures in during if (value := figures[position]) is not None)
            values.append(None if index in blind else max(known, default=None))
    return Chart(times, series)


def _blind(connection: Connection, cluster: Cluster, times: Sequence[float]) -> Iterator[int]:
    """The positions of the times at which qherd could not see the cluster."""
    for began, ended in charts.blind_spells(connection, cluster.name, times[0]):
        yield from range(bisect_right(times, began), bisect_left(times, ended))
    if cluster.status is not ClusterStatus.OK:
        seen = cluster.observed_at.timestamp() if cluster.observed_at else 0
        yield from range(bisect_right(times, seen), len(times))
