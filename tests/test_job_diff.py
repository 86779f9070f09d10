"""From listings to states and events, with no scheduler."""

import tracemalloc
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from qherd.cache.arrays import ENDED_TASKS_SHOWN
from qherd.cache.identity import for_tasks
from qherd.cache.job_diff import JobDiff
from qherd.cache.snapshot import Snapshot
from qherd.cache.update import apply_poll
from qherd.local.listing import part_id
from qherd.model.cluster import Cluster, Queue
from qherd.model.job import ENDED, QUEUED, STARTED, Job, JobState, count_states
from qherd.model.observation import Observation
from qherd.model.tasks import fold_tasks, task_set

T0 = datetime(2027, 1, 1, tzinfo=UTC)


def job(state, id="7", **fields):
    state = JobState(state)
    ran = {"started_at": T0} if state in STARTED or state in ("completed", "failed") else {}
    known = {"cluster": "c", "name": "n", "user": "me", "queue": "q", "submitted_at": T0}
    return Job(id=id, state=state, **(known | {"native_state": state.upper()} | ran | fields))


def tasks(state, numbers, **fields):
    folded = fold_tasks(numbers)
    return job(
        state, part_id("7", folded), parent="7", array_tasks=folded, tasks=len(numbers), **fields
    )


class Watcher:
    """Also keeps what a store would, to check that it never differs from the snapshot."""

    def __init__(self, lag=0):
        self.lag, self.at, self.events, self.stored = lag, T0, [], {}
        self.snapshot = Snapshot(Cluster(name="c", user="me", observed_at=T0, all_observed_at=T0))

    def poll(self, *listed, records=(), everyone=True, expected=(), cancelled=(), hidden=False):
        self.at += timedelta(minutes=1)
        old = self.snapshot
        diff = JobDiff(
            old,
            listed,
            user="me",
            everyone=everyone,
            expected=expected,
            cancelled=cancelled,
            part_id=part_id,
            at=self.at,
        )
        diff.conclude(records, self.lag)
        queues = [Queue(cluster="c", name="q", up=True)]
        seen = Observation(jobs=list(listed), queues=queues, nodes=[], others_hidden=hidden)
        self.snapshot, change = apply_poll(old, old.cluster, seen, diff, self.at)
        for _, key in change.removed:
            self.stored.pop(key, None)
        self.stored |= {record.id: record for record in change.saved if isinstance(record, Job)}
        assert self.stored == self.snapshot.jobs | {
            i: a.job for i, a in self.snapshot.awaited.items()
        }
        new = [event for event in change.events if event.job]
        self.events += new
        return [event.kind.removeprefix("job.") for event in new]

    def state(self, job_id="7"):
        return self.snapshot.jobs[job_id].state


def test_one_absence_is_never_an_end():
    watcher = Watcher()
    watcher.poll(job("running"))
    assert (watcher.poll(), watcher.state()) == ([], "unknown")
    assert (watcher.poll(job("running")), watcher.state()) == ([], "running")
    watcher.poll()
    assert (watcher.poll(), watcher.state()) == (["ended"], "gone")


def test_a_lagging_or_failing_accounting_is_waited_for():
    watcher = Watcher(lag=150)
    watcher.poll(job("running"))
    for records in ([], [job("running")], [], None, None):
        assert watcher.poll(records=records) == []
    assert watcher.poll(records=[job("failed", exit_code=3)]) == ["ended"]
    assert watcher.snapshot.jobs["7"].exit_code == 3


def test_a_record_of_an_older_job_with_the_same_id_is_no_evidence():
    years_ago = T0 - timedelta(days=3000)
    old = {"submitted_at": years_ago, "ended_at": years_ago}
    records = [job("completed", user="other", **old), job("completed", **old)]
    for known in ({"expected": [job("pending", native_state=None)]}, {}):
        watcher = Watcher()
        watcher.poll(*([] if known else [job("running")]), records=records, **known)
        watcher.poll(records=records)
        watcher.poll(records=records)
        assert watcher.state() == "gone"


def test_a_reused_id_ends_one_job_and_begins_another():
    watcher = Watcher()
    watcher.poll(job("running"))
    newer = job("completed", submitted_at=T0 + timedelta(days=1))
    assert watcher.poll(newer, records=[newer]) == ["ended", "submitted", "started", "ended"]
    assert [event.job.state for event in watcher.events if event.kind == "job.ended"] == [
        "gone",
        "completed",
    ]


@pytest.mark.parametrize(
    "cleaning", [{"native_state": "NODE_FAIL"}, {"native_state": "COMPLETING", "restarts": 1}]
)
def test_a_requeued_job_has_one_outcome(cleaning):
    watcher, later = Watcher(), T0 + timedelta(minutes=2)
    again = {"restarts": 1, "submitted_at": later}
    listings = (
        job("running"),
        job("finishing", **cleaning),
        job("pending", **again),
        job("running", started_at=later, **again),
        job("completed", started_at=later, **again),
    )
    kinds = [kind for listed in listings for kind in watcher.poll(listed)]
    assert kinds == ["submitted", "started", "requeued", "started", "ended"]


def test_a_poll_of_ones_own_jobs_says_nothing_of_the_others():
    watcher = Watcher()
    watcher.poll(job("running", user="other"), job("pending", "8"))
    for _ in range(3):
        assert watcher.poll(job("pending", "8"), everyone=False) == []
    assert watcher.state() == "running" and watcher.snapshot.queues["q"].running == 1


def test_counts_are_null_where_other_users_jobs_are_hidden():
    watcher = Watcher()
    watcher.poll(job("running"), hidden=True)
    assert watcher.snapshot.queues["q"].running is None
    watcher.poll(job("running"), job("running", "8", user="other"), hidden=True)
    assert watcher.snapshot.queues["q"].running == 2


def test_qherds_own_cancel_explains_a_kill_but_not_a_jobs_own_end():
    for end, state in (({"exit_code": 137}, "cancelled"), ({"exit_code": 3}, "failed")):
        watcher = Watcher()
        watcher.poll(job("running"))
        watcher.poll(records=[job("failed", **end)], cancelled=[job("cancelled")])
        assert watcher.state() == state


def test_a_cancelled_job_that_is_listed_as_killed_stays_cancelled():
    watcher, killed = Watcher(), job("failed", exit_code=137)
    watcher.poll(job("running"))
    assert watcher.poll(killed, cancelled=[job("cancelled")]) == ["ended"]
    assert (watcher.poll(killed), watcher.state()) == ([], "cancelled")


def test_an_array_stays_whole_until_all_of_it_is_dropped():
    watcher = Watcher()
    watcher.poll(tasks("failed", [1]), tasks("running", [2]))
    for listed in [[tasks("running", [2])]] * 10 + [[tasks("completed", [2])]] + [[]] * 5:
        watcher.poll(*listed)
        assert count_states(watcher.snapshot.parts("7"))["failed"] == 1
    watcher.poll()
    assert watcher.snapshot.jobs == {}


MOVES = st.tuples(st.integers(0, 7), st.sampled_from(["start", "end", "hold", "requeue", "purge"]))


@given(st.lists(st.lists(MOVES, max_size=6), max_size=12))
def test_every_task_of_an_array_is_always_in_one_row_and_ends_once(polls):
    watcher, purged = Watcher(), set()
    truth = dict.fromkeys(range(8), "pending")
    allowed = {
        ("pending", "start"): "running",
        ("pending", "hold"): "held",
        ("held", "start"): "pending",
        ("running", "requeue"): "pending",
        ("running", "end"): "completed",
        ("pending", "end"): "cancelled",
    }
    for moves in [[], *polls]:
        for task, move in moves:
            truth[task] = allowed.get((truth[task], move), truth[task])
            purged |= {task} if move == "purge" and truth[task] in ENDED else set()
        rows = [
            tasks(s, [t for t in truth if truth[t] == s]) for s in QUEUED if s in truth.values()
        ]
        rows += [tasks(s, [t]) for t, s in truth.items() if s not in QUEUED and t not in purged]
        watcher.at = T0
        watcher.poll(*rows, records=[tasks(truth[task], [task]) for task in purged])
        shown = [
            (t, row.state) for row in watcher.snapshot.parts("7") for t in task_set(row.array_tasks)
        ]
        assert sorted(shown) == sorted(truth.items())

    def times(kind):
        return Counter(
            t for e in watcher.events if e.kind == kind for t in task_set(e.job.array_tasks)
        )

    assert times("job.submitted") == Counter(range(8))
    assert times("job.ended") == Counter(task for task in truth if truth[task] in ENDED)


def test_tasks_that_ended_before_the_first_listing_are_not_overlooked():
    watcher = Watcher()
    expected = replace(tasks("pending", [1, 2, 3]), native_state=None)
    watcher.poll(tasks("completed", [3]), expected=[expected], records=[tasks("failed", [1])])
    watcher.poll(tasks("completed", [3]))
    assert count_states(watcher.snapshot.parts("7")) == {"failed": 1, "gone": 1, "completed": 1}


def test_a_large_array_keeps_few_rows_and_an_exact_tally():
    watcher, size, step = Watcher(), 12_000, 400
    watcher.poll(tasks("pending", range(size)))
    for done in range(step, size + 1, step):
        ends = [
            tasks("completed", [n], exit_code=0) if n % 7 else tasks("failed", [n], exit_code=3)
            for n in range(done - step, done)
        ]
        watcher.poll(*[tasks("pending", range(done, size))][: size - done], records=ends)
        assert len(watcher.snapshot.jobs) <= 2 * ENDED_TASKS_SHOWN + 2 * step
    rows = watcher.snapshot.parts("7")
    failed = [n for row in rows if row.exit_code == 3 for n in task_set(row.array_tasks)]
    assert sorted(failed) == list(range(0, size, 7))
    assert count_states(rows) == {"failed": len(failed), "completed": size - len(failed)}
    ended = [event.job.id for event in watcher.events if event.kind == "job.ended"]
    assert sorted(ended) == sorted(f"7_{n}" for n in range(size))


def test_following_an_array_never_spells_out_its_waiting_tasks():
    def waiting(first):
        return for_tasks(tasks("pending", [0]), f"{first}-999999", part_id)

    watcher = Watcher()
    watcher.poll(waiting(0))
    tracemalloc.start()
    kinds = watcher.poll(tasks("running", [0]), waiting(1))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kinds == ["started"] and peak < 1_000_000


def test_a_clock_that_is_set_back_holds_up_no_verdict():
    watcher = Watcher()
    watcher.poll(job("running"))
    watcher.poll()
    watcher.at -= timedelta(days=1)
    assert watcher.poll() + watcher.poll() == ["ended"]


def test_an_ended_job_does_not_stand_in_for_a_later_one_with_its_id():
    later = {"submitted_at": T0 + timedelta(seconds=30)}
    new, expected = (
        tasks("running", [1], **later),
        tasks("pending", [1], native_state=None, **later),
    )
    for old in (job("failed", ended_at=T0), tasks("failed", [2], ended_at=T0)):
        for listed in ([new], []):
            watcher = Watcher()
            watcher.poll(old)
            watcher.poll()
            watcher.poll(*listed, expected=[expected], everyone=False)
            assert [part.state in ENDED for part in watcher.snapshot.parts("7")] == [False]
    watcher = Watcher()
    watcher.poll(job("failed", ended_at=T0))
    watcher.poll(new)
    assert watcher.snapshot.parts("7") == [new]


def test_an_array_takes_over_the_id_of_a_job_that_the_scheduler_forgot():
    later = {"submitted_at": T0 + timedelta(seconds=20)}
    new, expected = (
        tasks("completed", [1], **later),
        tasks("pending", [1], native_state=None, **later),
    )
    for announced in ([expected], []):
        watcher = Watcher()
        watcher.poll(job("running"))
        watcher.poll()
        watcher.poll(new, expected=announced)
        for _ in range(3):
            assert watcher.snapshot.parts("7") == [new]
            watcher.poll(new)
        assert watcher.snapshot.jobs["7"].state == "gone"
