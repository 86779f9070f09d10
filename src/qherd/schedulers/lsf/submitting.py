"""`bsub`: its options, on the command line and in scripts, and its answers."""

import re
from collections.abc import Sequence

from qherd.model.command import Command, Reply
from qherd.model.errors import Invalid
from qherd.model.request import Options, Receipt, Submission, Verdict
from qherd.model.tasks import task_ranges
from qherd.schedulers.flags import Flags, spell
from qherd.schedulers.lsf import values
from qherd.schedulers.parsing import megabytes, number, task_count

_JOB_NAME = re.compile(r"(.*?)(?:\[([^\]]*)\](?:%(\d+))?)?", re.DOTALL)
_NOT_IN_A_NAME = re.compile(r"[\[\]\x00-\x1f\x7f]")
_LONGEST_NAME = 4000
_SET_BY_THE_SCHEDULER = re.compile("HOME|USER|LS_(JOBPID|SUBCWD)|LSB_(JOB(ID|INDEX|NAME)|QUEUE)")
_INTERACTIVE = "-I -Ip -Is -IS -ISp -ISs -IX".split()
_UNFOLLOWABLE = {
    **dict.fromkeys(_INTERACTIVE, "run interactive jobs on the cluster itself"),
    "-K": "use qherd's own --wait",
    "-pack": "submit the jobs one by one, or as an array",
}
_SUBMITTED = re.compile(r"(?m)^Job <(\d+)> is submitted to .*$")
_UNCLEAR = re.compile(
    r"time ?out|timed out|sending/receiving|End of file|XDR|Connection reset", re.IGNORECASE
)
_NO_SERVER = re.compile("LSF is down|Cannot connect to LSF|LIM is down|not responding")
_FULL = re.compile("pending (job|slot)s? threshold|too many pending", re.IGNORECASE)


def _lines(script: str) -> list[str]:
    return re.findall(r"(?m)^#[ \t]*BSUB[ \t](.*)", script)


def _name_parts(given: Flags) -> tuple[str, ...]:
    """The name, the tasks and the most at once, which `-J` holds as `name[1-9]%2`."""
    found = _JOB_NAME.fullmatch(given.last("-J"))
    assert found
    return found.groups("")


def directives(script: str, native: Sequence[str]) -> Options:
    given = Flags(_lines(script), native)
    name, array, limit = _name_parts(given)
    wants = _assignments(" ".join(given.every("-R")))
    tasks = number(given.last("-n").partition(",")[0])
    per_host = number(wants.get("ptile")) or (tasks if wants.get("hosts") == "1" else None)
    gpus = _assignments(given.last("-gpu")).get("num", "1") if "-gpu" in given else None
    return Options(
        name=name or None,
        queue=",".join(given.last("-q").split()) or None,
        account=given.last("-P") or None,
        cpus=per_host if per_host and per_host > 1 else None,
        gpus=number(gpus or wants.get("ngpus_physical")) or None,
        memory=values.size_bytes(wants.get("mem") or given.last("-M")) or None,
        nodes=-(-tasks // per_host) if tasks and per_host else None,
        time=values.limit_seconds(given.last("-W")),
        array=array if task_count(array) else None,
        array_limit=number(limit) or None,
    )


def _assignments(requirement: str) -> dict[str, str]:
    return dict(re.findall(r"\b(\w+) ?= ?([\w.]+)", requirement))


def stated(script: str) -> dict[str, str | None]:
    given = Flags(_lines(script))
    return {"time": given.last("-W"), "array": _name_parts(given)[1]}


def submit_command(submission: Submission, script_path: str) -> Command:
    """`bsub` heeds directives only on its standard input, and then never learns the script's path.

    So the token is added to the job's description, after whatever the script puts there.
    """
    lines, options = _lines(submission.script.decode(errors="replace")), submission.options
    given = Flags(lines, submission.native)
    for flag, instead in _UNFOLLOWABLE.items():
        if flag in given:
            raise Invalid(f"qherd could not follow a job with bsub's {flag}; {instead}")
    name = _name(submission, given)
    # With no output file, LSF mails the output instead.
    output = "lsf-%J_%I.out" if "[" in (name or given.last("-J")) else "lsf-%J.out"
    asked = {
        "-J": name,
        "-q": options.queue and options.queue.replace(",", " "),
        "-P": options.account,
        "-n": (options.cpus or options.nodes) and (options.cpus or 1) * (options.nodes or 1),
        "-M": options.memory and f"{megabytes(options.memory)}MB",
        "-gpu": options.gpus and _gpus(options.gpus, given),
        "-W": options.time and -(-options.time // 60),
        "-o": not given.every("-o", "-oo") and output,
        "-cwd": _directory(submission, given),
    }
    conditions = _conditions(submission, given)
    merged = {
        "-w": conditions,
        "-env": _propagation(submission, given),
        "-Jd": f"{given.last('-Jd')} qherd:{submission.token}".lstrip(),
    }
    argv = (
        *spell(asked),
        *_requirements(options, Flags(lines)),
        *submission.native,
        *spell(merged),
        # Ends the job, rather than leave it waiting for ever, if its condition cannot be met.
        *(["-ti"] if conditions else []),
    )
    return Command(("bsub", *argv), stdin_path=script_path)


def _name(submission: Submission, given: Flags) -> str | None:
    """A job with no name would be called by the whole text of its script."""
    options = submission.options
    own_name, own_array, own_limit = _name_parts(given)
    if own_name and not (options.name or options.array or options.array_limit):
        return None
    if options.name and (_NOT_IN_A_NAME.search(options.name) or len(options.name) > _LONGEST_NAME):
        raise Invalid(
            f"LSF cannot name a job {options.name[:80]!r}: a name has up to {_LONGEST_NAME} "
            "characters, with no control characters, and square brackets would make it an array"
        )
    name = options.name or own_name or _NOT_IN_A_NAME.sub("_", submission.script_name)
    if options.array and any(0 in tasks for tasks in task_ranges(options.array)):
        raise Invalid("LSF numbers tasks from 1")
    if not (array := options.array or own_array):
        return name
    limit = options.array_limit or own_limit
    return f"{name}[{array}]%{limit}" if limit else f"{name}[{array}]"


def _gpus(count: int, given: Flags) -> str:
    own = [part for part in given.last("-gpu").split(":") if part and not part.startswith("num=")]
    return ":".join([f"num={count}", *own])


def _requirements(options: Options, scripted: Flags) -> list[str]:
    """Any `-R` on the command line displaces the script's own, so those are repeated."""
    own, added = scripted.every("-R"), []
    if options.cpus or options.nodes:
        own = [re.sub(r"span\[[^\]]*\]", "", text) for text in own]
        several = (options.nodes or 1) > 1
        added.append(f"span[ptile={options.cpus or 1}]" if several else "span[hosts=1]")
    if options.memory:
        own = [re.sub(r"(?<=\[)mem=[^\]:,]*[:,]?|[:,] ?mem=[^\]:,]*", "", text) for text in own]
        added.append(f"rusage[mem={megabytes(options.memory)}MB/host]")
    texts = [text.replace("rusage[]", "").strip() for text in own + added] if added else []
    return [word for text in texts if text for word in ("-R", text)]


def _directory(submission: Submission, given: Flags) -> str | None:
    """`-cwd` expands `%J` and the like. Without it, a job starts where it was submitted."""
    if "-cwd" in given and not submission.chdir:
        return None
    if "%" not in submission.directory:
        return submission.directory
    if "-cwd" in given:
        raise Invalid("LSF cannot be told a working directory with a % in its name")
    return None


def _conditions(submission: Submission, given: Flags) -> str:
    conditions = [f"done({job})" for job in submission.after]
    conditions += [f"ended({job})" for job in submission.after_any]
    if conditions and "-w" in given:
        conditions.append(f"({given.last('-w')})")
    return " && ".join(conditions)


def _propagation(submission: Submission, given: Flags) -> str | None:
    """A job gets all of `bsub`'s variables, unless the script lists some."""
    for name in filter(_SET_BY_THE_SCHEDULER.fullmatch, submission.env):
        raise Invalid(f"LSF sets {name} itself; set it in the script instead")
    if "-env" not in given or not (submission.env or submission.inherited is not None):
        return None
    own = [part.strip() for part in given.last("-env").split(",")]
    kept = [
        part
        for part in own
        if part not in ("all", "none") and part.lstrip("~").partition("=")[0] not in submission.env
    ]
    everything = "all" in own or submission.inherited is not None
    return ",".join(["all", *kept] if everything else [*kept, *submission.env])


def read_receipt(reply: Reply) -> Receipt:
    said = f"{reply.text}\n{reply.complaint}"
    ids = set(_SUBMITTED.findall(said))
    words = "\n".join(filter(None, _SUBMITTED.sub("", said).split("\n")))
    if len(ids) == 1:
        verdict = Verdict.ACCEPTED
    elif ids or reply.status == 0 or reply.was_killed or _UNCLEAR.search(said):
        verdict = Verdict.UNCLEAR
    elif _NO_SERVER.search(said):
        verdict = Verdict.NOT_SENT if "not submitted" in said else Verdict.UNCLEAR
    else:
        verdict = Verdict.FULL if _FULL.search(said) else Verdict.REFUSED
    return Receipt(verdict, ids.pop() if len(ids) == 1 else None, words)
