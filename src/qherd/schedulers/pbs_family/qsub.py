"""`qsub`: the options that both schedulers share, in scripts and arguments, and its answers."""

import getopt
import re
from collections.abc import Collection, Sequence

from qherd.model.command import Reply
from qherd.model.errors import Invalid
from qherd.model.request import Options, Receipt, Submission, Verdict
from qherd.schedulers.parsing import number, option_words, script_directives, task_count
from qherd.schedulers.pbs_family import values

SET_FOR_EVERY_JOB = frozenset({"HOME", "LOGNAME", "SHELL", "USER"})

_SUBMITTED = re.compile(r"(?:\x1b\[[\d;]*m)*(\d+(?:\[\])?\.(?=[\w.-]*[A-Za-z])[\w.:-]+)\s*")
_NO_SERVER = re.compile("cannot connect to (default )?server", re.IGNORECASE)
_UNCLEAR = re.compile(
    "time(d )?out|End of File|Premature end|Protocol|Connection reset|Broken pipe|Communication",
    re.IGNORECASE,
)
_FULL = re.compile(r"would exceed .*limit|Maximum number of jobs", re.IGNORECASE)
_CONTINUED = re.compile(r"(?m)^[ \t]*#PBS(?:.*\\\n)+")


class Given:
    """What a script's directives, then the native arguments, ask of `qsub`."""

    def __init__(self, script: str, native: Sequence[str], letters: str) -> None:
        self.flags: dict[str, str] = {}
        self.resources: dict[str, str] = {}
        """From `-l`, as `attributes` are from `-W`."""
        self.attributes: dict[str, str] = {}
        self.has_unknown_option = False
        lines = script_directives(_CONTINUED.sub(_joined, script), r"[ \t]*#PBS")
        for words in option_words(lines, native):
            self._read(words, letters)

    def _read(self, words: list[str], letters: str) -> None:
        try:
            options = getopt.gnu_getopt(words, letters)[0]
        except getopt.GetoptError:
            self.has_unknown_option = True
            return
        for flag, value in options:
            self.flags[flag] = value
            if flag in ("-l", "-W"):
                pairs = (pair.partition("=") for pair in re.split(r",(?=[\w.-]+=)", value))
                table = self.resources if flag == "-l" else self.attributes
                table.update((name.strip(), setting) for name, _, setting in pairs)

    def stated(self, array_flag: str) -> dict[str, str | None]:
        return {"time": self.resources.get("walltime"), "array": self.flags.get(array_flag)}

    def options(
        self,
        array_flag: str,
        *,
        nodes: int | None,
        cpus: int | None,
        gpus: int | None,
        memory: int | None,
    ) -> Options:
        array, _, limit = self.flags.get(array_flag, "").partition("%")
        return Options(
            name=self.flags.get("-N"),
            queue=self.flags.get("-q", "").partition("@")[0] or None,
            account=self.flags.get("-A"),
            cpus=cpus or None,
            gpus=gpus or None,
            memory=memory or None,
            nodes=nodes or None,
            time=values.seconds(self.resources.get("walltime")) or None,
            array=array if task_count(array) else None,
            array_limit=number(limit or self.attributes.get("max_run_subjobs")) or None,
        )


def _joined(lines: re.Match[str]) -> str:
    return lines[0].replace("\\\n", "")


def common_arguments(
    submission: Submission, given: Given, *, name_characters: str, longest_name: int
) -> list[str]:
    """`name_characters` is the inside of a regular expression's character class."""
    _refuse_unfollowable(submission, given)
    options, illegal = submission.options, re.compile(f"[^{name_characters}]")
    name = options.name
    if name and (found := illegal.search(name)):
        raise Invalid(f"qsub takes no {found[0]!r} in a job's name, as in {name[:80]!r}")
    if name and len(name) > longest_name:
        raise Invalid(f"qsub takes no job name of more than {longest_name} characters")
    if not name and "-N" not in given.flags:
        mapped = illegal.sub("_", submission.script_name)[:longest_name]
        name = None if mapped == submission.script_name else mapped
    for kind, value in (("queue", options.queue), ("account", options.account)):
        if value and not value.isprintable():
            raise Invalid(f"qsub takes no control characters in the {kind} {value[:80]!r}")
    flags = {
        "-N": name,
        "-q": options.queue,
        "-A": options.account,
        "-l": options.time and f"walltime={values.clock(options.time)}",
    }
    return [word for flag, value in flags.items() if value for word in (flag, value)]


def _refuse_unfollowable(submission: Submission, given: Given) -> None:
    faults = {
        "-I; submit it as a batch job": "-I" in given.flags,
        "-z, which hides its id": "-z" in given.flags,
        "-W block; use qherd's own --wait": values.is_true(given.attributes.get("block")),
        "--; give the command to qherd itself": "--" in submission.native,
    }
    for fault, present in faults.items():
        if present:
            raise Invalid(f"qherd could not follow a job with qsub's {fault}")


def dependency(given: Given, conditions: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
    """Keeps the script's own conditions, which a second `depend` would replace."""
    asked = [":".join((kind, *ids)) for kind, ids in conditions if ids]
    own = given.attributes.get("depend")
    return ["-W", f"depend={','.join([*asked, own] if own else asked)}"] if asked else []


def environment(
    submission: Submission, given: Given, overwritten: Collection[str], *, by_name: bool = True
) -> list[str]:
    """Values come from qsub's own environment. A second `-v` would replace the script's."""
    for name in submission.env:
        if name in overwritten or name.startswith("PBS_O_"):
            raise Invalid(f"the scheduler sets {name} itself in every job; set it in the script")
    if submission.inherited is not None or (
        submission.env and ("-v" in given.flags or not by_name)
    ):
        return ["-V"]
    return ["-v", ",".join(submission.env)] if submission.env else []


def read_receipt(reply: Reply) -> Receipt:
    lines = reply.text.strip().split("\n")
    ids = {found[1] for line in lines if (found := _SUBMITTED.fullmatch(line))}
    # A server may be set to leave its name out of ids.
    if reply.status == 0 and len(lines) == 1 and re.fullmatch(r"[0-9]+(\[\])?", lines[0]):
        ids, lines = {lines[0]}, []
    complaint = reply.complaint.partition("\nusage:")[0]
    chatter = [line for line in lines if line and not _SUBMITTED.fullmatch(line)]
    words = "\n".join([*chatter, complaint]).strip()
    if len(ids) == 1 and reply.status == 0:
        return Receipt(Verdict.ACCEPTED, ids.pop(), words)
    if not ids and reply.status and _NO_SERVER.search(words):
        return Receipt(Verdict.NOT_SENT, words=words)
    # Error numbers overlap the statuses of a killed command, so only qsub's words tell them apart.
    killed = 128 < reply.status < 160 and "qsub:" not in words
    if ids or reply.status == 0 or killed or not words or _UNCLEAR.search(words):
        return Receipt(Verdict.UNCLEAR, words=words)
    return Receipt(Verdict.FULL if _FULL.search(words) else Verdict.REFUSED, words=words)
