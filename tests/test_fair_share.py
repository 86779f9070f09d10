"""Classes, the planner and the pool of slices, as functions of values."""

from collections import Counter
from datetime import timedelta
from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from qherd.config import parse_settings
from qherd.model.classes import Share, class_for, resolve_classes
from qherd.model.errors import Invalid
from qherd.model.units import now
from qherd.planning.fair_share import NOTHING, Claim, Run, Size, plan
from qherd.planning.services import Instance, next_start, plan_service, recent
from qherd.planning.slices import Holding, Need, plan_pool

CLASSES = resolve_classes({})


def claim(
    id, class_="normal", user="u", cpus=1, memory=0, waiting=1, running=0, preemptable=False, **caps
):
    share = Share(replace(CLASSES[class_], **caps), user, preemptable)
    return Claim(id, share, Size(1, cpus, memory), waiting, [Run(t, t) for t in range(running)])


def test_classes_inherit_and_the_shipped_ones_can_be_changed():
    classes = parse_settings(
        """
        [classes.lab]
        abstract = true
        users = ["ann"]
        max_memory = "8G"
        clusters.atlas = { queue = "long", qos = "lab" }
        [classes.night]
        parent = "lab"
        weight = 7
        default = true
        [classes.low]
        preemptable = true
        """
    ).classes
    night = class_for(classes, "job", None, "ann")
    assert (night.name, night.weight, night.priority, night.max_memory) == ("night", 7, 10, 8 << 30)
    assert night.clusters["atlas"].qos == "lab" and not classes["normal"].default
    assert (classes["low"].weight, classes["low"].preemptable) == (50, True)
    assert [class_for(classes, kind, None, "bo").name for kind in ("service", "reservation")] == [
        "fixed",
        "reserve",
    ]
    for kind, name, message in (
        ("job", "lab", "no class 'lab'; a job takes one of: background, low"),
        ("job", "fixed", "the class fixed is fixed_share"),
        ("service", "high", "a service takes one of: fixed"),
        ("job", "night", "bo may not use"),
    ):
        with pytest.raises(Invalid, match=message):
            class_for(classes, kind, name, "bo")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.wieght = 1", "classes.a.wieght: unknown key"),
        ('a.parent = "b"', "no class 'b'"),
        ('a.parent = "b"\nb.parent = "a"', "a > b > a is a cycle"),
        ("a = { abstract = true, default = true }", "abstract"),
        ("normal.default = false", "fair_share needs exactly one default class, but has none"),
        ("low.default = true\nhigh.default = true", "has low and high"),
        ("a.priority = 5", "classes.a.priority: fixed has 5 too"),
        ("fixed.preemptable = true", "only fair-share"),
    ],
)
def test_a_faulty_class_is_refused(text, message):
    with pytest.raises(Invalid, match=message):
        parse_settings(f"[classes]\n{text}")


@pytest.mark.parametrize("cpus", [7, 100, 1001])
def test_capacity_goes_by_weight_then_equally_to_users(cpus):
    names = ("normal", "high", "urgent")
    claims = [claim(f"{name} {user}", name, user, waiting=2000) for name in names for user in "ab"]
    claims += [claim("urgent b", "urgent", "b", waiting=2000) for _ in range(5)]
    got = Counter(plan(claims, Size(cpus=cpus)).starts)
    for name, part in zip(names, (1, 2, 4), strict=True):
        assert got[f"{name} a"] + got[f"{name} b"] == pytest.approx(cpus * part / 7, rel=0.05)
        assert abs(got[f"{name} a"] - got[f"{name} b"]) <= 1


def test_what_one_does_not_want_or_may_not_have_goes_to_the_rest():
    claims = [
        claim("few", "urgent", waiting=2),
        claim("capped", "high", waiting=50, max_cpus=3),
        claim("rest", "background", waiting=50),
        claim("first", "fixed", cpus=4),
    ]
    result = plan(claims, Size(cpus=20))
    assert Counter(result.starts) == {"first": 1, "few": 2, "capped": 3, "rest": 11}
    assert (result.starts[0], result.why_waiting("capped")) == ("first", "ClassCap")


def test_a_large_job_is_not_starved_by_a_stream_of_small_ones():
    running = 4
    for _ in range(4):
        running -= 1
        claims = [
            claim("large", user="a", cpus=4),
            claim("small", user="b", waiting=99, running=running),
        ]
        starts = plan(claims, Size(cpus=4)).starts
        running += starts.count("small")
    assert starts == ["large"]
    beside_a_service = [claim("service", "fixed", waiting=0, running=1), *claims]
    assert plan(beside_a_service, Size(cpus=4)).starts == ["small"] * 3


def test_only_work_that_opted_in_is_preempted_and_the_least_invested_first():
    def victims(newcomer, **terms):
        hog = claim("hog", user="hog", waiting=0, running=4, **terms)
        return plan([hog, newcomer], Size(cpus=4)).preemptions

    assert victims(claim("new", "fixed", cpus=2)) == []
    assert victims(claim("new", cpus=2), preemptable=True) == [("hog", 3), ("hog", 2)]
    assert victims(claim("new", cpus=3), preemptable=True) == []
    assert victims(claim("new", "background"), preemptable=True) == []


CLAIMS = st.lists(
    st.fixed_dictionaries(
        {
            "class_": st.sampled_from(sorted(CLASSES)),
            "user": st.sampled_from("abc"),
            "cpus": st.integers(1, 8),
            "memory": st.integers(0, 8),
            "waiting": st.integers(0, 4),
            "running": st.integers(0, 2),
            "preemptable": st.booleans(),
        }
    ),
    max_size=12,
)


@given(CLAIMS, st.integers(0, 10), st.integers(0, 10))
def test_the_planners_invariants(drawn, spare_cpus, spare_memory):
    claims = {str(n): claim(str(n), **terms) for n, terms in enumerate(drawn)}
    used = NOTHING
    for one in claims.values():
        used = used.plus(one.size, len(one.running))
    capacity = Size(inf, used.cpus + spare_cpus + 1, used.memory + spare_memory + 1)
    result = plan(list(claims.values()), capacity)
    started = Counter(result.starts)
    for key, count in started.items():
        used = used.plus(claims[key].size, count)
        assert count <= claims[key].waiting
    assert used.within(capacity)
    left = [one for key, one in claims.items() if one.waiting > started[key]]
    held_for = [one for one in left if result.why_waiting(one.id) in ("Resources", "Preempting")]
    assert all(not used.plus(one.size).within(capacity) for one in held_for or left)
    for key, _ in result.preemptions:
        assert claims[key].share.preemptable and claims[key].share.class_.policy == "fair_share"


def test_the_pool_grows_and_shrinks():
    def pool(used, needs=(), lasts=3600):
        holdings = [Holding(f"r{n}", 5, count, True, lasts + n) for n, count in enumerate(used)]
        result = plan_pool(holdings, [Need(f"d{n}", s, 600) for n, s in enumerate(needs)], 5, 3)
        return result.assignments, len(result.requests), result.releases

    assert pool([], [1, 1]) == ({}, 1, [])
    assert pool([1], [1]) == ({"d0": "r0"}, 0, [])
    assert pool([2], [1]) == ({"d0": "r0"}, 1, [])
    assert pool([4, 0], [2, 1]) == ({"d0": "r1", "d1": "r0"}, 0, [])
    assert pool([3, 0]) == ({}, 0, [])
    assert pool([2, 0]) == ({}, 0, ["r1"])
    assert pool([0, 0]) == ({}, 0, ["r0", "r1"])
    assert pool([1], [1], lasts=630) == ({}, 1, [])


def test_an_instance_is_replaced_before_its_time_runs_out_and_restarts_back_off():
    at = now()
    old = Instance("old", 0, True, timedelta(minutes=10))
    assert plan_service(1, [Instance("old", 0, True, timedelta(minutes=16))], 3600) == ([], [])
    assert plan_service(1, [old], 3600) == ([0], [])
    assert plan_service(1, [old, Instance("new", 0, False, None)], 3600) == ([], [])
    assert plan_service(1, [old, Instance("new", 0, True, None)], 3600) == ([], ["old"])
    assert [(next_start([at] * n) - at).seconds for n in (1, 2, 3, 4)] == [1, 2, 4, 8]
    assert recent([at + timedelta(days=1)], at) == (at,)
