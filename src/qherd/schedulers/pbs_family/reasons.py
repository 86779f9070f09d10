"""Why a job waits: a short reason for its record, and that reason in plain words."""

from functools import lru_cache

from qherd.model.job import Job

IDLE = "idle"
BLOCKED = "blocked"

_HOLDS = {
    "u": "user hold",
    "o": "operator hold",
    "p": "password hold",
    "s": "system hold",
    "a": "array limit",
    "l": "array limit",
}
_LETTERS = {"W": "start time", "T": "in transit"}
_OWN_REASONS = {
    "user hold": "It is on hold, and waits until you run `qherd release`.",
    "operator hold": "An operator put it on hold, and only one can release it.",
    "password hold": "It is on hold because your password or credential was refused.",
    "system hold": "The server or an administrator put it on hold, and only an administrator can "
    "release it.",
    "hold": "It is on hold, either until it is released or until the jobs that it depends on end.",
    "array limit": "Its array already runs as many tasks at once as it is allowed.",
    "dependency": "It waits for the jobs that it depends on: {dependency}.",
    "start time": "It may not start yet: it was given a later start time.",
    "in transit": "It is being moved to another queue or server.",
    IDLE: "It may run, and waits for its turn and for enough resources to come free.",
    f"{BLOCKED} (Deferred)": "It could not be started, and will be tried again later. `checkjob` "
    "says why.",
    f"{BLOCKED} (Idle)": "You or your group have reached a limit on running or waiting jobs; it "
    "is considered again as other jobs end.",
}
# The first phrase that the scheduler's comment holds decides.
_PHRASES = {
    "can never run": "It will never start as it is ({reason}). Cancel it, and ask for less.",
    "queue not started": "Its queue is stopped: it accepts jobs but starts none.",
    "queue is not started": "Its queue is stopped: it accepts jobs but starts none.",
    "not an execution queue": "It is in a routing queue, and no destination has taken it yet.",
    "insufficient amount of": "It waits for resources to come free ({reason}).",
    "not enough": "It waits for enough nodes to come free.",
    "no available resources": "It waits for enough nodes to come free.",
    "ineligible state": "Nodes that it needs are down, offline or busy.",
    "dedicated time": "It would run into a maintenance period. A shorter time limit may let it "
    "start before then.",
    "prime": "It may run only at certain hours, or would run beyond them.",
    "reservation": "Starting it now would delay a reservation or a job with a higher priority.",
    "top job": "Starting it now would delay a job with a higher priority.",
    "starving": "Jobs that have waited very long are ahead of it.",
    "strict": "Jobs with a higher priority are ahead of it in this queue.",
    "max_run_subjobs": "Its array already runs as many tasks at once as it is allowed.",
    "limit": "You or your group have reached a limit ({reason}); it starts as other jobs end.",
    BLOCKED: "Maui or Moab does not consider it for now: {reason}. `checkjob` says why.",
}


@lru_cache(maxsize=1024)
def of_waiting(
    letter: str, holds: str | None, dependency: str | None, comment: str | None
) -> str | None:
    """Both schedulers keep a job that has dependencies under a system hold."""
    for kind, reason in _HOLDS.items():
        if kind in (holds or ""):
            return "dependency" if kind == "s" and dependency else reason
    if letter == "H":
        return "hold"
    if comment and letter == "Q" and comment.startswith(("Not Running", "Can Never Run")):
        return comment.removeprefix("Not Running:").strip()
    return _LETTERS.get(letter)


def explain(job: Job) -> str | None:
    if job.reason is None:
        return "The scheduler has given no reason yet."
    if known := _OWN_REASONS.get(job.reason):
        return known.format(dependency=job.dependency)
    said = job.reason.lower()
    known = next((words for phrase, words in _PHRASES.items() if phrase in said), None)
    return known and known.format(reason=job.reason)
