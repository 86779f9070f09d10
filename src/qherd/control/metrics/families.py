"""Every metric that qherd has. No label is a job's, a node's or a user's name."""

from collections.abc import Iterator

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

_CLUSTER, _QUEUE, _CLASS = "cluster", "cluster queue", "cluster class"
_SOURCE, _TARGET = "cluster source", "rule target"
FAMILIES = {
    "build_info": ("version", "Always 1."),
    "config_ok": ("", "0 while the configuration file is refused."),
    "events_total": ("", "Events ever logged."),
    "cluster_status": ("cluster status", "1 for the cluster's status, and 0 for the others."),
    "cluster_current": (_CLUSTER, "1 if its data is current, so that its figures are given."),
    "cluster_age_seconds": (_CLUSTER, "Since its last whole poll began."),
    "cluster_all_jobs_age_seconds": (_CLUSTER, "Since everyone's jobs were last listed."),
    "poll_attempts_total": (_CLUSTER, "Polls tried."),
    "polls_total": (_CLUSTER, "Polls that succeeded."),
    "poll_duration_seconds": (_CLUSTER, "How long the last poll took."),
    "poll_interval_seconds": (_CLUSTER, "The time between polls."),
    "ssh_logins_total": (_CLUSTER, "SSH logins attempted."),
    "jobs": ("cluster whose state", "Active jobs, an array by its tasks: `mine` or `others`."),
    "queues": (_CLUSTER, "Queues, including any past the limit of those that are reported."),
    "queue_up": (_QUEUE, "1 if it both accepts and starts jobs."),
    "queue_running_jobs": (_QUEUE, "Running jobs."),
    "queue_waiting_jobs": (_QUEUE, "Pending and held jobs."),
    "queue_nodes": (_QUEUE, "Its nodes."),
    "queue_cpus": (_QUEUE, "Its CPUs."),
    "queue_idle_cpus": (_QUEUE, "CPUs free on nodes that take jobs."),
    "queue_gpus": (_QUEUE, "Its GPUs."),
    "queue_idle_gpus": (_QUEUE, "GPUs free on nodes that take jobs."),
    "nodes": ("cluster status", "Nodes by status."),
    "drained_nodes": (_CLUSTER, "Nodes that are up but take no new jobs."),
    "probed_nodes": (_CLUSTER, "Nodes that are up and send heartbeats."),
    "cpus": (_CLUSTER, "CPUs of nodes that are up."),
    "used_cpus": (_CLUSTER, "Of those, the ones allocated to jobs."),
    "gpus": (_CLUSTER, "GPUs of nodes that are up."),
    "used_gpus": (_CLUSTER, "Of those, the ones allocated to jobs."),
    "memory_bytes": (_CLUSTER, "Memory of nodes that are up."),
    "used_memory_bytes": (_CLUSTER, "Of that, what is allocated to jobs."),
    "used_swap_bytes": (_CLUSTER, "Swap in use on probed nodes."),
    "aliens": (_CLUSTER, "Processes that belong to no job, where they are looked for."),
    "work": ("cluster state", "Unfinished work; the cluster is empty until one is chosen."),
    "class_running_jobs": (_CLASS, "Its running jobs."),
    "class_waiting_jobs": (_CLASS, "Its waiting jobs."),
    "class_running_cpus": (_CLASS, "CPUs that its running jobs ask for."),
    "class_waiting_cpus": (_CLASS, "CPUs that its waiting jobs ask for."),
    "class_running_memory_bytes": (_CLASS, "Memory that its running jobs ask for."),
    "source_paused": (_SOURCE, "1 if it is paused."),
    "source_frozen": (_SOURCE, "1 if it cannot decide just now."),
    "source_wanted_nodes": (_SOURCE, "Nodes that its policy wants."),
    "source_nodes": ("cluster source state", "Its nodes by state."),
    "alert_backlog": (_TARGET, "Notices being gathered or retried."),
    "alert_failing": (_TARGET, "1 if the last attempt failed."),
    "alert_deliveries_total": (_TARGET, "Messages delivered."),
    "alert_failures_total": (_TARGET, "Attempts that failed."),
    "alert_abandoned_total": (_TARGET, "Notices given up on."),
    "alert_last_delivery_timestamp_seconds": (_TARGET, "When a message was last delivered."),
}
"""Each name without `qherd_`, with its labels and its meaning."""

_PROCESS = ProcessCollector(registry=None)


class Scrape:
    def __init__(self) -> None:
        self._families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}

    def add(self, name: str, value: float | None, *labels: str) -> None:
        """What is not known is left out."""
        if value is None:
            return
        if name not in self._families:
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            keys, meaning = FAMILIES[name]
            self._families[name] = kind(f"qherd_{name}", meaning, labels=keys.split())
        self._families[name].add_metric([str(label) for label in labels], value)

    def collect(self) -> Iterator[Metric]:
        yield from self._families.values()
        yield from _PROCESS.collect()

    def text(self) -> bytes:
        return generate_latest(self)
