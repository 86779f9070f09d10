"""Names, status, shares and aliens, decided from values alone."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict

from qherd.config import ClusterSettings
from qherd.machines.aliens import Coverage
from qherd.machines.hosts import expand, fold
from qherd.machines.inventory import read_inventory
from qherd.machines.processes import list_processes
from qherd.machines.pulse import Pulse
from qherd.machines.report import pack
from qherd.machines.roster import Roster, Survey
from qherd.machines.view import trouble_first
from qherd.model.cluster import Node, NodeStatus
from qherd.model.errors import Invalid
from qherd.model.job import Job, JobState
from qherd.model.principal import Principal, Role
from tests.reports import GB, process, report

START = datetime(2030, 1, 1, tzinfo=UTC)


class Lab:
    def __init__(self, pulses=(), **settings):
        self.roster = Roster("c", ClusterSettings(**{"aliens": True} | settings), pulses)
        self.clock = 0

    @property
    def at(self):
        return START + timedelta(seconds=self.clock)

    def survey(self, *nodes, jobs=(), inventory=(), sees_all_jobs=True):
        scheduled = {node.name: node for node in nodes}
        survey = Survey(
            scheduled=scheduled, jobs=jobs, inventory=inventory, sees_all_jobs=sees_all_jobs
        )
        self.roster.survey(survey, self.at)
        return self

    def hear(self, name, *processes, times=1, coverage=None, **fields):
        for _ in range(times):
            message, jobs = report(*processes, **fields), coverage or Coverage(everyone=self.at)
            known_as = self.roster.hear(name, pack(message), jobs, self.at, self.clock)
        return self.roster.nodes[known_as]

    def aliens(self, *processes, times=3, **options):
        return [alien.pid for alien in self.hear("n1", *processes, times=times, **options).aliens]

    def wait(self, seconds):
        self.clock += seconds
        self.roster.expire(self.at, self.clock)

    def statuses(self):
        return {name: node.status for name, node in self.roster.nodes.items()}

    def news(self):
        change = self.roster.take_change()
        return [event.kind for event in change.events] if change else None


def node(name, status="up", **fields):
    known = {"native_state": status, "schedulable": status == "up"} | fields
    return Node(cluster="c", name=name, status=NodeStatus(status), **known)


def job(id, nodes="n1", user="ann", state="running", **fields):
    return Job(
        cluster="c", id=id, name="j", user=user, state=JobState(state), nodes=nodes, **fields
    )


def test_a_worked_example_of_shares_totals_and_order():
    jobs = [
        job("1", "a", memory=3 * GB),
        job("2", "a", memory=GB // 2),
        job("3", "a,b", memory=10 * GB, node_count=2),
        job("4", "b", memory=8 * GB, state="completed"),
        job("5", "dead", memory=2 * GB),
    ]
    lab = Lab(share_quantum=2 * GB, probe="agent")
    lab.survey(jobs=jobs, inventory=["idle", "b", "a", "misused", "swaps", "dead", "new"])
    lab.hear("dead", memory=64 * GB, free_swap=0)
    lab.wait(180)
    lab.hear("a", memory=15 * GB + GB // 2)
    lab.hear("b"), lab.hear("idle"), lab.hear("misused", process(7), times=3)
    lab.hear("swaps", free_swap=4 * GB - 4096)

    listed = trouble_first(lab.roster.nodes.values())
    assert [(n.name, n.shares, n.used_shares, n.reservable) for n in listed] == [
        ("new", None, None, None),
        ("dead", 32, 1, 64 * GB),
        ("swaps", 8, 0, 16 * GB),
        ("misused", 8, 0, 16 * GB),
        ("a", 7, 2 + 1 + 3, 14 * GB),
        ("b", 8, 3, 16 * GB),
        ("idle", 8, 0, 16 * GB),
    ]
    assert asdict(lab.roster.tally.totals()) == {
        "defined": 1,
        "down": 1,
        "up": 5,
        "probed": 5,
        "memory": 79 * GB + GB // 2,
        "swap": 20 * GB,
        "used_swap": 4096,
        "shares": 39,
        "used_shares": 9,
        "aliens": 1,
    }


NAMES = st.sampled_from(["a", "a.x", "a.y", "b", "c", "10.0.0.1"])
STATUSES = st.dictionaries(st.sampled_from("abc"), st.sampled_from(["up", "down", "defined"]))
STEPS = st.one_of(
    st.tuples(st.just("hear"), NAMES, st.integers(0, 3)),
    st.tuples(st.just("survey"), STATUSES, st.lists(NAMES, max_size=3)),
    st.tuples(st.just("wait"), st.sampled_from([30, 100, 200]), st.none()),
    st.tuples(st.just("forget"), NAMES, st.none()),
)


@given(st.lists(STEPS, min_size=5, max_size=30))
def test_running_totals_always_equal_a_recount(steps):
    lab = Lab()
    for action, subject, extra in steps:
        if action == "survey":
            nodes = (node(name, status, memory=9 * GB) for name, status in subject.items())
            lab.survey(*nodes, inventory=extra, jobs=[job("1", n, "bob", memory=GB) for n in extra])
        elif action == "wait":
            lab.wait(subject)
        elif action == "forget":
            lab.roster.forget(subject, lab.at)
        else:
            fields = {"free_swap": extra * GB, "addresses": [f"10.0.0.{extra}"]}
            try:
                lab.hear(subject, *map(process, range(1, extra)), times=extra + 1, **fields)
            except Invalid as error:
                assert "could be" in str(error)
        nodes = list(lab.roster.nodes.values())
        up = [asdict(n) | {"aliens": n.aliens and len(n.aliens)} for n in nodes if n.status == "up"]
        assert lab.roster.nodes.keys() == lab.roster.directory.names.keys()
        for name, total in asdict(lab.roster.tally.totals()).items():
            if name in ("up", "down", "defined"):
                assert total == sum(n.status == name for n in nodes)
            else:
                known = [figures[name] or 0 for figures in up if figures[name] is not None]
                assert total == (sum(known) if known or not up else None)


def test_a_node_is_down_after_six_missed_beats_and_its_gap_is_kept():
    lab = Lab().survey(inventory=["n1"])
    assert lab.statuses() == {"n1": "defined"}
    lab.hear("n1", process(1))
    assert lab.news() == ["node.up"]
    lab.wait(30), lab.hear("n1"), lab.wait(179.9)
    assert (lab.statuses(), lab.news()) == ({"n1": "up"}, None)
    lab.wait(0.1)
    assert (lab.statuses(), lab.news()) == ({"n1": "down"}, ["node.down"])
    lab.wait(20)
    beat = lab.hear("n1").heartbeat
    assert (beat.longest_gap, beat.longest_gap_at) == (200, START + timedelta(seconds=30))
    assert (beat.count, beat.size) == (3, len(report())) and beat.largest_size > beat.size
    assert lab.news() == ["node.up"]


def test_a_node_never_looks_healthy_for_lack_of_data():
    [unprobed] = Lab().survey(node("n1", memory=GB), sees_all_jobs=False).roster.nodes.values()
    assert (unprobed.status, unprobed.probed) == ("up", False)
    assert (unprobed.aliens, unprobed.used_swap, unprobed.used_shares) == (None, None, None)
    assert Lab(probe="ssh").survey(node("n1")).statuses() == {"n1": "defined"}
    assert Lab().survey(node("n1", "down")).hear("n1").status == "down"
    assert Lab().hear("n1", sees_all=False).aliens is None


def test_a_restart_repeats_no_event_and_misses_none():
    lab = Lab()
    lab.aliens(process(7)), lab.hear("n2")
    stored = lab.roster.take_change().machines
    lab = Lab([Pulse(machine, 0) for machine in stored]).survey()
    assert (lab.statuses(), lab.news()) == ({"n1": "defined", "n2": "defined"}, None)
    lab.wait(100)
    assert (lab.aliens(process(7), times=1), lab.news()) == ([7], None)
    lab.wait(80)
    assert (lab.statuses(), lab.news()) == ({"n1": "up", "n2": "down"}, ["node.down"])


def test_a_probed_node_goes_when_it_is_no_longer_listed():
    lab = Lab().survey(node("old-name"))
    lab.roster.hear("old-name", pack(report()), Coverage(), lab.at, 0, by_agent=False)
    pulses = [Pulse(machine, 0) for machine in lab.roster.take_change().machines]
    assert Lab(pulses).survey(node("new-name")).statuses() == {"new-name": "up"}


def test_swapping_is_traffic_and_not_mere_use():
    lab = Lab()
    moved = [GB, GB, 2 * GB, 2 * GB + (3 << 20), 2 * GB + (3 << 20)]
    seen = [lab.hear("n1", uptime=30 * i, swapped=m, free_swap=0) for i, m in enumerate(moved)]
    assert [node.swapping for node in seen] == [None, False, True, True, False]
    assert lab.news()[2:] == ["node.swapping", "node.swap_ended"]


def test_one_name_however_it_is_spelt():
    lab = Lab().survey(node("n1"), node("n2.a.org"), inventory=["N1.a.org", "n2", "10.0.0.3"])
    assert lab.hear("n1.a.org.", addresses=["10.0.0.1"]).name == "n1"
    assert [lab.hear(name).name for name in ("10.0.0.1", "n2", "n1.b.org")] == [
        "n1",
        "n2.a.org",
        "n1.b.org",
    ]
    assert lab.hear("n3", addresses=["10.0.0.3"]).name == "10.0.0.3"
    assert list(lab.statuses()) == ["n1", "n2.a.org", "10.0.0.3", "n1.b.org"]


def test_the_same_short_name_in_two_domains_stays_apart():
    twins = ["n1.a.org", "n1.b.org"]
    lab = Lab().survey(inventory=twins)
    lab.hear("n1.b.org")
    assert lab.statuses() == {"n1.a.org": "defined", "n1.b.org": "up"}
    with pytest.raises(Invalid, match=r"could be n1\.a\.org or n1\.b\.org"):
        lab.hear("n1")
    assert Lab(domain="b.org").survey(inventory=twins).hear("n1").name == "n1.b.org"
    at_home = Lab(domain="b.org").survey(node("n1"), inventory=twins)
    assert [at_home.hear(name).name for name in twins] == ["n1.a.org", "n1"]


def test_a_node_listed_by_address_merges_with_its_name():
    lab = Lab().survey(node("n1"), inventory=["10.0.0.1"])
    lab.hear("n1", addresses=["10.0.0.1"])
    assert lab.statuses() == {"n1": "up"}


def test_an_alien_is_flagged_at_the_third_sighting_and_goes_with_its_process():
    lab = Lab().survey(node("n1"))
    assert [lab.aliens(process(7), times=1) for _ in range(4)] == [[], [], [7], [7]]
    assert lab.news() == ["alien.found"]
    assert lab.aliens(process(7, start=999), times=2) == []
    assert lab.news() == ["alien.gone"]


def test_what_jobs_account_for():
    jobs = [
        job("12.srv"),
        job("20_3", serial="25"),
        job("30", "n2", "bob"),
        job("9", state="failed"),
    ]
    lab = Lab().survey(node("n1"), node("n2"), jobs=jobs)
    accounted = [
        process(1, command="bash"),
        process(2, job="3,12", evidence="environment"),
        process(3, job="25", evidence="cgroup"),
        process(4, user="bob", job="30", evidence="ancestor"),
    ]
    aliens = [
        process(5, user="bob"),
        process(6, user="bob", job="12", evidence="environment"),
        process(7, job="9", evidence="environment"),
        process(8, job="9", evidence="cgroup"),
    ]
    assert lab.aliens(*accounted, *aliens) == [5, 6, 7, 8]


def test_the_first_ordinary_uid_is_no_system_account():
    rows = [process(uid, uid=uid) for uid in (499, 500, 999, 1000, 65534)]
    assert Lab().aliens(*rows) == [1000, 65534]
    assert Lab().aliens(*rows, uid_min=500) == [500, 999, 1000, 65534]
    assert Lab(uid_min=1001).aliens(*rows) == [65534]


def test_exemptions_hold_even_for_what_a_job_left():
    lab = Lab(exempt_users=("op",), exempt_commands=("a-very-long-daemon-name",))
    exempt = [
        process(1, user="op", job="9", evidence="cgroup"),
        process(2, command="a-very-long-dae"),
        process(3, evidence="probe"),
    ]
    assert lab.aliens(*exempt, process(4)) == [4]


def test_stale_job_data_flags_nothing_new():
    lab = Lab()
    assert lab.aliens(process(1)) == [1]
    assert lab.aliens(process(1), process(2), times=9, coverage=Coverage()) == [1]
    young, before_it = process(3, start=99_900), Coverage(everyone=START - timedelta(seconds=5))
    assert lab.aliens(young, times=9, coverage=before_it) == []
    assert lab.aliens(young, times=1) == [3]
    only_own = Coverage("ann", own=START)
    assert lab.aliens(process(4), process(5, user="bob"), coverage=only_own) == [4]


def test_only_administrators_see_arguments():
    lab = Lab()
    lab.aliens(process(7))
    seen = {
        role: list_processes(Principal("x", role), lab.roster.pulses["n1"], [], (), True)[
            0
        ].arguments
        for role in Role
    }
    assert seen.pop(Role.ADMINISTRATOR) == "spin --key=s3cret" and set(seen.values()) == {None}
    assert "s3cret" not in repr(lab.roster.take_change())


def test_inventories_take_ranges_comments_and_imports():
    files = {
        "/i/all": "# racks\nn[08-10] # old\n\n import more/gpus\nn09\n",
        "/i/more/gpus": "g[1-2].a.org,10.0.0.[1,3]",
        "/i/loop": "import ../i/loop",
    }

    def read(text):
        return read_inventory(Path("/i/x"), lambda path: files.get(str(path), text))

    assert read("import all") == "n08 n09 n10 g1.a.org g2.a.org 10.0.0.1 10.0.0.3".split()
    assert fold(expand("n[01-64],gpu7")) == "gpu7,n[01-64]"
    for text, message in {
        "a\nn[1-": "line 2: .* not a host name",
        "n[3-1]": "not a host name",
        "-oProxyCommand": "not a host name",
        "$(id)": "not a host name",
        "a b": "one host or range a line",
        "# none": "lists no hosts",
        "import loop": "circle",
        "n[1-99999]x[1-99999]": "limit of 100,000",
    }.items():
        with pytest.raises(Invalid, match=message):
            read(text)
