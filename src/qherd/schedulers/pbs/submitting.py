"""PBS's own ways of asking `qsub` for resources and arrays."""

import re
from collections.abc import Sequence
from itertools import pairwise

from qherd.model.command import Command
from qherd.model.errors import Invalid
from qherd.model.request import Options, Submission
from qherd.model.tasks import count_tasks, task_ranges, task_set
from qherd.schedulers.parsing import megabytes, number, release
from qherd.schedulers.pbs_family import qsub, values

_LETTERS = "a:A:c:C:e:fGhIj:J:k:l:m:M:N:o:p:P:q:r:R:S:u:v:VW:Xz"
_OVERWRITTEN = qsub.SET_FOR_EVERY_JOB | {"NCPUS", "OMP_NUM_THREADS", "TMPDIR"}
_JOB_WIDE = {"ncpus", "mem", "ngpus"}
_FIRST_WITH_ARRAY_LIMIT = 21
_LARGEST_LIST = 1_000_000


def directives(script: str, native: Sequence[str]) -> Options:
    """A script that PBS would refuse asks nothing of it; it is most likely Torque's."""
    given = qsub.Given(script, native, _LETTERS)
    if given.has_unknown_option:
        return Options()
    asked = given.resources
    if "select" in asked:
        chunks = [_chunk(text) for text in asked["select"].split("+")]
        count, each = sum(count for count, _ in chunks), chunks[0][1]
        # Unless they are scattered, several chunks may share a node.
        nodes = count if count == 1 or "scatter" in asked.get("place", "") else None
    elif "nodes" in asked:
        nodes, chunk = _chunk(asked["nodes"].partition("+")[0])
        each = {"ncpus": chunk.get("ppn", "")}
    else:
        nodes, each = None, asked
    return given.options(
        "-J",
        nodes=nodes,
        cpus=number(each.get("ncpus")),
        gpus=number(each.get("ngpus")),
        memory=values.size_bytes(each.get("mem")),
    )


def stated(script: str) -> dict[str, str | None]:
    given = qsub.Given(script, (), _LETTERS)
    return {} if given.has_unknown_option else given.stated("-J")


def submit_command(submission: Submission, script_path: str, version: str | None) -> Command:
    """PBS has no option for the directory: a job starts at home, and writes where qsub ran."""
    given = qsub.Given(submission.script.decode(errors="replace"), submission.native, _LETTERS)
    # `-v NAME` refuses a value with quotes and doubles its backslashes; `-V` does neither.
    by_name = not any(re.search(r"""["'\\]""", value) for value in submission.env.values())
    return Command(
        (
            "qsub",
            *qsub.common_arguments(
                submission, given, name_characters=r"A-Za-z0-9_+.\-", longest_name=236
            ),
            *_resources(submission.options, given),
            *_array(submission.options, given, version),
            *submission.native,
            *qsub.dependency(
                given, [("afterok", submission.after), ("afterany", submission.after_any)]
            ),
            *qsub.environment(submission, given, _OVERWRITTEN, by_name=by_name),
            script_path,
        )
    )


def _chunk(text: str) -> tuple[int, dict[str, str]]:
    parts = text.split(":")
    pairs = (part.partition("=") for part in parts)
    return number(parts[0]) or 1, {name: value for name, equals, value in pairs if equals}


def _resources(options: Options, given: qsub.Given) -> list[str]:
    """Changes only what was asked for, in the style that the script uses: PBS mixes none."""
    amounts = {
        "ncpus": options.cpus,
        "ngpus": options.gpus,
        "mem": options.memory and f"{megabytes(options.memory)}mb",
    }
    wanted = {name: str(amount) for name, amount in amounts.items() if amount}
    if not (wanted or options.nodes):
        return []
    own, several_nodes = given.resources, (options.nodes or 1) > 1
    job_wide = "select" not in own and not _JOB_WIDE.isdisjoint(own)
    if "nodes" in own or "+" in own.get("select", "") or (job_wide and several_nodes):
        raise Invalid(
            "the script asks for resources in a form that qherd cannot change in part; give them "
            "either there or to qherd, or write them as one `select` chunk"
        )
    if job_wide:
        return [word for name, amount in wanted.items() for word in ("-l", f"{name}={amount}")]
    count, chunk = _chunk(own.get("select", "1"))
    select = ":".join(
        [
            str(options.nodes or count),
            *(f"{name}={value}" for name, value in (chunk | wanted).items()),
        ]
    )
    scatter = ["-l", "place=scatter"] if several_nodes and "place" not in own else []
    return ["-l", f"select={select}", *scatter]


def _array(options: Options, given: qsub.Given, version: str | None) -> list[str]:
    own = given.flags.get("-J", "").partition("%")[0]
    tasks = _one_range(options.array) if options.array else own
    if not (tasks and (options.array or options.array_limit)):
        return []
    if not options.array_limit:
        return ["-J", tasks]
    # PBS Pro numbers its releases by the full year, OpenPBS by its last two digits.
    if (numbers := release(version)) and numbers[0] % 2000 < _FIRST_WITH_ARRAY_LIMIT:
        raise Invalid(f"PBS {version} cannot limit how many tasks of an array run at once")
    return ["-J", f"{tasks}%{options.array_limit}"]


def _one_range(array: str) -> str:
    ranges = task_ranges(array)
    small = count_tasks(array) <= _LARGEST_LIST
    tasks = sorted(task_set(array)) if len(ranges) > 1 and small else ranges[0]
    steps = {b - a for a, b in pairwise(tasks if len(ranges) > 1 else tasks[:2])}
    if len(steps) > 1 or (len(ranges) > 1 and not small):
        raise Invalid(f"PBS takes only evenly spaced tasks, like 1-100 or 0-20:5, not {array[:80]}")
    if not steps:
        # The last number must exceed the first, so one task is a range whose step overshoots.
        return f"{tasks[0]}-{tasks[0] + 1}:2"
    step = steps.pop()
    return f"{tasks[0]}-{tasks[-1]}" + (f":{step}" if step > 1 else "")
