from collections import Counter
from datetime import timedelta

import pytest

from qherd.model.cluster import Node, NodeStatus, Queue
from qherd.model.errors import Invalid
from qherd.model.job import Job, JobState
from qherd.model.request import Options
from qherd.model.units import now
from qherd.planning.requests import candidate_clusters
from qherd.planning.routing import choose, make_offers, too_small


def offer(cluster, used, waited=None, gpus=0):
    """A queue with a node of eight CPUs for each figure in `used`."""
    size = {"cpus": 8, "gpus": gpus, "queues": ("q",), "schedulable": True, "status": NodeStatus.UP}
    nodes = [Node(cluster=cluster, name="n", used_cpus=count, **size) for count in used]
    queue = Queue(
        cluster=cluster, name="q", up=True, idle_cpus=8 * len(used) - sum(used), max_time=3600
    )
    times = {"submitted_at": now() - timedelta(minutes=waited or 0), "started_at": now()}
    job = Job(cluster=cluster, id="1", name="", user="", queue="q", state=JobState.RUNNING, **times)
    return make_offers([queue], nodes, [job] if waited else [], now())["q"]


def test_room_on_one_node_counts_and_scattered_cpus_do_not():
    offers = [offer("scattered", [5] * 9), offer("whole", [0, 8])]
    assert choose(offers, Options(cpus=4), Counter())[1] == "whole/q has room now, with 8 idle CPUs"
    assert choose(offers, Options(cpus=2), Counter())[0] is offers[0]
    assert choose(offers, Options(cpus=2), Counter(scattered=26))[0] is offers[1]


def test_with_no_room_the_shortest_observed_wait_wins():
    offers = [offer("unknown", [8]), offer("slow", [8], waited=90), offer("quick", [8], waited=5)]
    assert "quick/q has had the shortest wait, 5m" in choose(offers, Options(), Counter())[1]


def test_what_is_too_large_is_said():
    small = offer("c", [8, 8], gpus=1)
    assert too_small(small, Options(cpus=8, gpus=1, nodes=2, time=3600)) is None
    assert too_small(small, Options(gpus=2)) == "has no node with 1 CPUs, 2 GPUs"
    assert too_small(small, Options(nodes=3)).startswith("has fewer than 3 nodes")
    assert too_small(small, Options(time=3601)) == "allows at most 1h"


def test_local_is_chosen_unasked_only_when_it_is_alone():
    assert candidate_clusters([], ["local"]) == candidate_clusters(["any"], ["local"]) == ("local",)
    assert candidate_clusters([], ["local", "a"]) == ("a",)
    assert candidate_clusters(["any"], ["local", "a", "b"]) == ("a", "b")
    assert candidate_clusters(["local", "a"], ["local", "a", "b"]) == ("local", "a")
    with pytest.raises(Invalid, match="which cluster"):
        candidate_clusters([], ["local", "a", "b"])
