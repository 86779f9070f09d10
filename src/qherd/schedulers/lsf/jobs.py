"""Jobs in the queue, and those that ended within the last hour or so, from `bjobs`."""

import re
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from functools import lru_cache
from sys import intern

import msgspec
from msgspec import Struct

from qherd.model.command import Command
from qherd.model.job import ENDED, QUEUED, Job, JobState
from qherd.schedulers.lsf import values
from qherd.schedulers.parsing import number, task_count, unexpected

TOKEN = re.compile(r" ?\bqherd:([0-9a-f]+)$")

_STATES = {
    "PEND": JobState.PENDING,
    "PROV": JobState.PENDING,
    "WAIT": JobState.PENDING,
    "PSUSP": JobState.HELD,
    "RUN": JobState.RUNNING,
    "USUSP": JobState.SUSPENDED,
    "SSUSP": JobState.SUSPENDED,
    "DONE": JobState.COMPLETED,
    "EXIT": JobState.FAILED,
}
# Releases differ in whether they give the keyword, its description or both.
_ENDS = (
    (re.compile("TERM_REQUEUE|and requeued"), JobState.PENDING),
    (re.compile("TERM_RUNLIMIT|TERM_DEADLINE|run time limit|deadline"), JobState.TIMEOUT),
    (
        re.compile(
            "TERM_(FORCE_)?(OWNER|ADMIN)|TERM_BUCKET_KILL|TERM_ORPHAN"
            "|killed by (owner|root)|bkill -b|orphan"
        ),
        JobState.CANCELLED,
    ),
)
_INDEX = re.compile(r"\[(\d+)\]$")


class Row(Struct, rename="upper", gc=False):
    """Each field is asked for by its name. All are text, and empty where there is nothing."""

    jobid: str = ""
    jobindex: str | None = None
    stat: str = ""
    user: str = ""
    queue: str = ""
    exec_host: str = ""
    submit_time: str = ""
    start_time: str = ""
    finish_time: str = ""
    runtimelimit: str = ""
    exit_code: str = ""
    exit_reason: str = ""
    pend_reason: str = ""
    proj_name: str = ""
    slots: str = ""
    min_req_proc: str = ""
    memlimit: str = ""
    dependency: str = ""
    sub_cwd: str = ""
    exec_cwd: str = ""
    output_file: str = ""
    error_file: str = ""
    job_description: str = ""
    job_name: str = ""
    gpu_num: str | None = None
    """Older fix packs reject this field."""
    error: str = ""
    """Not a field to ask for: it takes the others' place for a job that is not found."""


_FIELDS = [name for name in Row.__struct_fields__ if name not in ("gpu_num", "error")]
_decode = msgspec.json.Decoder(Row).decode


def bjobs(with_gpus: bool, options: Sequence[str], ids: Sequence[str] = ()) -> Command:
    fields = " ".join(_FIELDS + ["gpu_num"] * with_gpus)
    return values.query("bjobs", *options, "-o", fields, "-json", *ids)


def decode_row(record: bytes) -> Row:
    try:
        return _decode(record.decode(errors="replace"))
    except msgspec.DecodeError:
        raise unexpected("bjobs", record) from None


def ended_state(reason: str) -> JobState:
    """Of a job that LSF calls EXIT."""
    return next((state for words, state in _ENDS if words.search(reason)), JobState.FAILED)


def row_parser(cluster: str, owner: str, today: date) -> Callable[[bytes], Job]:
    """`owner` is the user of a row that names none."""
    tomorrow, half_a_year_on = today + timedelta(days=1), today + timedelta(days=183)
    moment = values.moment

    def parse(record: bytes) -> Job:
        row = decode_row(record)
        job_id, word, name, index = row.jobid, row.stat, row.job_name, row.jobindex
        if not (word and job_id.isdecimal()):
            raise unexpected("bjobs", record)
        if index is None and (suffix := _INDEX.search(name)):
            index = suffix[1]
        task = index if index and index.isdecimal() and index != "0" and task_count(index) else None
        state = ended_state(row.exit_reason) if word == "EXIT" else _STATES.get(word)
        queued, ended = state in QUEUED, state in ENDED
        started = None if queued else moment(row.start_time, tomorrow)
        limit = values.limit_seconds(row.runtimelimit)
        nodes, node_count = (None, None) if queued else _hosts(row.exec_host)
        return Job(
            cluster=cluster,
            id=f"{job_id}[{task}]" if task else job_id,
            name=name.removesuffix(f"[{task}]") if task else name,
            user=intern(row.user or owner),
            queue=intern(row.queue) or None,
            state=state or JobState.UNKNOWN,
            native_state=intern(word),
            reason=_reason(row.exit_reason if ended else row.pend_reason),
            exit_code=(0 if word == "DONE" else number(row.exit_code)) if ended else None,
            submitted_at=moment(row.submit_time, tomorrow),
            started_at=started,
            ended_at=moment(row.finish_time, tomorrow) if ended else None,
            expected_start_at=moment(row.start_time, half_a_year_on) if queued else None,
            deadline_at=started + _span(limit) if started and limit and word == "RUN" else None,
            time_limit=limit,
            account=intern(row.proj_name) or None,
            cpus=_count(row.slots) or _count(row.min_req_proc),
            gpus=None if row.gpu_num is None else _count(row.gpu_num) or 0,
            memory=values.size_bytes(row.memlimit),
            node_count=node_count,
            nodes=nodes,
            parent=job_id if task else None,
            array_tasks=task,
            dependency=row.dependency or None,
            comment=TOKEN.sub("", row.job_description) or None if row.job_description else None,
            workdir=_directory(row.exec_cwd or row.sub_cwd),
            stdout=row.output_file or None,
            stderr=row.error_file or None,
        )

    return parse


_count = lru_cache(maxsize=1024)(number)


@lru_cache(maxsize=1024)
def _span(seconds: int) -> timedelta:
    return timedelta(seconds=seconds)


@lru_cache(maxsize=1024)
def _reason(text: str) -> str | None:
    return text.strip(" ;\n-") or None


@lru_cache(maxsize=4096)
def _directory(text: str) -> str | None:
    return values.from_home(text) or None


@lru_cache(maxsize=1 << 14)
def _hosts(text: str) -> tuple[str | None, int | None]:
    """Written `16*n1:16*n2`, or with a host once for each slot."""
    hosts = dict.fromkeys([part.rpartition("*")[2] for part in text.split(":")])
    return (None, None) if text in ("", "-") else (",".join(hosts), len(hosts))
