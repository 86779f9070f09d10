"""A busy month in the store: `python -m benchmarks.history [JOBS] [sqlite|postgresql]`."""

import contextlib
import random
import statistics
import sys
import time
from datetime import timedelta
from functools import partial
from itertools import pairwise

import psutil
from msgspec.json import encode

from benchmarks.measure import cpu_seconds, report, seconds
from qherd import Client
from qherd.config import Retention
from qherd.config.store import store_settings
from qherd.model.change import Change
from qherd.model.cluster import Cluster, QueueSample
from qherd.model.event import Event
from qherd.model.job import Job, JobState
from qherd.model.request import Options, Request
from qherd.model.units import now
from qherd.model.work import Order, Work, WorkState
from qherd.store import writer
from qherd.store.database import open_database
from qherd.store.postgres import Lease
from tests.conftest import running_qherd
from tests.labs.postgres import running_postgres

DAYS, BATCH, QUEUES, FIRST_ID = 30, 5000, 8, 1_000_000
OWN = psutil.Process().username()
_STATES = {
    JobState.COMPLETED: 900,
    JobState.FAILED: 70,
    JobState.CANCELLED: 30,
    JobState.TIMEOUT: 1,
}


def changes(jobs, end):
    """A tenth of the jobs are qherd's own, a fifth are in arrays, and `annex` has one in 10,000."""
    chance, pace = random.Random(0), timedelta(days=DAYS) / jobs
    first_logged = max(jobs - writer.MOST_EVENTS, 0)
    for start in range(0, jobs, BATCH):
        ended, live, done, events, samples = [], [], [], [], []
        states = chance.choices(list(_STATES), list(_STATES.values()), k=BATCH)
        for n, state in zip(range(start, min(start + BATCH, jobs)), states, strict=False):
            at = (end - (jobs - n) * pace).replace(microsecond=0)
            ended.append(job := _job(n, state, at, chance))
            if job.user == OWN:
                live.append(_order(job, n, WorkState.RUNNING, None))
                done.append(_order(job, n, WorkState(state), at))
            if n >= first_logged:
                about = {"cluster": job.cluster, "subject": job.id, "job": job}
                events.append(Event(seq=n + 1, at=at, kind="job.ended", **about))
            if n % 10 == 0:
                counts = dict.fromkeys(("running", "queued", "idle_cpus", "idle_gpus"), n % 999)
                samples.append(
                    QueueSample(at=at, cluster="local", queue=job.queue, up=True, **counts)
                )
        yield Change(orders=live)
        yield Change(ended=ended, orders=done, events=events, samples=samples)
    yield Change(cluster=Cluster(name="annex"))


def _job(n, state, at, chance):
    parent = str(FIRST_ID + n - n % 500) if n % 500 < 100 and n % 10 != 5 else None
    user = OWN if n % 10 == 5 else f"user{int(chance.paretovariate(0.5)) % 300}"
    return Job(
        cluster="annex" if n % 10_000 == 9999 else "local",
        id=f"{parent}_{n % 500}" if parent else str(FIRST_ID + n),
        parent=parent,
        name=f"sample_{n}",
        user=user,
        queue=f"q{chance.randrange(QUEUES)}",
        state=state,
        submitted_at=at - timedelta(seconds=3600 + n % 7200),
        started_at=at - timedelta(seconds=n % 3600),
        ended_at=at,
        nodes=f"node{n % 5000:04}",
        workdir=f"/scratch/{user}/run{n}",
    )


def _order(job, n, state, ended_at):
    work = Work(
        id=f"w{n}",
        key=f"k{n}",
        owner="visitor" if n % 10_000 == 5 else "gateway",
        name=job.name,
        cluster=job.cluster,
        job=job.id,
        state=state,
        created_at=job.submitted_at,
        ended_at=ended_at,
    )
    return Order(work=work, request=Request(), needs=Options())


@contextlib.contextmanager
def opened(qherd, store):
    if store:
        lease = Lease(store_settings(store), print)
        yield lease.acquire()
        lease.release()
    else:
        qherd.home.create()
        yield (engine := open_database(qherd.home.database))
        engine.dispose()


def questions(client, jobs):
    visitor = client.add_token("visitor", "submitter", grants=["local"], server_grant=True)
    visitor = Client(client.connection.home.holder().url, visitor.secret)
    everyones, get = partial(client.history, all=True), partial(client.connection.call, "GET")
    return {
        "1,000 of your own jobs": client.history,
        "those of a submitter with few": visitor.history,
        "1,000 of everyone's": everyones,
        "1,000 of them, a tenth of the way back": partial(everyones, offset=jobs // 10),
        "1,000 of three users'": partial(client.history, user=["user1", "user2", "user200"]),
        "1,000 failed in one queue": partial(everyones, "local", queue="q3", state="failed"),
        "those of a small cluster": partial(everyones, "annex"),
        "a filter that nothing meets": partial(everyones, state="gone", queue=["q1", "q2"]),
        "an old array": partial(client.show, f"local:{FIRST_ID}"),
        "the last 1,000 events": client.events,
        "events of a kind that has none": partial(client.events, kind="node"),
        "1,000 samples of a queue": partial(client.queue_history, "local", queue="q3"),
        "1,000 works": partial(client.work, "local", limit=1000),
        "unfinished work": partial(client.work, state="active"),
        "a month's waiting times": partial(
            get, "/page/waits", object, {"cluster": "local", "span": DAYS * 86_400}
        ),
    }


def measure(jobs, postgres):
    def cpu():
        backends = psutil.Process(postgres.process.pid).children() if postgres else []
        used = {}
        for process in (qherd.server, *backends):
            with contextlib.suppress(OSError):
                used[process.pid] = cpu_seconds(process.pid)
        return used

    def timed(label, action, rounds=1):
        before, times = cpu(), [seconds(action) for _ in range(rounds)]
        used = sum(total - before.get(pid, 0) for pid, total in cpu().items()) / rounds
        report(f"{label} ({used:.3f} s of CPU)", statistics.median(times), " s")

    print(f"{jobs:,} jobs in {DAYS} days, in {'PostgreSQL' if postgres else 'SQLite'}")
    store, end = {"url": postgres.new_database()} if postgres else {}, now()
    with running_qherd() as qherd:
        qherd.configure(store=store, retention={"events": "90d"})
        with opened(qherd, store) as engine:
            began, spent = time.perf_counter(), time.process_time()
            for change in changes(jobs, end):
                writer.write(engine, change, list(map(encode, change.events)), end)
            report(
                f"making up and storing ({time.process_time() - spent:.1f} s of CPU)",
                jobs / (time.perf_counter() - began),
                "/s",
            )
        if postgres:
            # Over a real month, autovacuum would have done this.
            postgres.sql("VACUUM ANALYZE", store["url"])
        started = seconds(lambda: qherd.start().clusters())
        report(f"starting the server ({cpu_seconds(qherd.server.pid):.3f} s of CPU)", started, " s")
        for label, ask in questions(qherd.client, jobs).items():
            timed(label, ask, rounds=3)
        timed("a backup", partial(qherd.client.backup, file := qherd.cwd / "backup"))
        report("its size", file.stat().st_size / 1e9, " GB")
        qherd.client.stop()
        with opened(qherd, store) as engine:
            shorter = (DAYS - 1) * 86_400
            steps = writer.pruning(engine, Retention(shorter, shorter), end)
            times = [
                time.perf_counter(),
                *(time.perf_counter() for _ in steps),
                time.perf_counter(),
            ]
        report("pruning a day", times[-1] - times[0], " s")
        report(
            "its longest step, which a write may wait for",
            max(b - a for a, b in pairwise(times)),
            " s",
        )
        with running_qherd() as new:
            new.configure(store=store and {"url": postgres.new_database()})
            report("restoring the backup", seconds(partial(new.run, "restore", file)), " s")


if __name__ == "__main__":
    for kind in sys.argv[2:] or ("sqlite", "postgresql"):
        with contextlib.nullcontext() if kind == "sqlite" else running_postgres() as lab:
            measure(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, lab)
