"""The short form of `python -m tests.soak`, and proof that each of its checks can fail."""

from collections import Counter
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from qherd.model.event import Event, State
from qherd.model.job import Job, JobState
from qherd.model.work import Work, WorkState
from tests.soak.checks import CHECKS
from tests.soak.evidence import Call, Completion, Evidence, Level
from tests.soak.run import soak
from tests.soak.users import Order

T0 = datetime(2027, 1, 1, tzinfo=UTC)
JOB = Job(cluster="lab", id="7", name="a", user="me", state=JobState.FAILED, exit_code=3)
WORK = Work(id="w1", owner="me", name="a", cluster="lab", created_at=T0)
ENDED = replace(WORK, job="7", state=WorkState.FAILED, exit_code=3)
ACCEPTED = Call(1, "accepted", "Submitted batch job 7 --job-name=a /staging/token/script")


def findings(found):
    return {check.__name__: faults for check in CHECKS if (faults := list(check(found)))}


def test_a_short_soak_keeps_every_guarantee():
    assert findings(soak(seconds=20, seed=1)) == {}


def event(kind, subject="lab", **record):
    return Event(at=T0, kind=kind, cluster="lab", subject=subject, **record)


def stream(*extra, job=JOB, work=ENDED, why="there is work"):
    events = [
        event("work.created", "w1", work=WORK),
        event("source.decided", detail=f"start spare1: {why}"),
        *extra,
        event("job.ended", "7", job=job),
        event("work.ended", "w1", work=work),
    ]
    state = State(seq=0, clusters=[], queues=[], nodes=[], jobs=[], work=[])
    numbered = (replace(event, seq=seq) for seq, event in enumerate(events, 1))
    return [(10, item, False) for item in (state, *numbered)]


def record(**changes):
    return Completion("7", "a", "FAILED", 3, 5, "")._replace(**changes)


def levels(**growth):
    level = Level(0, 1, 80 << 20, 30, 1, 1 << 20, connections=1, nodes=1)
    return [
        level._replace(
            at=10 * n, **{name: getattr(level, name) + n * by for name, by in growth.items()}
        )
        for n in range(40)
    ]


def evidence(**doctored):
    sound = {
        "seconds": 20,
        "orders": [Order("a", "lab", 3, False, "w1")],
        "streams": [stream()],
        "last_seq": 4,
        "unauthenticated": Counter({401: 1}),
        "completions": [record()],
        "calls": [ACCEPTED],
        "power": [Call(2, "start", "spare1")],
        "levels": levels(),
        "calm": (10, 14, 100),
        "logins": 1,
    }
    return Evidence(**sound | doctored)


def polls(count, at):
    return [ACCEPTED, *[Call(at, "squeue", "")] * count]


def test_sound_evidence_passes():
    assert findings(evidence()) == {}


BLIND = event("cluster.unreachable")
DOCTORED = {
    "never_guesses": {
        "is failed": {"completions": [record(state="COMPLETED")]},
        "exit_code=4": {"completions": [record(exit_code=4)]},
        "ended_at=99": {"completions": [record(ended_at=99)]},
        "Slurm has []": {"completions": []},
        "is gone": {"streams": [stream(job=replace(JOB, state=JobState.GONE))]},
        "exits with 3": {"streams": [stream(job=replace(JOB, cluster="local", exit_code=1))]},
        "no whole poll": {"streams": [stream(BLIND)]},
    },
    "at_most_once": {
        "token made 2": {"calls": [ACCEPTED] * 2},
        "w1, made 2": {"completions": [record(), record(id="8")]},
        "made 3": {"orders": [Order("a", "local", 3, False, "w1")], "runs": Counter(a=3)},
        "was lost": {"calls": [], "completions": []},
        "left to a person": {
            "abandoned": ["a"],
            "calls": [ACCEPTED, Call(0, "sbatch", "--job-name=a")],
        },
    },
    "good_guest": {
        "2 logins": {"logins": 2},
        "two connections": {"levels": levels(connections=1)},
        "would do": {"calls": polls(100, at=1)},
        "calm": {"calls": polls(10, at=12)},
    },
    "durable_events": {
        "got 3 after 1": {"streams": [stream(), stream()[:2] + stream()[3:]]},
        "got 4 after 4": {"streams": [stream() + stream()[-1:]]},
        "start again": {"streams": [stream() * 2]},
        "differ": {"streams": [stream(), stream(why="another story")]},
        "stops at 4": {"last_seq": 5},
        "came 2 times": {"streams": [stream(event("work.created", "w1", work=WORK))]},
        "work.created of w2": {"orders": [Order("a", "lab", 3, False, "w2")]},
        "tells of Completion": {"completions": [record(), record(id="8", name="b")]},
    },
    "bounded_automation": {
        "up at once": {"levels": levels(nodes=1)},
        "no reason": {"streams": [stream(why="")]},
        "and started": {"power": [Call(2, "start", "spare1")] * 2},
        "not chosen": {"power": [Call(2, "start", "spare1"), Call(3, "stop", "spare3")]},
        "stale data": {"streams": [stream(BLIND, event("source.decided", detail="start x: y"))]},
        "given up": {"streams": [stream(event("source.node_lost", detail="spare1"))]},
        "nobody asked": {
            "completions": [record(state="CANCELLED")],
            "calls": [ACCEPTED, Call(4, "scancel", "7")],
        },
        "went from": {"bystanders": {"the held job": ("PENDING", "CANCELLED")}},
        "instances": {
            "calls": [ACCEPTED._replace(words=ACCEPTED.words.replace("=a", "=keeper"))] * 9
        },
    },
    "safe_by_default": {
        "another key": {"logins_at_impostor": 1},
        "wrong token": {"unauthenticated": Counter({401: 1, 200: 1})},
        "a secret": {"leaks": ["qherd.db"]},
        "became": {"completions": [record(name="a b")]},
    },
    "levels_off": {
        "reached": {"levels": levels(descriptors=100)[:5]},
        "memory": {"levels": levels(memory=1 << 20)},
        "descriptors": {"levels": levels(descriptors=1)},
        "children": {"levels": levels(children=1)},
        "database": {"levels": levels(database=1 << 16)},
    },
    "recovers": {
        "never": {"troubles": ["it never comes true that all work ends"]},
        "tracebacks": {"log": "Traceback (most recent call last):\n  here\nKeyError: 1\n"},
    },
}


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_doctored_evidence_fails(check):
    for words, doctored in DOCTORED[check.__name__].items():
        assert any(words in fault for fault in check(evidence(**doctored))), words
