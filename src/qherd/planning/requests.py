"""Checking a request, and settling which clusters it may go to."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import msgspec

from qherd.model.cluster import LOCAL
from qherd.model.errors import Invalid
from qherd.model.request import LARGEST_SCRIPT, Options, Request
from qherd.model.tasks import task_ranges, task_set

MOST_TASKS = 1_000_000
LONGEST_NAME = 200
# Linux takes no longer argument or variable.
LONGEST_VALUE = 128_000
_SHELL_OWNED = {"_", "PWD", "OLDPWD", "UID", "EUID", "PPID", "SHELLOPTS", "BASHOPTS", "IFS"}


def check(request: Request) -> None:
    sources = (request.command, request.script, request.script_base64, request.script_path)
    if sum(source is not None for source in sources) != 1:
        raise Invalid("give exactly one of a command, a script, or the path of one on the cluster")
    if request.command is not None and not (request.command and request.command[0]):
        raise Invalid("the command is empty")
    _check_texts(request)
    for what in ("name", "account", "queue", "key", "owner"):
        if (label := getattr(request, what)) is not None and not 0 < len(label) <= LONGEST_NAME:
            raise Invalid(f"the {what} must have 1 to {LONGEST_NAME} characters")
    for name in request.env:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name in _SHELL_OWNED:
            raise Invalid(f"a shell would not pass on a variable named {name!r}")
    if request.queue and request.queues:
        raise Invalid("give either queue or queues")
    if request.array is not None:
        ranges = task_ranges(request.array, MOST_TASKS)
        if len(ranges) > 1 and len(task_set(request.array)) < sum(map(len, ranges)):
            raise Invalid(f"the array {request.array[:80]!r} names a task twice")
    elif request.array_limit:
        raise Invalid("array_limit needs an array")
    for path in request.outputs:
        if posixpath.normpath(path).split("/")[0] in ("", "..", "."):
            raise Invalid(f"the output {path!r} must be a path inside the working directory")


def check_needs(needs: Options) -> None:
    """What a script's directives ask has the same bounds as what a request does."""
    try:
        msgspec.convert(msgspec.structs.asdict(needs), Options)
    except msgspec.ValidationError as error:
        raise Invalid(f"the script asks for too much: {error}".replace("`$.", "`")) from None
    if needs.array:
        task_ranges(needs.array, MOST_TASKS)


def _check_texts(request: Request) -> None:
    room = LARGEST_SCRIPT
    for what, text in _texts(request):
        if "\0" in text:
            raise Invalid(f"{what} cannot hold a NUL character")
        if (size := len(text.encode())) > LONGEST_VALUE:
            raise Invalid(f"{what} is longer than the limit of {LONGEST_VALUE:,} bytes")
        if (room := room - size) < 0:
            raise Invalid(
                "the request's arguments, variables and paths together pass the limit of "
                f"{LARGEST_SCRIPT >> 20} MB"
            )


def _texts(request: Request) -> Iterator[tuple[str, str]]:
    service, driver = request.service, request.driver
    groups: dict[str, Iterable[str | None]] = {
        "an argument": (*(request.command or ()), *request.native),
        "a health command": (service.health if service else None, driver.ready if driver else None),
        "the array": (request.array,),
        "a variable": chain(request.env, request.env.values()),
        "a path": (request.chdir, request.script_path, request.script_name, *request.outputs),
        "a name": (request.name, request.account, request.queue, request.key, *request.queues),
    }
    return ((what, text) for what, texts in groups.items() for text in texts if text)


def candidate_clusters(named: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    """`local` may be a login node, so it is chosen unasked only when there is nothing else."""
    others = [name for name in known if name != LOCAL] or [LOCAL]
    if not named and len(others) > 1:
        raise Invalid(f"which cluster? Give -c with one or more of {', '.join(others)}, or -c any")
    chosen = (name for word in named or ["any"] for name in (others if word == "any" else [word]))
    return tuple(dict.fromkeys(chosen))


def script_name(request: Request) -> str:
    """A file name that hides nothing in a staging directory, and passes for no option."""
    source = request.script_name or request.script_path or (request.command or [""])[0]
    name = re.sub(r"[\x00-\x1f]", "_", posixpath.basename(source)).lstrip(".-")
    return name[:60] or "job"
