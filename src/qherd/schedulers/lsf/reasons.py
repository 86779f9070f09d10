"""LSF's reasons for waiting, in plain words."""

from qherd.model.job import Job

_EXPLANATIONS = {
    "invalid or never satisfied": "It will never start, because a job that it depends on did "
    "not end as required: {dependency}. Cancel it.",
    "dependency condition": "It waits for the jobs that it depends on: {dependency}.",
    "suspended by the user": "It is on hold, and waits until you run `qherd release`.",
    "suspended by lsf admin": "An administrator put it on hold, and only one can release it.",
    "new job is waiting": "It has just arrived, and the scheduler has not looked at it yet.",
    "specified start time": "It may not start yet: it was given a later start time.",
    "job array has reached": "Its array already runs as many tasks at once as it is allowed.",
    "queue is inactivated": "Its queue is inactive and starts no jobs.",
    "user has reached": "You already use as many slots as the site allows you.",
    "job slot limit": "The slots that it could use are all taken.",
    "not enough": "It waits for enough resources to come free.",
    "requirements for reserving resource": "It waits for enough resources to come free.",
    "closed by lsf admin": "Hosts that it needs are closed.",
}


def explain(job: Job) -> str | None:
    reason = (job.reason or "").lower()
    if not reason and job.native_state == "PSUSP":
        reason = "suspended by the user"
    known = (text for words, text in _EXPLANATIONS.items() if words in reason)
    text = next(known, None)
    return text and text.format(dependency=job.dependency or "unknown")
