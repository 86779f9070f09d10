"""Much waiting work, and a large array: `python -m benchmarks.backlog`."""

import time
from datetime import timedelta

from msgspec.structs import replace

from benchmarks.measure import cpu_seconds, report
from qherd import Request
from qherd.cache.identity import for_tasks
from qherd.cache.job_diff import JobDiff
from qherd.cache.snapshot import Snapshot
from qherd.cache.update import apply_poll
from qherd.local.listing import part_id
from qherd.model.cluster import Cluster
from qherd.model.job import Job, JobState, count_states
from qherd.model.observation import Observation
from qherd.model.units import now
from tests.conftest import running_qherd
from tests.labs.daemons import until

JOBS, TASKS, TASKS_A_POLL = 100, 100_000, 100


def cpu_for_a_job(waiting):
    """The server's, in ms, while jobs pass through a window on `local`."""
    with running_qherd() as qherd:
        qherd.configure(clusters={"local": {"cpus": 2, "max_jobs": 10}})
        client = qherd.start()
        gate = ("sh", "-c", "until [ -e go ]; do sleep 0.2; done")
        works = client.submit_many([Request(command=gate, chdir=str(qherd.cwd))] * 10)
        bodies = [{"command": ["true"]}] * 1000
        for _ in range(waiting // len(bodies)):
            client.connection.call("POST", "/work/bulk", list, {"wait": 0}, bodies)
        began = cpu_seconds(qherd.server.pid)
        (qherd.cwd / "go").touch()
        until(lambda: client.show(f"w{len(works) + JOBS}").ended, timeout=3600, pause=1)
        took = cpu_seconds(qherd.server.pid) - began
        client.stop()
    return took / JOBS * 1000


def cpu_for_polls():
    """In ms, for each poll of an array from its start to its end, with one task in 50 failing."""
    at, times = now(), []
    snapshot = Snapshot(Cluster(name="c", user="me", observed_at=at, all_observed_at=at))
    facts = {"name": "n", "user": "me", "parent": "1", "submitted_at": at, "native_state": ""}
    array = Job(cluster="c", id="1", state=JobState.PENDING, **facts)
    for done in range(0, TASKS, TASKS_A_POLL):
        listed, at = [for_tasks(array, f"{done}-{TASKS}", part_id)], at + timedelta(seconds=1)
        records = [
            for_tasks(
                replace(array, state=JobState.COMPLETED if task % 50 else JobState.FAILED),
                str(task),
                part_id,
            )
            for task in range(max(done - TASKS_A_POLL, 0), done)
        ]
        began = time.process_time()
        terms = {"user": "me", "everyone": True, "expected": (), "cancelled": ()}
        diff = JobDiff(snapshot, listed, **terms, part_id=part_id, at=at)
        diff.conclude(records, 0)
        snapshot, _ = apply_poll(snapshot, snapshot.cluster, Observation(jobs=listed), diff, at)
        assert count_states(snapshot.parts("1"))[JobState.PENDING] == TASKS + 1 - done
        times.append((time.process_time() - began) * 1000)
    return times


if __name__ == "__main__":
    polls = cpu_for_polls()
    tenth = len(polls) // 10
    early, late = (sum(span) / tenth for span in (polls[:tenth], polls[-tenth:]))
    report("CPU for a poll in the first tenth of 100,000 tasks", early, " ms")
    report("in the last tenth / in the first", late / early, "x", at_most=1.5)
    few, many = cpu_for_a_job(1000), cpu_for_a_job(100_000)
    report("server CPU for a job, with 1,000 waiting", few, " ms")
    report("with 100,000 waiting / with 1,000", many / few, "x", at_most=1.5)
