"""The queue, from `qstat -r -xml`."""

import re
from datetime import timedelta
from functools import lru_cache
from sys import intern

from qherd.model.command import Command
from qherd.model.job import QUEUED, Job, JobState
from qherd.schedulers.gridengine import values
from qherd.schedulers.gridengine.site import Site
from qherd.schedulers.parsing import PLAIN_ENVIRONMENT, number, task_count, unexpected

IN_ERROR = "error state"
DEPENDENCY = "dependency"
ON_HOLD = "hold"

_PRIORITY = re.compile(rb"<JAT_prio>[^<]*</JAT_prio>")
_FIELD = re.compile(r"<(\w+)>([^<]*)</")
_REQUEST = re.compile(r'<hard_request name="([^"]*)"[^>]*>([^<]*)<')
_WANTED_QUEUE = re.compile(r"<hard_req_queue>([^<@]*)")
_PREDECESSOR = re.compile(r"<(?:ad_)?predecessor_jobs>(\d+)<")
_STATE_BY_FIRST_MATCH = (
    ("d", JobState.FINISHING),
    ("sST", JobState.SUSPENDED),
    ("rt", JobState.RUNNING),
    ("Eh", JobState.HELD),
    ("qw", JobState.PENDING),
)


def list_command(user: str | None) -> Command:
    argv = ("qstat", "-u", user or "*", "-r", "-xml")
    return Command(argv, PLAIN_ENVIRONMENT, required=True)


def split_rows(stdout: bytes) -> list[bytes]:
    """Without the priority, which drifts from poll to poll."""
    body = values.document("qstat", stdout, b"job_info")
    heading, *pieces = _PRIORITY.sub(b"", body).split(b"<job_list")
    rows = [piece.rpartition(b"</job_list>")[0] for piece in pieces]
    if b"<queue_info" not in heading or body.count(b"<JB_job_number>") != len(rows):
        raise unexpected("qstat", body)
    return rows


def job_number(job: Job) -> str:
    return job.parent or job.id


def parse_row(cluster: str, site: Site, row: bytes) -> Job:
    text = row.decode(errors="replace")
    fields = dict(_FIELD.findall(text))
    job_id, owner, letters = map(fields.get, ("JB_job_number", "JB_owner", "state"))
    if not (job_id and number(job_id) is not None and owner and letters):
        raise unexpected("qstat", text)
    tasks = fields.get("tasks") or None
    if not (count := task_count(tasks) if tasks else 1):
        raise unexpected("qstat", tasks or "")
    state = _state(letters)
    queue, _, host = fields.get("queue_name", "").partition("@")
    slots = number(fields.get("slots"))
    requests = dict(_REQUEST.findall(text))
    limit = values.seconds(requests.get("h_rt")) or site.time_limits.get(queue)
    started = None if state in QUEUED else values.moment(fields.get("JAT_start_time"))
    running = started if state is JobState.RUNNING else None
    dependency = ",".join(_PREDECESSOR.findall(text)) or None
    restarted = "R" in letters
    return Job(
        cluster=cluster,
        id=f"{job_id}.{tasks}" if tasks else job_id,
        name=values.unescape(fields.get("full_job_name") or fields.get("JB_name", "")),
        user=intern(owner),
        queue=intern(queue) or _wanted_queues(text),
        state=state,
        native_state=intern(letters),
        reason=_reason(letters, state, dependency),
        # Rescheduling a job resets this time, which would make it look like another job.
        submitted_at=None if restarted else values.moment(fields.get("JB_submission_time")),
        started_at=started,
        deadline_at=running + timedelta(seconds=limit) if running and limit else None,
        time_limit=limit,
        account=fields.get("JB_project") or None,
        cpus=slots,
        gpus=site.gpus(requests, slots or 1) or (0 if "full_job_name" in fields else None),
        memory=site.memory_bytes(requests, slots or 1),
        node_count=1 if slots == 1 else None,
        nodes=host or None,
        parent=job_id if tasks else None,
        array_tasks=tasks,
        tasks=count,
        restarts=int(restarted),
        dependency=dependency,
    )


@lru_cache(maxsize=256)
def _state(letters: str) -> JobState:
    if set(letters) <= set("dsSTrtEhqwR"):
        for any_of, state in _STATE_BY_FIRST_MATCH:
            if set(any_of) & set(letters):
                return state
    return JobState.UNKNOWN


def _reason(letters: str, state: JobState, dependency: str | None) -> str | None:
    if "E" in letters:
        return IN_ERROR
    if state is JobState.HELD:
        return DEPENDENCY if dependency else ON_HOLD
    return None


def _wanted_queues(text: str) -> str | None:
    """Null if a pattern is among them, which may stand for any queue."""
    names = ",".join(dict.fromkeys(_WANTED_QUEUE.findall(text)))
    return intern(names) if re.fullmatch(r"[\w.,+-]+", names) else None
