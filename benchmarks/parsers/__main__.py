"""Each adapter's first parse of a large queue, against aiida-core's plugin for that scheduler."""

import argparse
import multiprocessing
import time
from functools import partial
from importlib.metadata import version

from benchmarks.measure import medians, report
from benchmarks.parsers import gridengine, lsf, pbs, slurm, torque

KINDS = {"slurm": slurm, "pbs": pbs, "torque": torque, "gridengine": gridengine, "lsf": lsf}


def first_parse(parse, listing, jobs):
    """CPU seconds, in a forked process, so that no round inherits another's caches."""
    context = multiprocessing.get_context("fork")
    seconds = context.Value("d")

    def timed():
        began = time.process_time()
        found = parse(listing)
        seconds.value = time.process_time() - began
        assert found == jobs, f"{parse.__module__}.{parse.__name__} found {found} of {jobs} jobs"

    child = context.Process(target=timed)
    child.start()
    child.join()
    assert child.exitcode == 0
    return seconds.value


def compare(kind, jobs, rounds):
    few = jobs // 10
    large, small = kind.listing(jobs), kind.listing(few)
    # Keeps imports out of the timings.
    for parse in (kind.ours, kind.theirs):
        parse(kind.listing(1))
    times = medians(
        rounds,
        ours=partial(first_parse, kind.ours, large, jobs),
        theirs=partial(first_parse, kind.theirs, large, jobs),
        small=partial(first_parse, kind.ours, small, few),
    )
    report(f"qherd, {jobs:,} jobs", times["ours"], " s")
    report(f"aiida-core, {jobs:,} jobs", times["theirs"], " s")
    report("aiida-core's time over qherd's", times["theirs"] / times["ours"], "x", at_least=2)
    report(f"qherd, {few:,} jobs", times["small"], " s")
    report("time for ten times the jobs (10 is linear)", times["ours"] / times["small"], "x")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.parsers", description=__doc__)
    parser.add_argument("--only", choices=KINDS, action="append", help="one scheduler; repeatable")
    parser.add_argument("--jobs", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"CPU time, median of {options.rounds}; aiida-core {version('aiida-core')}")
    for name in options.only or KINDS:
        print(name, flush=True)
        compare(KINDS[name], options.jobs, options.rounds)


if __name__ == "__main__":
    main()
