"""How PBS and Torque spell ids, sizes, durations and hosts."""

import re
from functools import lru_cache

from qherd.model.command import Command, Reply
from qherd.model.errors import SchedulerError
from qherd.schedulers.parsing import PLAIN_ENVIRONMENT, unexpected

JOB_ID = re.compile(r"(\d+)(?:\[([\d,:-]*)\])?((?:\.[\w.@:-]*)?)", re.ASCII)
"""The sequence number, the tasks (empty for a whole array) and the server's suffix."""

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,9})?)([kmgtp]?)([bw]?)", re.ASCII)
_DURATION = re.compile(r"(\d{1,12}(?::\d{1,12}){0,3})(?:\.\d+)?", re.ASCII)
_WORD = 8


def query(*argv: str, required: bool = False) -> Command:
    return Command(argv, PLAIN_ENVIRONMENT, required=required)


def listing(reply: Reply) -> bytes:
    """An empty queue gives no output at all, so a complaint is all that can cast doubt on it."""
    if not reply.stdout.strip() and re.search("(?mi)^qstat:|cannot connect", reply.complaint):
        raise reply.failure("qstat")
    return reply.stdout


def not_a_listing(program: str, stdout: bytes) -> SchedulerError:
    """Quotes only the very start, since jobs' environments come further on."""
    return unexpected(program, stdout.lstrip()[:60].partition(b"\n")[0])


def sequence(job_id: str) -> str:
    """`12[3]` of `12[3].server`: the part that every command spells alike."""
    return job_id.partition(".")[0]


def with_tasks(job_id: str, tasks: str) -> str:
    return re.sub(r"\[.*?\]", f"[{tasks}]", job_id, count=1)


@lru_cache(maxsize=1024)
def size_bytes(text: str | None) -> int | None:
    if not (size := _SIZE.fullmatch((text or "").lower())):
        return None
    count = float(size[1]) if "." in size[1] else int(size[1])
    unit = 1 << 10 * " kmgtp".index(size[2] or " ")
    return int(count * unit) * (_WORD if size[3] == "w" else 1)


@lru_cache(maxsize=1024)
def seconds(text: str | None) -> int | None:
    """Reads `[[[D:]H:]M:]S`, where any part may exceed its usual range."""
    if not (duration := _DURATION.fullmatch(text or "")):
        return None
    parts = reversed(duration[1].split(":"))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86_400), strict=False))


def clock(duration: int) -> str:
    return f"{duration // 3600:02}:{duration // 60 % 60:02}:{duration % 60:02}"


def is_true(text: str | None) -> bool:
    return (text or "").lower() in ("true", "t", "y", "1")


def hosts(exec_host: str) -> list[str]:
    """Each host of `n1/0*2+n1/1+n2/0-3,7`, once."""
    return list({part.partition("/")[0]: None for part in exec_host.strip().split("+")})
