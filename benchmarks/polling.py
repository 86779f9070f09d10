"""What large queues cost the server: `python -m benchmarks.polling [JOBS...]`.

The queues are made up, and come through a real sshd. It needs the `bench` extra.
"""

import contextlib
import itertools
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks.made_up import MadeUpSlurm
from benchmarks.measure import cpu_seconds, peak_megabytes, report
from benchmarks.parsers import slurm
from benchmarks.parsers.__main__ import first_parse
from qherd import Client
from qherd.planning.cadence import FRESH_SPACING
from tests.conftest import lab_directory, running_qherd, running_sshd

JUDGED_AT = 50_000
REPEATS = 3
ARRAY_TASKS = 100_000
_ASKING_EVERY = 0.02


class Costs(NamedTuple):
    first: float
    repeat: float
    memory: float
    """Above that of the same server before it had the cluster."""


class Bench:
    """A server that has logged in and polled once, but has not seen the made-up queue."""

    def __init__(self, qherd, sshd, root, jobs):
        self.qherd, self.queue = qherd, MadeUpSlurm(root, jobs)
        self._sshd, self._polled_at = sshd, -FRESH_SPACING
        self.client = qherd.start()
        self.client.clusters()
        self.empty = peak_megabytes(qherd.server.pid)

    def add(self, name):
        self.configure(name)
        self.await_first_poll(name)

    def configure(self, name):
        """Requests wait while a changed file is read, which is no part of a poll."""
        settings = {"scheduler": "slurm", "commands": self.queue.commands, "interval": "1h"}
        self.qherd.configure(clusters={name: self._sshd.settings | settings})
        self.client.clusters("local")

    def await_first_poll(self, name):
        """With the login before it."""
        while not (cluster := self.qherd.cluster(name)).polls:
            assert not cluster.error, cluster.error
            time.sleep(0.2)

    def rest(self):
        """Until a fresh poll would begin at once."""
        time.sleep(max(self._polled_at + FRESH_SPACING - time.monotonic(), 0))

    def poll(self, name="lab"):
        self._polled_at = time.monotonic() + 0.05
        self.client.queues(name, fresh=True)
        cluster = self.qherd.cluster(name)
        assert cluster.status == "ok" and cluster.all_observed_at == cluster.observed_at, cluster

    def cpu(self, action):
        self.rest()
        before = cpu_seconds(self.qherd.server.pid)
        action()
        # What a poll leaves to be tidied counts too.
        time.sleep(0.1)
        return cpu_seconds(self.qherd.server.pid) - before

    def waits_during(self, action):
        """Each is timed from when it was due, so that a stall counts for all whom it would delay."""
        self.rest()
        waits = []
        with ThreadPoolExecutor(1) as pool, Client(home=self.qherd.home) as client:
            running, due = pool.submit(action), time.perf_counter()
            while not running.done():
                time.sleep(max(due - time.perf_counter(), 0))
                client.clusters("local")
                waits.append(time.perf_counter() - due)
                due += _ASKING_EVERY
            running.result()
        return waits

    def count(self, name="lab", **filters):
        return self.client.jobs(name, all=True, limit=0, **filters).total


@contextlib.contextmanager
def bench_of(sshd, jobs):
    with lab_directory() as root, running_qherd() as qherd:
        yield Bench(qherd, sshd, root, jobs)


def measure(sshd, jobs):
    print(f"{jobs:,} jobs on {jobs // 10:,} nodes", flush=True)
    with bench_of(sshd, jobs) as bench:
        first, repeats = bench.cpu(lambda: bench.add("lab")), []
        for _ in range(REPEATS):
            bench.queue.move_on()
            repeats.append(bench.cpu(bench.poll))
        memory = peak_megabytes(bench.qherd.server.pid) - bench.empty
        assert bench.count() == len(bench.queue)
        assert len(bench.client.events("lab", kind="job.ended", limit=jobs)) == REPEATS * (
            jobs // 300
        )
        costs = Costs(first, statistics.median(repeats), memory)
        report("server's CPU for the first poll, stored", costs.first, " s")
        report("for a repeat poll with 1% changed, stored", costs.repeat, " s")
        report("peak memory, above a server with no cluster", costs.memory, " MB")
        if jobs == JUDGED_AT:
            compare_with_aiida(costs, jobs)
        if jobs >= JUDGED_AT:
            bench.queue.move_on()
            report_waits("a repeat poll", bench.waits_during(bench.poll))
            bench.rest()
            bench.configure("other")
            waits = bench.waits_during(lambda: bench.await_first_poll("other"))
            report_waits("a first poll", waits)
    return costs


def compare_with_aiida(costs, jobs):
    listing = slurm.listing(jobs)
    slurm.theirs(slurm.listing(1))
    theirs = statistics.median(first_parse(slurm.theirs, listing, jobs) for _ in range(3))
    report("aiida-core's CPU to parse such a queue", theirs, " s")
    report("aiida-core's parse / first poll", theirs / costs.first, "x", at_least=3)
    report("aiida-core's parse / repeat poll", theirs / costs.repeat, "x", at_least=8)


def report_waits(during, waits):
    slow = statistics.quantiles(waits, n=100, method="inclusive")[98] * 1000
    report(f"99th percentile of {len(waits)} answers during {during}", slow, " ms", at_most=100)


def measure_array(sshd, tasks):
    print(f"An array of {tasks:,} tasks, all changing at once", flush=True)
    with bench_of(sshd, 0) as bench:
        bench.queue.run_array(tasks, "PENDING")
        bench.add("lab")
        waits = []
        for state, what in (("RUNNING", "start"), ("COMPLETED", "end"), (None, "leave the queue")):
            bench.queue.run_array(tasks, state)
            waits += bench.waits_during(bench.poll)
            report(f"the poll in which they {what}", bench.qherd.cluster().poll_seconds, " s")
            assert bench.count(state=state and state.lower()) == (tasks if state else 0)
        report_waits("these", waits)
        report("server's peak memory", peak_megabytes(bench.qherd.server.pid), " MB")


def main():
    sizes = sorted(map(int, sys.argv[1:])) or [5000, JUDGED_AT, 500_000]
    with running_sshd() as sshd:
        costs = {jobs: measure(sshd, jobs) for jobs in sizes}
        for few, many in itertools.pairwise(sizes):
            print(f"{many:,} jobs against {few:,}")
            labels = ("first poll's CPU", "repeat poll's CPU", "memory")
            for label, large, small in zip(labels, costs[many], costs[few], strict=True):
                report(label, large / small, "x", at_most=round(1.2 * many / few, 1))
        if not sys.argv[1:]:
            measure_array(sshd, ARRAY_TASKS)


if __name__ == "__main__":
    main()
