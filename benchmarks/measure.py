"""Timing, and reporting ratios against their targets."""

import statistics
import subprocess
import time


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def run(argv, env, **options):
    """Its output goes through a pipe and is dropped, as a reader's would be."""
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, **options) as process:
        while process.stdout.read(1 << 20):
            pass
    assert process.returncode == 0, argv


def medians(rounds, **trials):
    """Each trial returns its own time. They take turns, so that all meet the same noise."""
    times = [[trial() for trial in trials.values()] for _ in range(rounds)]
    return dict(zip(trials, map(statistics.median, zip(*times, strict=True)), strict=True))


def report(label, value, unit="", *, at_most=None, at_least=None):
    verdict = ""
    if at_most is not None:
        verdict = f"target: at most {at_most}{unit}, {'met' if value <= at_most else 'MISSED'}"
    if at_least is not None:
        verdict = f"target: at least {at_least}{unit}, {'met' if value >= at_least else 'MISSED'}"
    print(f"  {label:<58}{value:>9.3f}{unit:<4}{verdict}".rstrip(), flush=True)
