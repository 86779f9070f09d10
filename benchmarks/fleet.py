"""Many clusters, some hung, and a server at rest: `python -m benchmarks.fleet`.

Every cluster has its own SSH connection, to one real sshd and Slurm on this machine.
"""

import contextlib
import statistics
import time

from benchmarks.measure import cpu_seconds, report, run, seconds
from qherd.model.units import now
from qherd.planning.cadence import DEFAULT_INTERVAL, FRESH_SPACING
from tests.conftest import running_qherd, running_slurm, running_sshd, write_program
from tests.labs.daemons import until

CLUSTERS, HUNG, JOBS = 100, 10, 50
NAMES = [f"c{number:03}" for number in range(CLUSTERS)]


def wait_until_ok(client, names):
    until(lambda: all(c.status == "ok" for c in client.clusters(names)), timeout=300, pause=0.5)


def in_turn(lab, sshd, count):
    """One login for each cluster, and in it one command for each queue."""
    queues = lab.run("sinfo", "--all", "--noheader", "--format=%R").split()
    script = "; ".join(f"squeue --partition={queue}" for queue in queues)
    for _ in range(count):
        run(["ssh", "-F", sshd.config, sshd.alias, script], lab.env)


def measure_hung(lab, sshd, frozen):
    """Of the hung clusters, half have a `squeue` that never ends, and half a silent login node."""
    hung = NAMES[:: CLUSTERS // HUNG]
    healthy = [name for name in NAMES if name not in hung]
    with running_qherd() as qherd:
        # It ends with the benchmark, as the directory goes.
        waiting = write_program(qherd.cwd / "squeue", 'while [ -e "$0" ]; do sleep 5; done')
        stuck = {"commands": {"squeue": waiting}}
        clusters = dict.fromkeys(NAMES, sshd.settings)
        clusters |= dict.fromkeys(hung[::2], sshd.settings | stuck)
        clusters |= dict.fromkeys(hung[1::2], frozen.settings)
        qherd.configure(defaults={"interval": "1h", "timeout": "10m"}, clusters=clusters)
        start = seconds(lambda: wait_until_ok(qherd.start(), healthy))
        client = qherd.client

        def refresh():
            time.sleep(FRESH_SPACING)
            asked_at = now()
            took = seconds(lambda: client.queues(healthy, fresh=True))
            assert all(c.all_observed_at > asked_at for c in client.clusters(healthy))
            return took

        ours = statistics.median(refresh() for _ in range(3))
        assert not any(cluster.polls or cluster.error for cluster in client.clusters(hung))
    theirs = seconds(lambda: in_turn(lab, sshd, len(healthy)))
    print(f"{CLUSTERS} clusters, {HUNG} of them hung")
    report("a start, with a login and a poll of each healthy one", start, " s")
    report("refreshing them", ours, " s")
    report("a login to each of them in turn, with a command a queue", theirs, " s")
    report("in turn / qherd", theirs / ours, "x", at_least=10)


def measure_rest(sshd, counts):
    """Over one whole interval, so that it includes a routine poll of each cluster."""
    with contextlib.ExitStack() as stack:
        servers = {count: stack.enter_context(running_qherd()) for count in counts}
        for count, qherd in servers.items():
            qherd.configure(clusters=dict.fromkeys(NAMES[:count], sshd.settings))
            wait_until_ok(qherd.start(), NAMES[:count])
        # The tidying that follows a start is no part of resting.
        time.sleep(6)

        def polls(count):
            return sum(cluster.polls for cluster in servers[count].client.clusters(NAMES[:count]))

        polled = {count: polls(count) for count in counts}
        before = {count: cpu_seconds(qherd.server.pid) for count, qherd in servers.items()}
        time.sleep(DEFAULT_INTERVAL)
        used = {count: cpu_seconds(q.server.pid) - before[count] for count, q in servers.items()}
        print(f"A server with no client, for {DEFAULT_INTERVAL:g} s")
        for count in counts:
            label = f"its share of a core, with {polls(count) - polled[count]} polls of {count} clusters"
            report(label, 100 * used[count] / DEFAULT_INTERVAL, " %", at_most=1)


def main():
    # One sshd stands for a hundred, so it must take all their logins at once.
    with (
        running_slurm() as lab,
        running_sshd(env={"SLURM_CONF": lab.conf}, MaxStartups=10 * CLUSTERS) as sshd,
        running_sshd() as frozen,
        frozen.daemon.frozen(),
    ):
        for _ in range(JOBS):
            lab.sbatch("--hold")
        measure_hung(lab, sshd, frozen)
        measure_rest(sshd, (1, CLUSTERS))


if __name__ == "__main__":
    main()
