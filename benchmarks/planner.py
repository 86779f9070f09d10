"""One pass of the fair-share planner: `python -m benchmarks.planner`."""

import math
import random
import time

from benchmarks.measure import medians, report
from qherd.model.classes import Policy, Share, resolve_classes
from qherd.planning.fair_share import Claim, Run, Size, plan

WINDOW = 1000


def one_pass(jobs):
    """A window of 1,000 that is half full, before 1,000 users in five classes."""
    chance = random.Random(0)
    classes = [c for c in resolve_classes({}).values() if c.policy is Policy.FAIR_SHARE]

    def claim(number, **state):
        share = Share(chance.choice(classes), f"user{chance.randrange(1000)}")
        return Claim(f"w{number}", share, Size(1, chance.choice((1, 4, 16)), 0), **state)

    claims = [claim(-n, running=[Run(0, 0)]) for n in range(1, WINDOW // 2 + 1)]
    claims += [claim(n, waiting=1) for n in range(jobs)]

    def trial():
        began = time.process_time()
        assert len(plan(claims, Size(jobs=WINDOW)).starts) == WINDOW // 2
        return (time.process_time() - began) * 1000

    return trial


if __name__ == "__main__":
    times = medians(7, large=one_pass(100_000), larger=one_pass(1_000_000))
    report("CPU for 100,000 waiting jobs", times["large"], " ms", at_most=200)
    growth = round(10 * math.log(1_000_000) / math.log(100_000), 1)
    report("1,000,000 / 100,000", times["larger"] / times["large"], "x", at_most=growth)
