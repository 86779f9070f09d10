"""Takes the README's picture, of made-up clusters: `python -m benchmarks.screenshot`."""

import contextlib
import getpass
import itertools
import random
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.load import APPLICATIONS
from benchmarks.made_up import MadeUpSlurm
from benchmarks.made_up_history import fill_history
from benchmarks.parsers import slurm
from qherd import Client
from tests.conftest import lab_directory, running_qherd
from tests.labs.browser import Tab, running_chromium


class Partition(NamedTuple):
    name: str
    nodes: int
    gpus: int
    load: float
    waiting: int
    limit: str


CLUSTERS = {
    "atlas": [
        Partition("batch", 420, 0, 0.94, 640, "2-00:00:00"),
        Partition("gpu", 48, 4, 1, 85, "1-00:00:00"),
        Partition("bigmem", 12, 0, 0.5, 0, "7-00:00:00"),
        Partition("debug", 8, 0, 0.2, 0, "00:30:00"),
    ],
    "borealis": [
        Partition("compute", 160, 0, 0.7, 38, "3-00:00:00"),
        Partition("h100", 24, 8, 0.7, 6, "12:00:00"),
    ],
}
_TROUBLES = ("DOWN Reason=Not responding", "IDLE+DRAIN Reason=DIMM B2 reports errors")


def make_up(root, partitions, chance):
    """A stand-in for Slurm whose jobs and nodes agree with each other."""
    root.mkdir()
    commands, numbers = MadeUpSlurm(root, 0).commands, itertools.count(chance.randrange(10**6))
    jobs, nodes, queues = [slurm.HEADER], [], []
    for queue in partitions:
        default = "NO" if queues else "YES"
        queues.append(
            f"PartitionName={queue.name} Default={default} MaxTime={queue.limit} State=UP TotalCPUs=1\n"
        )
        for index in range(1, queue.nodes + 1):
            name, is_sound = f"{queue.name}{index:03}", chance.random() > 0.025
            used = sum(chance.random() < queue.load for _ in range(4)) * is_sound
            jobs += [_job(next(numbers), queue, name, chance) for _ in range(used)]
            state = ("MIXED" if used else "IDLE") if is_sound else chance.choice(_TROUBLES)
            nodes.append(
                f"NodeName={name} CPUAlloc={used * 16} CPUTot=64 Gres=gpu:{queue.gpus} "
                f"GresUsed=gpu:{used * queue.gpus // 4} RealMemory=262144 AllocMem={used * 49152} "
                f"Partitions={queue.name} State={state}\n"
            )
        jobs += [_job(next(numbers), queue, None, chance) for _ in range(queue.waiting)]
    running, waiting = (
        [job for job in jobs[1:] if bool(job["NodeList"]) is runs] for runs in (True, False)
    )
    for fields in (*chance.sample(running, len(partitions) // 2), chance.choice(waiting)):
        fields["UserName"] = getpass.getuser()
    (root / "jobs").write_bytes(b"".join(map(slurm.line, jobs)))
    (root / "node").write_text("".join(nodes))
    (root / "partition").write_text("".join(queues))
    return {"scheduler": "slurm", "commands": commands, "interval": "60s"}


def _job(number, queue, node, chance):
    now = int(time.time())
    start = now - chance.randrange(1500 if queue.name == "debug" else 40_000)
    return slurm.job(number, bool(node), chance)[0] | {
        "Name": f"{chance.choice(APPLICATIONS)}_{chance.randrange(100):02}",
        "Partition": queue.name,
        "NodeList": node or "",
        "NumCPUs": 16,
        "tres-alloc": f"cpu=16,mem=48G,node=1,gres/gpu={queue.gpus // 4}",
        "SubmitTime": start - chance.randrange(3600),
        "StartTime": start if node else now + chance.randrange(30_000),
        "EndTime": start + 172_800,
    }


@contextlib.contextmanager
def showcase(clusters=CLUSTERS, days=2, **tables):
    with lab_directory() as root, running_qherd() as qherd:
        chance = random.Random(3)
        made = {name: make_up(root / name, own, chance) for name, own in clusters.items()}
        with running_qherd() as first:
            first.configure(clusters=made)
            queues = first.start().queues(list(made), fresh=True)
        fill_history(qherd.home, queues, days, 500, step=300)
        qherd.configure(clusters=made, **tables)
        qherd.start().queues(fresh=True)
        yield qherd


if __name__ == "__main__":
    with showcase() as qherd, running_chromium() as browser:
        guest = Client(
            qherd.url,
            qherd.client.add_token("demo", "administrator", clusters=list(CLUSTERS)).secret,
        )
        tab = Tab(browser, guest.open_session().url, 1360, 722)
        tab.show("overview")
        tab.page.locator(".trend").nth(sum(map(len, CLUSTERS.values())) - 1).wait_for()
        tab.page.screenshot(path=Path(__file__).parents[1] / "docs/screenshot.png")
