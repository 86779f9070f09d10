"""Runs the jobs that the stand-in `bsub` takes: `lsf_server.py STATE_DIRECTORY MINUTE`."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from lsf_state import ENDED, HOSTS, QUEUES, in_use, label, named, opened

NEVER = "Dependency condition invalid or never satisfied;"
RUN_LIMIT = "TERM_RUNLIMIT: job killed after reaching LSF run time limit"
ORPHAN = "TERM_ORPHAN_SYSTEM: orphaned job terminated automatically by LSF"


def obstacle(state, job):
    for kind, reference in re.findall(r"(done|ended)\(([^)]+)\)", job["dependency"]):
        words = {other["stat"] for other in named(state, reference)}
        if kind == "done" and "EXIT" in words:
            return NEVER
        if not words <= set(ENDED):
            return "Job dependency condition not satisfied;"
    if QUEUES[job["queue"]].endswith("Inact"):
        return "The queue is inactivated by the administrator;"
    running = [other for other in named(state, str(job["id"])) if other["stat"] == "RUN"]
    if job["at_once"] and len(running) >= job["at_once"]:
        return "The job array has reached its running element limit;"
    return None


def host_with_room(state, job):
    for host, size in HOSTS.items():
        fits = all(in_use(state, host, kind) + job[kind] <= size[kind] for kind in size)
        if fits and host not in state["closed"]:
            return host
    return None


def launch(directory, job):
    def output(pattern):
        name = pattern.replace("%J", str(job["id"])).replace("%I", str(job["index"]))
        return files.enter_context(Path(job["cwd"], name).open("ab"))

    script = Path(directory, f"{job['id']}.shell")
    shell = [] if script.read_bytes().startswith(b"#!") else ["/bin/sh"]
    own = {
        "LSB_JOBID": str(job["id"]),
        "LSB_JOBINDEX": str(job["index"]),
        "LSB_JOBNAME": job["name"],
        "LSB_QUEUE": job["queue"],
        "LSB_DJOB_NUMPROC": str(job["slots"]),
        "PWD": job["cwd"],
    }
    with contextlib.ExitStack() as files:
        stdout = output(job["stdout"] or os.devnull)
        return subprocess.Popen(
            [*shell, script],
            cwd=job["cwd"],
            env=job["env"] | own,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=output(job["stderr"]) if job["stderr"] else stdout,
            start_new_session=True,
        )


def consider(directory, state, job, processes):
    job["pending"] = obstacle(state, job)
    if job["pending"] == NEVER and job["orphan_ends"]:
        job.update(stat="EXIT", end=time.time(), reason=ORPHAN, pending=None)
    elif not job["pending"] and (host := host_with_room(state, job)):
        job.update(stat="RUN", host=host, start=time.time())
        try:
            processes[label(job)] = launch(directory, job)
        except OSError:
            job.update(stat="EXIT", end=time.time(), exit_code=127)
    elif not job["pending"]:
        job["pending"] = "Not enough job slot(s): 2 hosts;"


def supervise(job, process, minute):
    if job["minutes"] and time.time() > job["start"] + job["minutes"] * minute:
        job["reason"] = RUN_LIMIT
    if (status := process.poll()) is not None:
        code = 128 - status if status < 0 else status
        job.update(stat="EXIT" if code else "DONE", exit_code=code, end=time.time())
    elif job["reason"]:
        os.killpg(process.pid, signal.SIGKILL)
    elif name := job.pop("signal", None):
        os.killpg(process.pid, signal.Signals[name])


def serve(directory, minute):
    processes = {}
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        while True:
            with opened(directory) as state:
                for job in state["jobs"]:
                    if job["stat"] == "PEND":
                        consider(directory, state, job, processes)
                    elif job["host"] and job["stat"] not in ENDED:
                        supervise(job, processes[label(job)], minute)
            time.sleep(0.1)
    finally:
        for process in processes.values():
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    serve(sys.argv[1], float(sys.argv[2]))
