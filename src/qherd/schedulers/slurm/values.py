"""Slurm's spellings of states, limits and resources."""

import re
import secrets
import string
from functools import lru_cache
from sys import intern

from qherd.model.job import JobState
from qherd.schedulers.parsing import PLAIN_ENVIRONMENT, number, task_count

QUERY_ENVIRONMENT = PLAIN_ENVIRONMENT | {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}

_WORDS = {
    JobState.PENDING: "PENDING REQUEUED REQUEUE_FED EXPEDITING",
    JobState.HELD: "REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT",
    JobState.RUNNING: "RUNNING CONFIGURING POWER_UP_NODE RESIZING SIGNALING UPDATE_DB",
    JobState.SUSPENDED: "SUSPENDED STOPPED",
    JobState.FINISHING: "COMPLETING STAGE_OUT",
    JobState.COMPLETED: "COMPLETED",
    JobState.FAILED: "FAILED OUT_OF_MEMORY NODE_FAIL BOOT_FAIL PREEMPTED LAUNCH_FAILED",
    JobState.CANCELLED: "CANCELLED",
    JobState.TIMEOUT: "TIMEOUT DEADLINE",
}
STATES = {word: state for state, words in _WORDS.items() for word in words.split()}
MAY_BE_REQUEUED = frozenset({"NODE_FAIL", "PREEMPTED"})

_ID = re.compile(r"(\d+)(?:_(\d+)|_\[([\d,:-]+)(?:%\d+)?\]|(\+\d+))?", re.ASCII)
_GPUS = re.compile(
    r"(?:^|,)(?:gres[:/])?gpu(?::(?!\d+(?:[,(]|$))[^:=,(]+)*(?:[:=](\d+))?(?=[,(]|$)"
)


def new_separator() -> str:
    """Slurm escapes nothing, so fields are parted by something that no user can foresee."""
    return "\x1f" + "".join(secrets.choice(string.ascii_letters) for _ in range(8))


def split_id(job_id: str) -> tuple[str | None, str | None, int] | None:
    """The parent, task numbers and task count in `7`, `7_3`, `7_[4-9%2]` or `7+1`."""
    if job_id.isdecimal():
        return None, None, 1
    if not (match := _ID.fullmatch(job_id)):
        return None
    tasks = match[2] or match[3]
    count = task_count(tasks) if tasks else 1
    return (intern(match[1]), tasks, count) if count else None


@lru_cache(maxsize=1024)
def limit_seconds(text: str | None) -> int | None:
    """Reads M, M:S, H:M:S, D-H, D-H:M and D-H:M:S; words such as UNLIMITED give null."""
    if not (match := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", text or "")):
        return None
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return int(match[1] or 0) * 86_400 + sum(
        n * unit for n, unit in zip(parts, units, strict=False)
    )


@lru_cache(maxsize=1024)
def memory_bytes(text: str | None) -> int | None:
    if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?)([KMGTP]?)B?", (text or "").upper())):
        return None
    return int(float(match[1]) * 1024 ** (1 + "KMGTP".index(match[2] or "M")))


def tres_values(text: str) -> dict[str, str]:
    return {name: value for name, _, value in (item.partition("=") for item in text.split(","))}


@lru_cache(maxsize=1024)
def gpu_count(gres: str) -> int:
    """Sums `gpu`, `gpu:2`, `gres:gpu:a100:2`, `gres/gpu=2` and `gpu:a100:4(S:0-1)`."""
    return sum(int(count[:9] or 1) for count in _GPUS.findall(gres))


def exit_status(text: str, state: JobState) -> tuple[int | None, int | None]:
    """The exit code and signal in `3:0`, or in a wait status, which older squeues print."""
    code_text, colon, signal_text = text.partition(":")
    code, signal = number(code_text), number(signal_text) if colon else 0
    if code is None or signal is None:
        return None, None
    if not colon:
        code, signal = divmod(code, 256)
    if code > 255 or signal & 127 > 64:
        return None, None
    # A zero means something only for a job that ran to its end.
    return code if code or state is JobState.COMPLETED else None, signal & 127 or None
