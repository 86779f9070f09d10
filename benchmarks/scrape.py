"""What a scrape of `/metrics` costs the server: `python -m benchmarks.scrape`."""

import statistics

from benchmarks.made_up import MadeUpSlurm
from benchmarks.measure import cpu_seconds, report
from tests.conftest import running_qherd
from tests.labs.daemons import until

JOBS = 500_000


def cost(qherd, action):
    before = cpu_seconds(qherd.server.pid)
    action()
    return 1000 * (cpu_seconds(qherd.server.pid) - before)


def measure(count):
    with running_qherd() as qherd:
        slurms = {}
        for name in (f"c{number:03}" for number in range(count)):
            (qherd.cwd / name).mkdir()
            slurms[name] = MadeUpSlurm(qherd.cwd / name, JOBS // count)
        qherd.configure(
            defaults={"scheduler": "slurm", "interval": "1h", "timeout": "10m"},
            clusters={name: {"commands": slurm.commands} for name, slurm in slurms.items()},
        )
        client = qherd.start()
        until(lambda: all(c.status == "ok" for c in client.clusters()), timeout=900, pause=2)

        def scrape():
            text = qherd.request("/metrics").read()
            assert text.count(b'state="running",whose="others"') >= count
            return text

        size = len(scrape())
        polls, first, later = [], [], []
        for _ in range(3):
            for slurm in slurms.values():
                slurm.move_on()
            polls.append(cost(qherd, lambda: client.queues(list(slurms), fresh=True)))
            until(lambda: cost(qherd, client.is_running) < 5, pause=1)
            first.append(cost(qherd, scrape))
            later.append(cost(qherd, scrape))
    print(f"{JOBS:,} jobs and {JOBS // 10:,} nodes in {count} clusters; {size // 1000} kB a scrape")
    report("server CPU for a poll of them all, with 1% changed", statistics.median(polls), " ms")
    report("for the first scrape after it", statistics.median(first), " ms")
    report("for each further one", statistics.median(later), " ms")


if __name__ == "__main__":
    for clusters in (1, 100):
        measure(clusters)
