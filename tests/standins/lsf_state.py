"""What the stand-in LSF commands and their server share: one locked file in a directory."""

import contextlib
import fcntl
import json
import os

ENDED = ("DONE", "EXIT")
WAITING = ("PEND", "PSUSP")
HOSTS = {"host1": {"slots": 4, "gpus": 4}, "host2": {"slots": 4, "gpus": 0}}
QUEUES = {"normal": "Open:Active", "night": "Open:Inact", "retired": "Closed:Active"}


@contextlib.contextmanager
def opened(directory):
    descriptor = os.open(f"{directory}/state.json", os.O_RDWR | os.O_CREAT)
    with os.fdopen(descriptor, "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        before = file.read()
        state = json.loads(before) if before else {"jobs": [], "closed": [], "last_id": 100}
        yield state
        if (after := json.dumps(state)) != before:
            file.seek(0)
            file.truncate()
            file.write(after)


def label(job):
    return f"{job['id']}[{job['index']}]" if job["index"] else str(job["id"])


def indices(text):
    found = []
    for part in text.split(","):
        span, _, step = part.partition(":")
        first, _, last = span.partition("-")
        found += range(int(first), int(last or first) + 1, int(step or 1))
    return found


def named(state, reference):
    """The jobs or elements that `12` or `12[1-3]` stands for."""
    number, _, elements = reference.rstrip("]").partition("[")
    wanted = elements and indices(elements)
    jobs = (job for job in state["jobs"] if str(job["id"]) == number)
    return [job for job in jobs if not wanted or job["index"] in wanted]


def in_use(state, host, resource):
    active = (job for job in state["jobs"] if job["host"] == host and job["stat"] not in ENDED)
    return sum(job[resource] for job in active)
