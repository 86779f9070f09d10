"""`qsub`: its options, on the command line and in scripts, and its answers."""

import posixpath
import re
from collections.abc import Sequence

from msgspec.structs import replace

from qherd.model.command import Command, Reply
from qherd.model.errors import Invalid
from qherd.model.job import Job
from qherd.model.request import Options, Receipt, Submission, Verdict
from qherd.model.tasks import task_ranges
from qherd.schedulers.flags import Flags, spell
from qherd.schedulers.gridengine import values
from qherd.schedulers.gridengine.output import merged_pattern
from qherd.schedulers.gridengine.site import Site
from qherd.schedulers.parsing import number, task_count

_NOT_IN_A_NAME = re.compile(r"[^!-~]|[/:@\\*?]")
_RESERVED_NAMES = {"NONE", "ALL", "TEMPLATE"}
_LONGEST_NAME = 200
_LONGEST_VARIABLE = 9990
_SET_BY_THE_SCHEDULER = re.compile(
    "SGE_.*|JOB_(ID|NAME|SCRIPT)|HOME|USER|LOGNAME|SHELL|HOSTNAME|TMP|TMPDIR|QUEUE|ARC|PE"
    "|PE_HOSTFILE|NSLOTS|NHOSTS|NQUEUES|REQUEST|REQNAME|RESTARTED|ENVIRONMENT"
)
_WITHHELD_FROM_ROOT = re.compile(
    "LD_.*|(BASH_)?ENV|PS4|JAVA_TOOL_OPTIONS|NLSPATH|LOCPATH|HOSTALIASES|TZDIR"
)
_SET_BY_PROFILES = re.compile(r"\w*PATH$|LANG|LC_|TZ$|\w+_NUM_THREADS$|MODULE")
_USUAL_ONE_HOST_ENVIRONMENTS = ("smp", "openmp", "omp", "threaded", "threads", "shared")
_SUBMITTED = re.compile(
    r'(?m)^(?:(\d+)(?:\.[\d:-]+)?|Your job(?:-array)? (\d+)\S* \(".*"\) has been submitted\.?)$'
)
_NO_MASTER = re.compile(
    "Connection refused|can't connect to service|unable to contact qmaster", re.IGNORECASE
)
_UNCLEAR = re.compile("commlib|failed receiving gdi|timeout|unable to send message", re.IGNORECASE)
_FULL = re.compile(r"only \d+ jobs are allowed|\(current job count", re.IGNORECASE)
_TRY_AGAIN = 25


def _given(script: str, native: Sequence[str]) -> Flags:
    """`qsub` heeds directives anywhere in a script, not only at its top."""
    return Flags(re.findall(r"(?m)^#\$(.*)", script), native)


def directives(script: str, native: Sequence[str]) -> Options:
    given, site = _given(script, native), Site()
    requests = values.assignments(",".join(given.every("-l")))
    slots = number(given.last("-pe").partition(" ")[2].partition("-")[0])
    array = given.last("-t")
    queues = dict.fromkeys(re.sub(r"@[^,]*", "", given.last("-q")).split(","))
    return Options(
        name=given.last("-N") or None,
        queue=",".join(queues) or None,
        account=given.last("-A") or None,
        cpus=slots if slots and slots > 1 else None,
        gpus=site.gpus(requests, 1),
        memory=site.memory_bytes(requests, slots or 1),
        time=values.seconds(requests.get("h_rt")),
        array=array if task_count(array) else None,
        array_limit=number(given.last("-tc")) or None,
    )


def stated(script: str) -> dict[str, str | None]:
    given = _given(script, ())
    requests = values.assignments(",".join(given.every("-l")))
    return {"time": requests.get("h_rt"), "array": given.last("-t")}


def submit_command(site: Site, user: str, submission: Submission, script_path: str) -> Command:
    script, options = submission.script.decode(errors="replace"), submission.options
    given = _given(script, submission.native)
    _refuse_unfollowable(given)
    _refuse_altered_variables(user, submission)
    arguments = spell(
        {
            "-N": _name(submission, given),
            "-q": options.queue,
            "-A": options.account,
            "-S": None if "-S" in given else _interpreter(script, submission),
            "-l": _requests(site, options, given),
            "-t": options.array and _one_range(options.array),
            "-tc": options.array_limit,
            "-hold_jid": _predecessors(submission, given),
            "-v": ",".join(submission.env),
        }
    )
    arguments += _parallel_environment(site, options, given)
    if submission.inherited is not None:
        arguments.append("-V")
    if submission.chdir or "-wd" not in given:
        arguments.append("-cwd")
    if "-b" not in given:
        # A site's default of `-b y` would run the staged file, which is not executable.
        arguments += ("-b", "n")
    return Command(("qsub", "-terse", *arguments, *submission.native, script_path))


def with_files(job: Job, submission: Submission) -> Job:
    given = _given(submission.script.decode(errors="replace"), submission.native)
    own_directory = "" if submission.chdir else given.last("-wd")
    # A path may follow a host's name and a colon, and be one of several.
    stdout, stderr = (given.last(flag).split(",")[0].rpartition(":")[2] for flag in ("-o", "-e"))
    return replace(
        job,
        workdir=posixpath.join(submission.directory, own_directory).rstrip("/") or "/",
        stdout=stdout or None,
        stderr=merged_pattern(stdout) if given.last("-j").startswith("y") else stderr or None,
    )


def _refuse_unfollowable(given: Flags) -> None:
    if given.last("-sync").startswith("y"):
        raise Invalid("qherd could not follow a job with qsub's -sync; use qherd's own --wait")
    if "-verify" in given or given.last("-w") in ("v", "p"):
        raise Invalid("qsub would only check this job, and not submit it; use --dry-run")


def _refuse_altered_variables(user: str, submission: Submission) -> None:
    if user == "root" and (name := next(filter(_WITHHELD_FROM_ROOT.fullmatch, submission.env), "")):
        raise Invalid(f"Grid Engine keeps {name} from root's jobs; set it in the script instead")
    if name := next(filter(_SET_BY_THE_SCHEDULER.fullmatch, submission.env), ""):
        raise Invalid(f"Grid Engine sets {name} itself; set it in the script instead")
    for name, value in ((submission.inherited or {}) | submission.env).items():
        line = f"{name}={value}".encode(errors="surrogateescape")
        if len(line) + line.count(b"\n") + line.count(b"\\") > _LONGEST_VARIABLE:
            raise Invalid(f"Grid Engine would cut {name} short, at about {_LONGEST_VARIABLE} bytes")


def _name(submission: Submission, given: Flags) -> str | None:
    asked = submission.options.name
    if not asked and "-N" in given:
        return None
    name = _NOT_IN_A_NAME.sub("_", asked or submission.script_name)[:_LONGEST_NAME]
    if name[:1].isdigit() or name.upper() in _RESERVED_NAMES:
        name = f"_{name}"
    if asked and name != asked:
        raise Invalid(
            f"Grid Engine cannot name a job {asked!r}: a name has up to {_LONGEST_NAME} ASCII "
            "characters, none of them a space or one of / : @ \\ * ?, does not start with a "
            f"digit, and is not NONE, ALL or TEMPLATE; try {name!r}"
        )
    return name


def _interpreter(script: str, submission: Submission) -> str | None:
    """By default a queue ignores `#!` and runs every script with its own shell, often csh.

    A shell named with `-S` is a login shell, which scripts rely on for `module`. But it can have no
    arguments, and its profile may reset what the job was given. In those cases the script is
    started by `env`, and so by its whole `#!` line.
    """
    if not script.startswith("#!"):
        return None
    words = script[2:].partition("\n")[0].split()
    at_risk = submission.inherited is not None or any(map(_SET_BY_PROFILES.match, submission.env))
    return words[0] if len(words) == 1 and not at_risk else "/usr/bin/env"


def _requests(site: Site, options: Options, given: Flags) -> str:
    """Most resources are asked for by the slot."""
    slots = options.cpus or number(given.last("-pe").partition(" ")[2]) or 1

    def shares(resource: str) -> int:
        return 1 if resource in site.per_job else slots

    requests = [f"h_rt={options.time}"] if options.time else []
    if options.memory:
        requests.append(f"{site.memory}={-(-options.memory // (shares(site.memory) << 20))}M")
    if options.gpus:
        if not site.gpu:
            raise Invalid(
                "this site has no consumable resource that qherd knows to mean GPUs; "
                "find its name with `qconf -sc` and ask for it with qsub's -l"
            )
        # Rounded down, so that the shares never add up to more than a host has.
        requests.append(f"{site.gpu}={options.gpus * 10**6 // shares(site.gpu) / 10**6:.10g}")
    return ",".join(requests)


def _parallel_environment(site: Site, options: Options, given: Flags) -> list[str]:
    cpus, nodes = options.cpus or 1, options.nodes or 1
    own = given.last("-pe").partition(" ")[0]
    if cpus * nodes == 1 and not (own and options.cpus):
        return []
    rule = "$pe_slots" if nodes == 1 else str(cpus)
    fitting = sorted(
        (name for name, its_rule in site.allocation_rules.items() if its_rule == rule),
        key=lambda name: name not in _USUAL_ONE_HOST_ENVIRONMENTS,
    )
    if not (own or fitting):
        raise Invalid(
            f"this site has no parallel environment that gives {cpus} slots on each of {nodes} "
            "hosts; choose one from `qconf -spl` and ask for it with qsub's -pe"
        )
    return ["-pe", own or fitting[0], str(cpus * nodes)]


def _one_range(array: str) -> str:
    first, *others = task_ranges(array)
    if others:
        tasks = sorted({task for part in (first, *others) for task in part})
        first = range(tasks[0], tasks[-1] + 1, tasks[1] - tasks[0] if tasks[1:] else 1)
        if list(first) != tasks:
            raise Invalid(f"Grid Engine takes one evenly spaced range of tasks, unlike {array}")
    if first[0] < 1:
        raise Invalid("Grid Engine numbers tasks from 1")
    return f"{first[0]}-{first[-1]}:{first.step}"


def _predecessors(submission: Submission, given: Flags) -> str | None:
    if submission.after:
        raise Invalid(
            "Grid Engine starts a job once those that it waits for have ended, even if they "
            "failed; use --after-any if that will do"
        )
    if not all(map(str.isdecimal, submission.after_any)):
        raise Invalid("Grid Engine can wait for a whole array, but not for some of its tasks")
    if not submission.after_any:
        return None
    return ",".join([*submission.after_any, *given.every("-hold_jid")])


def read_receipt(reply: Reply) -> Receipt:
    ids = {terse or worded for terse, worded in _SUBMITTED.findall(reply.text)}
    lines = f"{_SUBMITTED.sub('', reply.text)}\n{reply.complaint}".split("\n")
    words = "\n".join(line for line in lines if line and line != "Exiting.")
    if len(ids) == 1 and reply.status == 0:
        return Receipt(Verdict.ACCEPTED, ids.pop(), words)
    if ids or reply.status == 0 or reply.was_killed:
        return Receipt(Verdict.UNCLEAR, words=words)
    if _NO_MASTER.search(words):
        return Receipt(Verdict.NOT_SENT, words=words)
    if _UNCLEAR.search(words):
        return Receipt(Verdict.UNCLEAR, words=words)
    full = reply.status == _TRY_AGAIN or _FULL.search(words)
    return Receipt(Verdict.FULL if full else Verdict.REFUSED, words=words)
