"""Policies and guard rails, on a made-up clock."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from qherd.config.sources import source_settings
from qherd.model.cluster import Node, NodeStatus
from qherd.model.errors import Invalid
from qherd.model.job import Job, JobState
from qherd.model.policy import Ask, Situation
from qherd.model.source import NodeSize, NodeState, Source
from qherd.planning.policies import built_in
from qherd.planning.scaling import decided, moved, no_later_than, observed
from qherd.planning.simulation import PastJob, simulate
from qherd.schedulers.elasticity import DRAIN_REASON, startable_tasks, was_withdrawn_by_qherd

T0 = datetime(2027, 7, 5, 6, tzinfo=UTC)
SIZE = NodeSize(cpus=4, gpus=1)
TABLE = {"watch": "c", "infrastructure": {"kind": "command", "start": ["x"], "stop": ["x"]}}


class Bench:
    """Carries out each decision at once. `up` has the CPUs in use on each node that has appeared."""

    def __init__(self, policy, **keys):
        self.settings = source_settings("s", TABLE | keys | {"policy": {"kind": "load"} | policy})
        self.policy, self.source = built_in(self.settings.policy), Source(name="s", settings={})
        self.now, self.up, self.stopped = T0, {}, []

    def tick(self, *asks, minutes=1, running=0):
        self.now += timedelta(minutes=minutes)
        draining = {node.name for node in self.source.nodes if node.state == "draining"}
        listed = {
            name: Node(
                cluster="c",
                name=name,
                status=NodeStatus.UP,
                schedulable=name not in draining,
                cpus=4,
                used_cpus=used,
            )
            for name, used in self.up.items()
        }
        source = observed(self.source, listed, self.now, self.settings, self.now)
        most = self.settings.policy.max
        situation = Situation(
            now=self.now,
            waiting=asks,
            blocked=0,
            running=running,
            nodes=source.nodes,
            node_size=SIZE,
            max=most,
        )
        names = [(n, f"n{n}") for n in range(1, most + 1)]
        source, decision = decided(
            source, self.policy.decide(situation), names, self.settings, self.now
        )
        assert len(source.nodes) <= most
        nodes = []
        for node in source.nodes:
            if node.state in ("stopping", "lost"):
                self.stopped.append(node.name)
                assert not self.up.pop(node.name, 0)
            else:
                is_new = node.state == "starting"
                nodes.append(
                    moved(node, NodeState.DEPLOYING, self.now)
                    if is_new
                    else replace(node, is_told=True)
                )
        self.source = replace(source, nodes=tuple(nodes))
        return decision

    def arrive(self, used=0):
        self.up = {node.name: used for node in self.source.nodes} | self.up


@pytest.mark.parametrize(
    ("asks", "wanted"),
    [
        ([Ask("a", count=9)], 3),
        ([Ask("a", cpus=3, count=2), Ask("b", count=2)], 2),
        ([Ask("a", gpus=1, count=3)], 3),
        ([Ask("a", nodes=5, cpus=4)], 5),
        ([Ask("wide", nodes=9), Ask("fat", cpus=5), Ask("gpus", gpus=2)], 0),
        ([Ask("a", count=10**6)], 8),
    ],
)
def test_load_sizes_for_what_jobs_ask(asks, wanted):
    assert Bench({"max": 8}).tick(*asks).wanted == wanted


@pytest.mark.parametrize(
    ("fields", "count"),
    [
        ({"reason": "Resources"}, 1),
        ({"reason": "PartitionConfig"}, 1),
        (
            {
                "reason": "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions"
            },
            1,
        ),
        ({"id": "7_[1-99%3]", "tasks": 99}, 3),
        ({"state": JobState.HELD}, 0),
        ({"dependency": "afterok:1(unfulfilled)"}, 0),
        ({"native_state": "W"}, 0),
        *(
            ({"reason": r}, 0)
            for r in (
                "Dependency",
                "BeginTime",
                "QOSMaxJobsPerUserLimit",
                "AssocGrpCpuLimit",
                "JobArrayTaskLimit",
            )
        ),
    ],
)
def test_only_jobs_that_more_nodes_would_start_count(fields, count):
    job = Job(
        **{"cluster": "c", "id": "7", "name": "", "user": "", "state": JobState.PENDING} | fields
    )
    assert startable_tasks(job) == count


@pytest.mark.parametrize(
    ("reason", "ours"), [(DRAIN_REASON, True), ("bad disk", False), (None, False)]
)
def test_only_qherds_own_drain_is_undone(reason, ours):
    node = Node(cluster="c", name="n", status=NodeStatus.UP, reason=reason)
    assert was_withdrawn_by_qherd("slurm", node) is ours


def test_nodes_that_are_starting_count_and_go_first_but_not_at_once():
    bench = Bench({"max": 8, "jobs_per_node": 2})
    assert bench.tick(Ask("a", count=6)).start == ("n1", "n2", "n3")
    assert bench.tick(Ask("a", count=6)).start == ()
    bench.up = {"n1": 1}
    assert [bench.tick(running=1).release for _ in range(6)] == [()] * 5 + [("n2", "n3")]
    bench.tick(running=1)
    assert bench.stopped == ["n2", "n3"]


def test_a_job_that_lands_on_a_chosen_node_is_left_to_finish():
    bench = Bench({"max": 1})
    bench.tick(Ask("a"))
    bench.arrive()
    bench.tick()
    assert bench.tick(minutes=5).release == ("n1",)
    bench.up["n1"] = 1
    bench.tick(minutes=60)
    assert not bench.stopped
    bench.up["n1"] = 0
    bench.tick()
    assert bench.stopped == ["n1"]


def test_nodes_for_a_wide_job_stay_until_all_have_come_but_not_for_one_that_spurns_them():
    bench, wide = Bench({"max": 10}, boot_timeout="3h"), Ask("wide", nodes=10, cpus=4)
    bench.tick(wide)
    for number in range(1, 11):
        bench.up[f"n{number}"] = 0
        assert bench.tick(wide, minutes=10).release == ()
    assert len(bench.tick(wide, minutes=11).release) == 10
    assert [bench.tick(wide, minutes=11).start for _ in range(3)] == [()] * 3


def test_vanishing_nodes_cause_no_runaway_and_failures_pause_the_source():
    bench, backlog = Bench({"max": 42}, step=42), Ask("a", count=1000)
    bench.tick(backlog)
    bench.arrive(used=4)
    bench.tick(backlog)
    bench.up = {}
    assert [bench.tick(backlog).start for _ in range(60)] == [()] * 60
    assert "failed in a row" in bench.source.paused and len(bench.stopped) == 42


def test_the_step_the_cooldown_and_the_hourly_budget():
    bench, backlog = (
        Bench({"max": 50}, step=4, cooldown="2m", starts_per_hour=10, boot_timeout="9h"),
        Ask("a", count=1000),
    )
    assert [len(bench.tick(backlog).start) for _ in range(7)] == [4, 0, 4, 0, 2, 0, 0]
    assert "this hour" in bench.source.reason and len(bench.tick(backlog, minutes=55).start) == 4


def test_a_cron_window_is_in_its_own_time_zone_and_drains_at_its_end():
    window = {
        "kind": "cron",
        "max": 2,
        "start": "0 9 * * 1-5",
        "end": "0 17 * * *",
        "timezone": "Europe/Berlin",
    }
    bench = Bench(window)
    assert (bench.tick(minutes=59).wanted, bench.tick().start) == (0, ("n1", "n2"))
    bench.arrive(used=1)
    assert (bench.tick(minutes=479).release, bench.tick().release) == ((), ("n1", "n2"))
    bench.tick()
    assert not bench.stopped


def test_the_other_policies():
    paid = Bench({"kind": "paid_period", "max": 1})
    paid.tick(Ask("a"))
    paid.arrive()
    assert [minute for minute in range(1, 57) if paid.tick().release] == [55]

    idle = Bench({"kind": "release_when_idle", "max": 3, "idle": "10m"})
    assert (idle.tick().wanted, len(idle.tick(Ask("a")).start)) == (0, 3)
    idle.arrive()
    assert [minute for minute in range(1, 12) if idle.tick().release] == [10]

    static = Bench({"kind": "static", "max": 2})
    static.tick()
    static.arrive()
    static.tick()
    del static.up["n2"]
    assert [d.start for d in (static.tick() for _ in range(15)) if d.start] == [("n2",)]


@given(
    st.lists(
        st.tuples(st.integers(0, 30), st.sampled_from(["arrive", "work", "rest", "vanish", ""])),
        max_size=40,
    )
)
def test_max_holds_no_busy_node_stops_and_all_go_in_the_end(steps):
    bench = Bench({"max": 5, "min": 0}, max_failures=99)
    for waiting, happening in steps:
        if happening == "arrive":
            bench.arrive()
        elif happening:
            bench.up = (
                {} if happening == "vanish" else dict.fromkeys(bench.up, int(happening == "work"))
            )
        bench.tick(*[Ask("a", count=waiting)] * bool(waiting), minutes=3)
    bench.up = dict.fromkeys(bench.up, 0)
    for _ in range(20):
        bench.tick()
    assert bench.source.nodes == ()


def test_a_worked_simulation():
    bench = Bench({"max": 4})
    jobs = [PastJob(Ask(str(n), cpus=4), T0, T0, 3600) for n in range(2)] + [
        PastJob(Ask("x", cpus=9), T0, T0, 1)
    ]
    result = simulate(jobs, bench.policy, bench.settings, SIZE, boot=180)
    assert (result.jobs, result.unserved, result.starts, result.mean_wait) == (3, 1, 2, 180)
    assert result.idle_node_hours == pytest.approx(2 * (3 + 5 + 0.5) / 60)
    assert result.node_hours - result.idle_node_hours == pytest.approx(2)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"kind": "load"}, "sources.s.policy: .*`max`"),
        ({"kind": "load", "max": 1, "min": 2}, "min"),
        ({"kind": "lode", "max": 1}, "lode"),
        ({"kind": "load", "max": 1, "idel": "1m"}, "sources.s.policy.idel"),
        ({"kind": "cron", "max": 1, "start": "x", "end": "0 0 * * *"}, "cron"),
        (
            {
                "kind": "cron",
                "max": 1,
                "start": "0 1 * * *",
                "end": "0 0 * * *",
                "timezone": "Mars",
            },
            "Mars",
        ),
    ],
)
def test_a_faulty_source_is_refused(policy, message):
    with pytest.raises(Invalid, match=message):
        source_settings("s", TABLE | {"policy": policy})


def test_a_clock_that_is_set_back_keeps_no_node_running():
    bench = Bench({"max": 1})
    bench.tick(Ask("a"))
    bench.up = {"n1": 0}
    bench.tick()
    bench.now -= timedelta(days=1)
    bench.source = no_later_than(bench.source, bench.now)
    for _ in range(8):
        bench.tick()
    assert bench.stopped == ["n1"]
