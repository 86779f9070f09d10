"""Sets of array task numbers, written like `1-9:2,20`."""

import re
from collections.abc import Collection, Iterable

from qherd.model.errors import Invalid

LARGEST_SET = 5_000_000
"""More than Slurm's largest array. A set of tasks may be spelt out, so it must fit in memory."""
_PART = re.compile(r"(\d{1,10})(?:-(\d{1,10})(?::([1-9]\d{0,9}))?)?", re.ASCII)


def task_ranges(text: str, most: int = LARGEST_SET) -> list[range]:
    ranges = []
    for part in text.split(","):
        match = _PART.fullmatch(part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise Invalid(f"{text[:80]!r} is not a set of tasks; write one like 1-100 or 0-9:3,20")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    if sum(map(len, ranges)) > most:
        raise Invalid(f"{text[:80]!r} is more than the limit of {most:,} tasks")
    return ranges


def count_tasks(text: str) -> int:
    return sum(map(len, task_ranges(text)))


def task_set(text: str | None) -> set[int]:
    if not text:
        return set()
    is_one = text.isdecimal() and len(text) <= 10
    return {int(text)} if is_one else set().union(*task_ranges(text))


def task_runs(text: str) -> list[range]:
    """The same tasks, as ranges with no gaps in them."""
    runs = []
    for tasks in task_ranges(text):
        runs += [tasks] if tasks.step == 1 else [range(task, task + 1) for task in tasks]
    return runs


def fold_tasks(tasks: Collection[int]) -> str:
    if tasks and len(whole := range(min(tasks), max(tasks) + 1)) == len(tasks):
        return fold_runs([whole])
    return fold_runs(range(task, task + 1) for task in sorted(tasks))


def fold_runs(runs: Iterable[range]) -> str:
    """They come in ascending order."""
    ends: list[list[int]] = []
    for run in runs:
        if ends and ends[-1][1] == run.start - 1:
            ends[-1][1] = run.stop - 1
        else:
            ends.append([run.start, run.stop - 1])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in ends)
