"""`sbatch`: its options, on the command line and in scripts, and its answers."""

import posixpath
import re
from collections.abc import Sequence
from itertools import chain, takewhile

from msgspec.structs import replace

from qherd.model.command import Command, Reply
from qherd.model.errors import Invalid
from qherd.model.job import Job
from qherd.model.request import Options, Receipt, Submission, Verdict
from qherd.schedulers.parsing import (
    megabytes,
    number,
    option_words,
    script_directives,
    task_count,
)
from qherd.schedulers.slurm import values

_LONG_NAMES = {
    "J": "job-name",
    "p": "partition",
    "A": "account",
    "c": "cpus-per-task",
    "n": "ntasks",
    "N": "nodes",
    "G": "gpus",
    "t": "time",
    "a": "array",
    "d": "dependency",
    "D": "chdir",
    "o": "output",
    "e": "error",
    "M": "clusters",
    "W": "wait",
}
_UNFOLLOWABLE = {
    "wrap": "give the command after --",
    "wait": "use qherd's own --wait",
    "test-only": "use --dry-run",
    "clusters": "add that cluster to qherd and name it with -c",
}
_SUBMITTED = re.compile(r"^(?:\x1b\[[\d;]*m)*Submitted batch job (\d+)\b", re.MULTILINE)
_UNCLEAR = re.compile(
    "timed out|Zero Bytes|(send|receive|shutdown) failure|Connection reset|Broken pipe"
    "|Unexpected (message|missing socket)|Insane message|Communication connection failure"
    "|is not connected|connection abort|Bad file descriptor",
    re.IGNORECASE,
)
_NO_CONTROLLER = re.compile(
    r"Unable to contact slurm controller \(connect failure\)|in standby mode"
)
_FULL = re.compile(r"(Max|Grp)Submit\w*|temporarily (unavailable|unable)|job queue full")


def given_options(script: str, native: Sequence[str]) -> dict[str, str]:
    """By long name, for the first component of the job."""
    lines = script_directives(script, "#SBATCH")
    own = list(takewhile(lambda line: line.strip() not in ("hetjob", "packjob"), lines))
    words = list(chain.from_iterable(option_words(own, native)))
    given = {}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            given[name] = value if equals else following
        elif word.startswith("-") and word[1:2] in _LONG_NAMES:
            given[_LONG_NAMES[word[1]]] = word[2:] or following
    return given


def directives(script: str, native: Sequence[str]) -> Options:
    given = given_options(script, native)
    nodes = number(given.get("nodes", "").partition("-")[0])
    tasks = number(given.get("ntasks-per-node") or (given.get("ntasks") if nodes == 1 else None))
    cpus = (number(given.get("cpus-per-task")) or 1) * (tasks or 1)
    per_cpu = values.memory_bytes(given.get("mem-per-cpu"))
    gpus = given.get("gpus-per-node") or (given.get("gpus", "") if nodes == 1 else "")
    array, _, limit = given.get("array", "").partition("%")
    return Options(
        name=given.get("job-name"),
        queue=given.get("partition"),
        account=given.get("account"),
        cpus=cpus if cpus > 1 else None,
        gpus=values.gpu_count(given.get("gres", ""))
        or number(gpus.rpartition(":")[2])
        or (1 if "gpus" in given or "gpus-per-task" in given else None),
        memory=values.memory_bytes(given.get("mem")) or (per_cpu and per_cpu * cpus) or None,
        nodes=nodes or None,
        time=values.limit_seconds(given.get("time")) or None,
        array=array if task_count(array) else None,
        array_limit=number(limit) or None,
    )


def stated(script: str) -> dict[str, str | None]:
    given = given_options(script, ())
    return {"time": given.get("time"), "array": given.get("array"), "memory": given.get("mem")}


def submit_command(submission: Submission, script_path: str) -> Command:
    given = given_options(submission.script.decode(errors="replace"), submission.native)
    for name, instead in _UNFOLLOWABLE.items():
        if name in given:
            raise Invalid(f"qherd could not follow a job with sbatch's --{name}; {instead}")
    options = submission.options
    conditions = [
        ":".join((kind, *ids))
        for kind, ids in (("afterok", submission.after), ("afterany", submission.after_any))
        if ids
    ]
    if conditions and "dependency" in given:
        conditions.append(given["dependency"])
    flags = {
        "job-name": options.name,
        "partition": options.queue,
        "account": options.account,
        "cpus-per-task": options.cpus,
        "gres": options.gpus and f"gpu:{options.gpus}",
        "mem": options.memory and f"{megabytes(options.memory)}M",
        "nodes": options.nodes,
        "time": options.time and -(-options.time // 60),
        "array": options.array and f"{options.array}%{options.array_limit or ''}".rstrip("%"),
        "dependency": ",".join(conditions),
        "kill-on-invalid-dep": conditions and "yes",
        "chdir": submission.chdir,
        "export": submission.env and _export(given.get("export", "ALL"), list(submission.env)),
    }
    arguments = [f"--{name}={value}" for name, value in flags.items() if value]
    return Command(("sbatch", *arguments, *submission.native, script_path))


def with_files(job: Job, submission: Submission) -> Job:
    given = given_options(submission.script.decode(errors="replace"), submission.native)
    workdir = posixpath.join(submission.directory, submission.chdir or given.get("chdir", ""))
    files = {"stdout": given.get("output"), "stderr": given.get("error")}
    return replace(job, workdir=workdir.rstrip("/") or "/", **files)


def _export(own: str, names: list[str]) -> str:
    """Adds the names to what the script exports; their values come from the environment."""
    return "ALL" if own == "ALL" else ",".join(names if own in ("NONE", "NIL") else [own, *names])


def read_receipt(reply: Reply) -> Receipt:
    said = f"{reply.text}\n{reply.complaint}"
    ids = set(_SUBMITTED.findall(said))
    words = "\n".join(line for line in said.split("\n") if line and not _SUBMITTED.match(line))
    if len(ids) == 1:
        return Receipt(Verdict.ACCEPTED, ids.pop(), words)
    # A bare number, as from --parsable, could as well be a wrapper's chatter: the queue decides.
    if ids or reply.status == 0 or reply.was_killed or _UNCLEAR.search(said):
        return Receipt(Verdict.UNCLEAR, words=words)
    if _NO_CONTROLLER.search(said):
        return Receipt(Verdict.NOT_SENT, words=words)
    return Receipt(Verdict.FULL if _FULL.search(said) else Verdict.REFUSED, words=words)
