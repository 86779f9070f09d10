"""Where a job writes, given the paths that it was submitted with."""

import posixpath
import re

from qherd.model.job import Job
from qherd.model.request import Stream


def _default_pattern(letter: str, directory: str | None) -> str:
    return f"{directory or ''}$JOB_NAME.{letter}$JOB_ID"


def merged_pattern(stdout: str | None) -> str:
    """Where the errors go with `-j y`."""
    return stdout if stdout and not stdout.endswith("/") else _default_pattern("o", stdout)


def output_path(job: Job, stream: Stream) -> str | None:
    """A path is known to name a directory only if it ends in a slash."""
    pattern = job.stdout if stream == "stdout" else job.stderr
    if not (pattern or job.workdir):
        return None
    if not pattern or pattern.endswith("/"):
        pattern = _default_pattern("o" if stream == "stdout" else "e", pattern)
        pattern += ".$TASK_ID" * bool(job.parent)
    elif job.parent and pattern == _default_pattern("o", job.stdout):
        # Errors that are merged into the default output file.
        pattern += ".$TASK_ID"
    words = {
        "HOME": "~",
        "USER": job.user,
        "JOB_ID": job.parent or job.id,
        "JOB_NAME": job.name,
        "HOSTNAME": job.nodes or "",
        "TASK_ID": re.split("[-,]", job.array_tasks or "undefined")[0],
    }
    path = re.sub(rf"\$({'|'.join(words)})", lambda found: words[found[1]], pattern)
    from_home = pattern.startswith(("~/", "$HOME/"))
    return path if from_home else posixpath.join(job.workdir or "", path)
