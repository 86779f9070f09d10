"""Jobs, from `qstat -x`."""

from collections.abc import Mapping
from functools import lru_cache

from msgspec.structs import replace

from qherd.model.job import Job, JobState
from qherd.schedulers.parsing import epoch, number, task_count
from qherd.schedulers.pbs_family import jobs, values
from qherd.schedulers.pbs_family.jobs import Array, Resources, Status
from qherd.schedulers.torque import markup, node_request

STATES = jobs.ACTIVE_STATES | {"C": JobState.GONE}
"""An ended job is `gone` until something shows how it ended."""

_OWN_NAMES = "Job_Id start_time comp_time start_count exit_status init_work_dir job_array_request"
_ATTRIBUTES = markup.leaves([*jobs.ATTRIBUTES, *_OWN_NAMES.split(), "exec_gpus"])
_RESOURCES = markup.leaves("nodes nodect procs ncpus gpus mem pmem walltime".split())
_ACTIVE = {letter: Status(state) for letter, state in jobs.ACTIVE_STATES.items()}
_FAULTS = {
    -10: Status(JobState.FAILED, reason="it exceeded its limit on memory"),
    -11: Status(JobState.TIMEOUT),
    -12: Status(JobState.TIMEOUT, reason="it exceeded its limit on CPU time"),
}
_SIGTERM = 15


def parse_row(cluster: str, row: bytes) -> Job | Array:
    text = row.decode(errors="replace")
    attributes = markup.read(_ATTRIBUTES, text)
    get = attributes.get
    resources = _resources(markup.inside(text, "Resource_List"))
    if not resources.gpus and (gpus := get("exec_gpus")):
        resources = resources._replace(gpus=gpus.count("+") + 1)
    job = jobs.build(
        cluster,
        get("Job_Id", ""),
        attributes,
        _ACTIVE.get(get("job_state", "")) or _outcome(attributes, text, resources.time_limit),
        resources,
        submitted_at=epoch(get("ctime")),
        started_at=epoch(get("start_time")),
        ended_at=epoch(get("comp_time")),
        starts=number(get("start_count")) or 0,
        workdir=get("init_work_dir"),
        task_mark="-",
    )
    if job.parent != job.id:
        return job
    # An array's own row is all there is until the server has made its tasks.
    tasks = get("job_array_request", "").partition("%")[0]
    if not (count := task_count(tasks)):
        return Array(job.id, (job,))
    part = replace(job, id=values.with_tasks(job.id, tasks), array_tasks=tasks, tasks=count)
    return Array(job.id, (part,))


def ending(code: int, used: int | None, limit: int | None) -> Status:
    """Both `qdel` and, in older releases, the time limit leave only a signal's status behind."""
    status = jobs.read_exit_status(code, _FAULTS)
    if status.signal and used and limit and used >= limit:
        return status._replace(state=JobState.TIMEOUT)
    return status._replace(state=JobState.CANCELLED) if status.signal == _SIGTERM else status


def _outcome(attributes: Mapping[str, str], text: str, limit: int | None) -> Status:
    if attributes.get("job_state") not in STATES:
        return Status(JobState.UNKNOWN)
    ran = "start_time" in attributes or "exec_host" in attributes
    if (code := jobs.signed(attributes.get("exit_status"))) is None:
        return Status(JobState.GONE if ran else JobState.CANCELLED)
    used = markup.inside(markup.inside(text, "resources_used"), "walltime")
    status = ending(code, values.seconds(used), limit)
    return status if ran else status._replace(signal=None)


@lru_cache(maxsize=4096)
def _resources(text: str) -> Resources:
    asked = markup.read(_RESOURCES, text)
    groups = node_request.parse(asked.get("nodes"))
    cpus = (
        sum(group.count * group.cpus for group in groups) + (number(asked.get("procs")) or 0)
    ) or number(asked.get("ncpus"))
    per_process = values.size_bytes(asked.get("pmem"))
    return Resources(
        cpus=cpus,
        gpus=sum(group.count * group.gpus for group in groups) or number(asked.get("gpus", "0")),
        memory=values.size_bytes(asked.get("mem")) or (per_process and per_process * (cpus or 1)),
        node_count=sum(group.count for group in groups) or number(asked.get("nodect")),
        time_limit=values.seconds(asked.get("walltime")),
    )
