"""Heartbeats from many nodes: `python -m benchmarks.machines`.

Each goes to a real server over a new loopback connection, as an agent's does.
"""

import random
import time

import psutil

from benchmarks.measure import medians, report, seconds
from qherd import Client
from tests import reports
from tests.conftest import running_qherd

PROCESSES = 200
INTERVAL = 30
SAMPLE = 1000


def message(seed):
    """Half are system daemons. The rest have no job, and are checked as far as an exemption."""
    chance = random.Random(seed)
    rows = []
    for index in range(PROCESSES):
        user, uid = ("root", 0) if index % 2 else (f"user{index % 8}", 1000 + index % 8)
        command = chance.choice(("python3", "gmx_mpi", "vasp_std", "bash"))
        pid, start, memory = (chance.randrange(1, most) for most in (1 << 22, 99_999, 1 << 32))
        words = f"/opt/apps/bin/{command} --input /scratch/{user}/run{chance.randrange(9999)}.dat"
        rows.append([pid, 1, uid, user, start, memory, command, "", "", words])
    return reports.report(*rows)


class Farm:
    def __init__(self, qherd, nodes, messages):
        exempt = [f"user{index}" for index in range(8)]
        settings = {"hosts": f"n[1-{nodes}]", "aliens": True, "exempt_users": exempt}
        qherd.configure(clusters={"farm": settings})
        self.client, self.nodes, self._messages = qherd.start(), nodes, messages
        token = self.client.add_token("agents", "agent", clusters=["farm"])
        self._agent = Client(qherd.url, token.secret)
        self.server = psutil.Process(qherd.server.pid)
        self._sent = 0
        self.cpu_seconds(nodes)
        assert self.client.node_totals("farm").probed == nodes

    def cpu_seconds(self, beats, pause=0):
        """The server's, for this many heartbeats that are `pause` apart."""
        before, began = sum(self.server.cpu_times()[:2]), time.monotonic()
        for index in range(beats):
            time.sleep(max(began + index * pause - time.monotonic(), 0))
            self._sent += 1
            with self._agent as agent:
                body = self._messages[self._sent % len(self._messages)]
                agent.heartbeat(body, node=f"n{self._sent % self.nodes + 1}")
        return sum(self.server.cpu_times()[:2]) - before


def measure():
    messages = [message(seed) for seed in range(97)]
    with running_qherd() as one, running_qherd() as other:
        small, large = Farm(one, 1000, messages), Farm(other, 10_000, messages)
        cost = medians(
            5,
            small=lambda: small.cpu_seconds(SAMPLE) / SAMPLE,
            large=lambda: large.cpu_seconds(SAMPLE) / SAMPLE,
        )
        cores = large.cpu_seconds(large.nodes, INTERVAL / large.nodes) / INTERVAL
        listing = seconds(lambda: other.run("nodes"))
        peak = large.server.memory_info().rss / 1e6
    print(f"Nodes with {PROCESSES} processes, in heartbeats of {len(messages[0]):,} bytes")
    report("server's CPU for a heartbeat, at 1,000 nodes", cost["small"] * 1e3, " ms")
    report("the same at 10,000 nodes", cost["large"] * 1e3, " ms")
    report("10,000 / 1,000", cost["large"] / cost["small"], "x", at_most=1.5)
    report(f"cores for 10,000 nodes that beat every {INTERVAL} s", cores, at_most=0.5)
    report("server's resident memory", peak, " MB", at_most=400)
    report("qherd nodes", listing, " s")


if __name__ == "__main__":
    measure()
