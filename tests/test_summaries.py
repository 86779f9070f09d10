"""What the page's routes work out, on either database."""

import json
import random
from datetime import timedelta

import pytest

from qherd.cache.snapshot import Snapshot
from qherd.control.summaries import waits as waiting
from qherd.control.summaries.nodes import node_maps, rooms
from qherd.control.summaries.series import queue_charts, source_chart
from qherd.model.cluster import Cluster, ClusterStatus, Node, NodeStatus, Queue, QueueSample
from qherd.model.event import Event
from qherd.model.job import Job, JobState
from qherd.model.summary import Room
from qherd.store import charts
from qherd.store.database import transaction, writing
from tests.labs.postgres import postgres  # noqa: F401
from tests.test_store import AT, engine, new_store, write  # noqa: F401

LAB = Cluster(name="lab", status=ClusterStatus.OK)
START = AT.timestamp()


@pytest.fixture
def store(engine):  # noqa: F811
    return engine


def at(seconds):
    return AT + timedelta(seconds=seconds)


def sample(seconds, running, cluster="lab"):
    figures = {"running": running, "queued": 0, "idle_cpus": None, "idle_gpus": None}
    return QueueSample(at=at(seconds), cluster=cluster, queue="q", up=True, **figures)


def events(*happenings):
    return [
        Event(seq=seq, at=at(seconds), kind=kind, cluster="lab", subject=subject)
        for seq, (seconds, kind, subject) in enumerate(happenings, 1)
    ]


def job(number, wait, start=0, queue="q", state=JobState.COMPLETED):
    times = {"submitted_at": at(start - wait), "started_at": at(start), "ended_at": at(start + 5)}
    return Job(cluster="lab", id=str(number), name="", user="", queue=queue, state=state, **times)


def node(name, used, status=NodeStatus.UP, schedulable=True, **fields):
    sizes = {"cpus": 200, "used_cpus": used, "queues": ("q",)}
    return Node(cluster="lab", name=name, status=status, schedulable=schedulable, **sizes, **fields)


def test_a_queues_chart_has_a_gap_wherever_qherd_could_not_see(store):
    figures = [sample(0, 1), sample(150, 2), sample(450, 3), sample(750, 4), sample(90, 9, "other")]
    # A failure from 250 to 450, and then a server that was off until 750.
    kinds = {0: "ok", 250: "stale", 450: "ok", 750: "ok"}
    write(
        store,
        samples=figures,
        events=events(*((s, f"cluster.{k}", "lab") for s, k in kinds.items())),
    )
    lost = Cluster(name="lab", status=ClusterStatus.UNREACHABLE, observed_at=at(850))
    with transaction(store) as connection:
        chart = queue_charts(connection, lost, ["q"], START + 1000, 86_400, 11)["q"]
    assert chart.times == [START + 100 * step for step in range(11)]
    assert chart.series["running"] == [1, 1, 2, None, None, None, None, None, 4, None, None]
    assert set(chart.series["idle_cpus"]) == {None}


def test_a_sources_chart_keeps_a_burst_shorter_than_a_step(store):
    with writing(store) as connection:
        for seconds, jobs in {0: 0, 110: 50, 120: 1, 300: None}.items():
            charts.save_source_sample(connection, "s", START + seconds, (jobs, 0, 0, 0), 0)
        chart = source_chart(connection, "s", LAB, START + 400, 400, 5)
    assert chart.series["waiting"] == [0, 50, 1, None, None]


def test_waits_count_ended_and_running_jobs_that_started_in_the_span(store):
    ended = [*(job(n, wait=10 * n) for n in range(1, 10)), job(10, 5, queue="r"), job(11, 9, -5000)]
    write(store, ended=ended)
    running = Snapshot(cluster=LAB, jobs={"12": job(12, 7200, state=JobState.RUNNING)})
    with transaction(store) as connection:
        found = waiting.waits(connection, [running], (), START + 100, 3600)
    rows = [(row.queue, row.jobs, row.median, row.ninetieth) for row in found.queues]
    assert rows == [("r", 1, 5, 5), ("q", 10, 50, 90)]
    assert (found.counts, found.sample) == ([1, 5, 4, 0, 1, 0, 0], None)


def test_waits_of_many_jobs_are_estimated_and_say_so(store, monkeypatch):
    monkeypatch.setattr(waiting, "SAMPLE", 300)
    chance = random.Random(0)
    write(store, ended=[job(n, chance.randrange(1000), start=60 * n) for n in range(3000)])
    with transaction(store) as connection:
        found = waiting.waits(connection, [Snapshot(cluster=LAB)], (), START + 2e5, 3e5)
    [row] = found.queues
    assert row.jobs == 3000 and 0 < found.sample <= 602
    assert (row.median, row.ninetieth) == pytest.approx((500, 900), abs=60)


def test_a_timeline_has_only_its_own_jobs_turns(store):
    happenings = [(1, "job.held", "7"), (20, "job.held", "7"), (21, "job.held", "77")]
    write(store, events=events(*happenings, (22, "job.released", "7"), (23, "job.started", "7")))
    with transaction(store) as connection:
        assert [turn.seq for turn in charts.turns_of(connection, "lab", "7", START + 10)] == [2, 4]


def test_room_and_the_map_leave_out_what_no_job_could_use():
    nodes = [
        node("n10", 1, gpus=4, used_gpus=1),
        node("n2", 0, schedulable=False),
        node("n3", 100, memory=8, used_memory=8),
        node("n4", None, NodeStatus.DOWN, schedulable=False),
        node("n5", 199),
    ]
    queues = {"q": Queue(cluster="lab", name="q", up=True)}
    snapshot = Snapshot(cluster=LAB, queues=queues, nodes={own.name: own for own in nodes})
    assert rooms(snapshot) == {"q": [Room(1, 0, 1), Room(199, 3, 1)]}
    [drawn] = node_maps(nodes)
    assert drawn.names == ["n2", "n3", "n4", "n5", "n10"]
    assert drawn.conditions == ["drained", "up", "down", "up", "up"]
    assert drawn.cpus == [0, 50, None, 99, 1]


def test_routes_that_name_a_record_or_stream_keep_to_a_tokens_clusters(qherd):
    source = {
        "watch": "local",
        "dry_run": True,
        "policy": {"kind": "static", "max": 1},
        "infrastructure": {"kind": "process", "command": ["true"]},
    }
    qherd.configure(clusters={"farm": {"hosts": ["h1"]}}, sources={"spare": source})
    client = qherd.start()
    [done] = client.wait(client.submit(["true"], cluster="local"))
    narrow = f"Bearer {client.add_token('narrow', 'administrator', clusters=['farm']).secret}"
    for path in (
        "jobs/w1",
        f"jobs/{done.job.job.ref}",
        "sources/spare",
        "queue-history?cluster=local",
    ):
        assert qherd.request(f"/api/v1/page/{path}").status == 200, path
        assert qherd.request(f"/api/v1/page/{path}", Authorization=narrow).status == 403, path
    assert json.load(qherd.request("/api/v1/page/work-counts", Authorization=narrow)) == {}
    with qherd.request("/api/v1/page/changes", Authorization=narrow) as stream:
        first = json.loads(stream.readline().removeprefix(b"data: "))
    assert [cluster["name"] for cluster in first["clusters"]] == ["farm"]


def test_only_the_pages_own_files_are_served(qherd):
    qherd.start()
    tag = qherd.request("/web/page.js", Authorization="").getheader("ETag")
    assert qherd.request("/web/page.js", **{"If-None-Match": tag}).status == 304
    for path in ("../home.py", "%2e%2e/home.py", "lib", "/etc/passwd"):
        assert qherd.request(f"/web/{path}").status == 404, path
