"""Where a job writes, given the file name pattern that Slurm reports."""

import posixpath
import re

from qherd.model.job import Job
from qherd.model.request import Stream

_NO_TASK = 2**32 - 2
_FIRST_OF_RANGE = re.compile(r"\[(\d++)[\d,-]*+\]")


def output_path(job: Job, stream: Stream) -> str | None:
    serial = job.serial or job.id
    task = job.array_tasks if job.array_tasks and job.array_tasks.isdecimal() else None
    default = "slurm-%A_%a.out" if job.array_tasks else "slurm-%j.out"
    pattern = (job.stderr if stream == "stderr" else None) or job.stdout
    if not (pattern or job.workdir):
        return None
    directory = job.workdir or ""
    # Older squeues make up a default name, and the wrong one for a task.
    if not pattern or (task and re.fullmatch(rf"{re.escape(directory)}/slurm-\d+\.out", pattern)):
        pattern = default
    # The working directory is no part of the pattern, whatever it holds.
    pattern = pattern.removeprefix(f"{directory}/") if directory else pattern
    if "\\" in pattern:
        return posixpath.join(directory, pattern.replace("\\", ""))
    numbers = {
        "j": serial,
        "J": serial,
        "A": job.parent if job.array_tasks else serial,
        "a": task or str(_NO_TASK),
        "b": str(int(task or _NO_TASK) % 10),
        "n": "0",
        "t": "0",
    }
    words = {"%": "%", "x": job.name, "u": job.user, "s": "batch"}

    def expand(match: re.Match[str]) -> str:
        width, letter = match.groups()
        if letter == "N" and job.nodes:
            return re.split("[,.]", _FIRST_OF_RANGE.sub(r"\1", job.nodes))[0]
        if value := numbers.get(letter):
            return value.zfill(min(int(width or 0), 10))
        return words.get(letter, match[0])

    name = re.sub(r"%(\d{0,9})(.)", expand, pattern)
    return posixpath.join(directory, name)
