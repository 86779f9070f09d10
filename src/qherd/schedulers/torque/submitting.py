"""Torque's own ways of asking `qsub` for resources, arrays and a directory."""

import re
from collections.abc import Sequence

from qherd.model.command import Command
from qherd.model.errors import Invalid
from qherd.model.request import Options, Submission
from qherd.model.tasks import count_tasks, fold_tasks, task_set
from qherd.schedulers.parsing import megabytes, number, release
from qherd.schedulers.pbs_family import qsub, values
from qherd.schedulers.torque import node_request

_LETTERS = "a:A:b:c:C:d:D:e:EfF:hiIj:J:k:K:l:L:m:M:nN:o:p:P:q:r:S:t:T:u:v:Vw:W:xXz"
_FIRST_TO_ESCAPE_VALUES = (4, 2, 6)
_LARGEST_LIST = 20_000


def directives(script: str, native: Sequence[str]) -> Options:
    given = qsub.Given(script, native, _LETTERS)
    asked = given.resources
    groups = node_request.parse(asked.get("nodes"))
    nodes = sum(group.count for group in groups)
    cpus = max((group.cpus for group in groups), default=number(asked.get("ncpus")) or 1)
    total, per_process = values.size_bytes(asked.get("mem")), values.size_bytes(asked.get("pmem"))
    return given.options(
        "-t",
        nodes=nodes,
        cpus=cpus if cpus > 1 else None,
        gpus=max((group.gpus for group in groups), default=0) or number(asked.get("gpus")),
        memory=total // (nodes or 1) if total else per_process and per_process * cpus,
    )


def stated(script: str) -> dict[str, str | None]:
    return qsub.Given(script, (), _LETTERS).stated("-t")


def submit_command(submission: Submission, script_path: str, version: str | None) -> Command:
    given = qsub.Given(submission.script.decode(errors="replace"), submission.native, _LETTERS)
    _refuse_mangled_values(submission, version)
    conditions = [
        (f"{kind}{ending}", [job for job in ids if ("[]" in job) == bool(ending)])
        for kind, ids in (("afterok", submission.after), ("afterany", submission.after_any))
        for ending in ("", "array")
    ]
    return Command(
        (
            "qsub",
            *qsub.common_arguments(submission, given, name_characters="!-.0-~", longest_name=256),
            *_directory(submission, given),
            *_resources(submission.options, given),
            *_array(submission.options, given),
            *submission.native,
            *qsub.dependency(given, conditions),
            *qsub.environment(submission, given, qsub.SET_FOR_EVERY_JOB),
            script_path,
        )
    )


def _refuse_mangled_values(submission: Submission, version: str | None) -> None:
    faults = {"a newline": r"\n", "a backslash": r"\\", "a leading space": r"\A +[^ ]"}
    if (release(version) or _FIRST_TO_ESCAPE_VALUES) < _FIRST_TO_ESCAPE_VALUES:
        faults["a comma or a quote"] = "[,'\"]"
    for name, value in submission.env.items():
        for fault, pattern in faults.items():
            if re.search(pattern, value):
                raise Invalid(
                    f"Torque would alter the value of {name}, which has {fault}; set it in the "
                    "script instead"
                )


def _directory(submission: Submission, given: qsub.Given) -> list[str]:
    if "-d" in given.flags and not submission.chdir:
        return []
    if "," in submission.directory:
        raise Invalid(f"Torque would cut the directory {submission.directory!r} at its comma")
    return ["-d", submission.directory]


def _resources(options: Options, given: qsub.Given) -> list[str]:
    """Changes only what was asked for. `mem` is for the whole job."""
    own, words = given.resources.get("nodes"), []
    if options.nodes or options.cpus or options.gpus:
        if "+" in (own or "") or "-L" in given.flags:
            raise Invalid(
                "the script asks for nodes in a form that qherd cannot change in part; give "
                "nodes, CPUs and GPUs either there or to qherd"
            )
        own = node_request.amend(own or "1", options.nodes, options.cpus, options.gpus)
        words += ["-l", f"nodes={own}"]
    if options.memory:
        nodes = sum(group.count for group in node_request.parse(own)) or 1
        words += ["-l", f"mem={megabytes(options.memory * nodes)}mb"]
    return words


def _array(options: Options, given: qsub.Given) -> list[str]:
    own, _, own_limit = given.flags.get("-t", "").partition("%")
    tasks = options.array or own
    if not (tasks and (options.array or options.array_limit)):
        return []
    if options.array and ":" in tasks:
        if count_tasks(tasks) > _LARGEST_LIST:
            raise Invalid(f"Torque has no steps, and {tasks[:80]} is too many tasks to spell out")
        tasks = fold_tasks(task_set(tasks))
    # Some releases take a lone number for a count of tasks.
    tasks = f"{tasks}-{tasks}" if tasks.isdecimal() else tasks
    limit = options.array_limit or own_limit
    return ["-t", f"{tasks}%{limit}" if limit else tasks]
