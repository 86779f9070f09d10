"""Puts a past into the store of a server that has not started."""

import math
import random
from datetime import timedelta

from qherd.model.change import Change
from qherd.model.cluster import QueueSample
from qherd.model.job import Job, JobState
from qherd.model.units import now
from qherd.store.database import open_database
from qherd.store.writer import write

_DAY = 86_400


def fill_history(home, queues, days, jobs_a_day, step=60):
    """Each queue's load follows the clock, and arrives at the figures that it has now."""
    home.create()
    engine, end = open_database(home.database), now()
    for queue in queues:
        chance = random.Random(f"{queue.cluster} {queue.name}")
        samples = list(_samples(queue, end, days * _DAY, step, chance))
        ended = [
            _job(queue, n, chance.choice(samples), end, chance) for n in range(days * jobs_a_day)
        ]
        write(engine, Change(samples=samples, ended=ended), (), end)
    engine.dispose()


def _samples(queue, end, span, step, chance):
    phase, drift = chance.uniform(0, math.tau), 0
    for ago in range(0, span, step):
        drift = drift * 0.99 + chance.gauss(0, 0.015)
        tide = 0.4 * (math.sin(phase + math.tau * ago / _DAY) - math.sin(phase)) + drift
        load = min(max(1 + tide / 2, 0), queue.cpus / max(queue.cpus - queue.idle_cpus, 1))
        yield QueueSample(
            at=end - timedelta(seconds=ago),
            cluster=queue.cluster,
            queue=queue.name,
            up=True,
            running=round(queue.running * load),
            queued=round(queue.queued * max(1 + tide * 1.3, 0)),
            idle_cpus=round(queue.cpus - (queue.cpus - queue.idle_cpus) * load),
            idle_gpus=max(round(queue.gpus - (queue.gpus - queue.idle_gpus) * load), 0),
        )


def _job(queue, number, sample, end, chance):
    wait = chance.lognormvariate(0, 1.2) * (5 + 3600 * sample.queued / max(queue.running, 1))
    return Job(
        cluster=queue.cluster,
        id=f"{queue.name}{number}",
        name=f"sample_{number}",
        user=f"user{number % 300}",
        queue=queue.name,
        state=JobState.COMPLETED,
        submitted_at=sample.at - timedelta(seconds=round(wait)),
        started_at=sample.at,
        ended_at=min(sample.at + timedelta(seconds=chance.randrange(3600)), end),
    )
