"""Each feature through the command line, Python and HTTP: `python -m benchmarks.interfaces`.

Name `small`, `deep` or `wide` to run only those. The queues and their history are made up.
"""

import random
import sys
from datetime import timedelta
from typing import NamedTuple

from benchmarks.made_up import QUEUES, MadeUpSlurm
from benchmarks.measure import medians, peak_megabytes, run, seconds
from benchmarks.watch import QHERD
from qherd.model.change import Change
from qherd.model.cluster import QueueSample
from qherd.model.job import Job, JobState
from qherd.model.units import now
from qherd.store import writer
from qherd.store.database import open_database
from tests.conftest import lab_directory, running_qherd
from tests.labs.daemons import until

DAYS = 30


class Shape(NamedTuple):
    clusters: int
    jobs_each: int
    ended_a_day: int
    log_bytes: int
    tasks: int


SHAPES = {
    "small": Shape(1, 10, 10, 1000, 10),
    "deep": Shape(1, 500_000, 30_000, 1 << 30, 100_000),
    "wide": Shape(100, 5000, 30_000, 1000, 10),
}


def write_history(qherd, names, ended_a_day):
    qherd.home.create()
    engine, chance = open_database(qherd.home.database), random.Random(0)
    for day in range(DAYS, 0, -1):
        midnight, jobs = now() - timedelta(days=day), []
        for number in range(ended_a_day):
            end = midnight + timedelta(days=number / ended_a_day)
            start = end - timedelta(minutes=chance.randrange(600))
            job = Job(
                cluster=chance.choice(names),
                id=f"{day}{number:06}",
                name=f"run_{number}",
                user=f"user{chance.randrange(300):03}",
                queue=f"q{chance.randrange(QUEUES)}",
                state=JobState.FAILED if number % 20 == 0 else JobState.COMPLETED,
                submitted_at=start - timedelta(minutes=chance.expovariate(0.05)),
                started_at=start,
                ended_at=end,
            )
            jobs.append(job)
        figures = {"up": True, "running": 5, "queued": 7, "idle_cpus": 1, "idle_gpus": None}
        samples = [
            QueueSample(at=job.ended_at, cluster=job.cluster, queue=job.queue, **figures)
            for job in jobs[::2]
        ]
        writer.write(engine, Change(ended=jobs, samples=samples), [], now())
    engine.dispose()


def features(client, job, node, log, array):
    """A label, the command, the call and the route."""
    page = "jobs --all --limit 50"
    route = "jobs?all=true&limit=50"

    def jobs(**more):
        return lambda: client.jobs(all=True, limit=50, **more)

    return [
        ("clusters", "clusters", client.clusters, "clusters"),
        ("queues", "queues", client.queues, "queues"),
        ("own jobs", "jobs", client.jobs, "jobs"),
        ("50 of all jobs", page, jobs(fold=True), f"{route}&fold=true"),
        ("sorted", f"{page} --sort name", jobs(sort="name"), f"{route}&sort=name"),
        ("searched", f"{page} --search 77", jobs(search="77"), f"{route}&search=77"),
        ("every job", "jobs --all --json", lambda: client.jobs(all=True), "jobs?all=true"),
        ("one job", f"show {job}", lambda: client.show(job), f"jobs/{job}"),
        ("50 nodes", "nodes --limit 50", lambda: client.nodes(limit=50), "nodes?limit=50"),
        ("one node", f"node {node}", lambda: client.node(node), f"nodes/{node}"),
        (
            "100 failed jobs",
            "history --all --state failed",
            lambda: client.history(all=True, state="failed", limit=100),
            "history/jobs?all=true&state=failed&limit=100",
        ),
        (
            "queue history",
            "history --queues -q q1",
            lambda: client.queue_history(queue="q1", limit=100),
            "history/queues?queue=q1&limit=100",
        ),
        ("events", "events", lambda: client.events(limit=50), "events?limit=50"),
        ("work", "work", lambda: client.work(limit=50), "work?limit=50"),
        ("classes", "classes", client.classes, "classes"),
        ("services", "service list", client.services, "work?kind=service"),
        ("audit log", "audit", lambda: client.audit(limit=100), "audit?limit=100"),
        ("an array", f"show {array}", lambda: client.show(array), f"jobs/{array}"),
        (
            "a log's end",
            f"logs --tail 20K {log}",
            lambda: client.read_output(log, -20_480),
            f"jobs/{log}/output?offset=-20480",
        ),
        ("a whole log", f"logs {log}", lambda: sum(map(len, client.logs(log))), None),
        (
            "submit",
            "submit -c local -- true",
            lambda: client.submit(["true"], cluster="local"),
            None,
        ),
        ("metrics", None, None, "../../metrics"),
    ]


def measure(shape):
    names = [f"c{number}" for number in range(shape.clusters)]
    with lab_directory() as root, running_qherd() as qherd:
        queue = MadeUpSlurm(root, shape.jobs_each)
        queue.run_array(shape.tasks, "RUNNING")
        write_history(qherd, names, shape.ended_a_day)
        settings = {"scheduler": "slurm", "commands": queue.commands, "scope": "all"}
        qherd.configure(defaults={"interval": "1h"}, clusters=dict.fromkeys(names, settings))
        client = qherd.start()
        until(lambda: all(c.polls for c in client.clusters()), timeout=600, pause=1)
        log = client.submit(["sh", "-c", f"yes line | head -c {shape.log_bytes}"], cluster="local")
        client.wait(log)
        header = f"Authorization: Bearer {qherd.token}"
        print(shape)
        print(f"  {'seconds':<18}{'first call':>11}{'Python':>9}{'command':>9}{'curl':>9}")
        for label, command, call, route in features(
            client, "c0:1000001", "c0:node0000", log.id, "c0:999"
        ):
            curl = ["curl", "-fsS", "-H", header, f"{qherd.url}/api/v1/{route}"]
            argv = [QHERD, *(command or "").split()]
            ways = {
                "call": call,
                "command": command and (lambda argv=argv: run(argv, qherd.env)),
                "curl": route and (lambda curl=curl: run(curl, qherd.env)),
            }
            first = seconds(call or ways["curl"])
            trials = {name: lambda way=way: seconds(way) for name, way in ways.items() if way}
            times = medians(3, **trials)
            cells = (f"{times[name]:9.3f}" if name in times else " " * 9 for name in ways)
            print(f"  {label:<18}{first:11.3f}{''.join(cells)}".rstrip(), flush=True)
        print(f"  the server's peak memory: {peak_megabytes(qherd.server.pid):.0f} MB")


if __name__ == "__main__":
    for name in sys.argv[1:] or SHAPES:
        measure(SHAPES[name])
