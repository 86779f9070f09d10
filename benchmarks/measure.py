"""Timing, and reporting ratios against their targets."""

import re
import statistics
import subprocess
import time
from pathlib import Path


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def cpu_seconds(pid):
    """Of all its threads, and none of its children. `/proc` would count only in hundredths."""
    return time.clock_gettime(~pid << 3 | 2)


def peak_megabytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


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
