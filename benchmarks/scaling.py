"""The load policy beside a fixed pool and the plain rule: `python -m benchmarks.scaling`.

All three go through the same simulator and guard rails, with a boot of three minutes.
"""

import random
from datetime import UTC, datetime, timedelta
from statistics import fmean

from benchmarks.measure import report
from qherd.config.sources import source_settings
from qherd.model.policy import Ask, BasePolicy, Wish
from qherd.model.source import NodeSize
from qherd.planning.policies import Load, Static
from qherd.planning.simulation import PastJob, simulate

SEEDS = range(5)
FACTORS = (1, 2, 3, 4, 6, 8, 12, 16, 32)
SIZE = NodeSize(cpus=16)
TABLE = {"watch": "lab", "infrastructure": {"kind": "command", "start": ["true"], "stop": ["true"]}}
SETTINGS = source_settings("burst", TABLE | {"policy": {"kind": "load", "max": 32}})


class PlainRule(BasePolicy):
    """ceil(unfinished jobs / factor), releasing a node after the same idle time."""

    def __init__(self, factor):
        self.factor = factor

    def decide(self, situation):
        jobs = len(situation.waiting) + situation.blocked + situation.running
        return Wish(-(-jobs // self.factor), "", SETTINGS.policy.idle)


def workload(seed):
    """Two days of bursts, each of one shape. A fifth of the jobs are held, and a fifth dependent."""
    chance, jobs = random.Random(seed), []
    at = start = datetime(2027, 1, 4, tzinfo=UTC)
    while (at := at + timedelta(hours=chance.expovariate(1 / 2))) < start + timedelta(days=2):
        cpus, minutes = chance.choice((1, 2, 4, 8, 16)), chance.uniform(10, 60)
        held_for = timedelta(hours=chance.uniform(1, 6))
        for _ in range(chance.randint(5, 60)):
            kind, after_others = chance.random(), timedelta(minutes=minutes + 5)
            delay = held_for if kind < 0.2 else after_others if kind < 0.4 else timedelta()
            seconds = minutes * 60 * chance.uniform(0.7, 1.3)
            jobs.append(PastJob(Ask(str(len(jobs)), cpus=cpus), at, at + delay, seconds))
    return jobs


def outcome(make_policy, settings=SETTINGS):
    runs = [simulate(workload(seed), make_policy(), settings, SIZE, boot=180) for seed in SEEDS]
    assert not any(run.unserved for run in runs)
    return fmean(run.idle_node_hours for run in runs), fmean(run.mean_wait for run in runs) / 60


if __name__ == "__main__":
    fixed = source_settings("fixed", TABLE | {"policy": {"kind": "static", "min": 32, "max": 32}})
    load = outcome(lambda: Load(SETTINGS.policy))
    plain = {factor: outcome(lambda factor=factor: PlainRule(factor)) for factor in FACTORS}
    rows = {"load": load, "fixed pool of 32": outcome(Static, fixed)}
    for label, (idle, wait) in (
        rows | {f"plain rule, factor {f}": r for f, r in plain.items()}
    ).items():
        print(f"  {label:<24}{idle:8.1f} idle node-hours {wait:7.1f} min mean wait")
    # The plain rule trades waiting for idling, so it is compared where its wait comes closest.
    closest = min((f for f in plain if plain[f][1] >= load[1]), key=lambda f: plain[f][1])
    report(f"idle, load / plain at factor {closest}", load[0] / plain[closest][0], "x", at_most=0.5)
