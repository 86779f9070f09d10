"""Stand-ins for LSF 10.1's commands. They reject the options and fields that they do not know."""

import os
import pwd
import re
import shlex
import sys
import time
from pathlib import Path

import lsf_reports
from lsf_reports import Refusal, options
from lsf_state import ENDED, HOSTS, QUEUES, WAITING, indices, label, named, opened

VERSION = "IBM Spectrum LSF Standard 10.1.0.14, Apr 20 2023"
_BSUB_VALUES = "-J -Jd -q -P -n -M -R -gpu -W -o -oo -e -eo -cwd -w -env".split()
_BSUB_SWITCHES = ("-H", "-ti")
_NOT_SUBMITTED = "Job not submitted."


def _environment(listed):
    parts = [part.strip() for part in listed.split(",")]
    env = dict(os.environ) if "all" in parts else {}
    for part in parts:
        name, equals, value = part.partition("=")
        if name.startswith("~"):
            env.pop(name[1:], None)
        elif equals or name in os.environ:
            env[name] = value if equals else os.environ[name]
    return env


def bsub(directory, state, argv):
    script = sys.stdin.buffer.read()
    text = script.decode(errors="replace")
    lines = re.findall(r"(?m)^#BSUB (.*)", text)
    embedded = [word for line in lines for word in shlex.split(line, comments=True)]
    given, _ = options([*embedded, *argv], _BSUB_VALUES, _BSUB_SWITCHES)
    queue = given.get("-q", "normal").split()[0]
    if queue not in QUEUES:
        raise Refusal(f"{queue}: No such queue. {_NOT_SUBMITTED}")
    if QUEUES[queue].startswith("Closed"):
        raise Refusal(f"{queue}: Queue has been closed. {_NOT_SUBMITTED}")
    for reference in re.findall(r"\(([\d\[\]]+)\)", given.get("-w", "")):
        if not named(state, reference):
            raise Refusal(f"{reference}: No matching job found. {_NOT_SUBMITTED}")
    whole_name = given.get("-J", text.strip().replace("\n", ";"))
    array = re.fullmatch(r"(.*)\[(.*)\](?:%(\d+))?", whole_name) if "-J" in given else None
    if array and 0 in indices(array[2]):
        raise Refusal(f"Bad job name. {_NOT_SUBMITTED}")
    hours, _, minutes = given.get("-W", "0").rpartition(":")
    gpus = re.search(r"num=(\d+)", given.get("-gpu", ""))
    state["last_id"] += 1
    spooled = Path(directory, f"{state['last_id']}.shell")
    spooled.write_bytes(script)
    spooled.chmod(0o700)
    job = {
        "id": state["last_id"],
        "user": pwd.getpwuid(os.getuid()).pw_name,
        "stat": "PSUSP" if "-H" in given else "PEND",
        "queue": queue,
        "project": given.get("-P", "default"),
        "description": given.get("-Jd", ""),
        "slots": int(given.get("-n", 1)),
        "gpus": int(gpus[1]) if gpus else 0,
        "megabytes": int(given.get("-M", "0").removesuffix("MB")),
        "minutes": int(hours or 0) * 60 + int(minutes),
        "at_once": int(array[3] or 0) if array else 0,
        "dependency": given.get("-w", ""),
        "orphan_ends": "-ti" in given,
        "submit_cwd": str(Path.cwd()),
        "cwd": str(Path.cwd() / given.get("-cwd", "")),
        "stdout": given.get("-oo", given.get("-o", "")),
        "stderr": given.get("-eo", given.get("-e", "")),
        "env": _environment(given.get("-env", "all")),
        "submit": time.time(),
        "pending": "New job is waiting for scheduling;",
        **dict.fromkeys(("host", "start", "end", "exit_code", "reason")),
    }
    for index in indices(array[2]) if array else [0]:
        name = f"{array[1]}[{index}]" if array else whole_name
        state["jobs"].append({**job, "index": index, "name": name})
    if "BSUB_QUIET" not in os.environ:
        which = "queue" if "-q" in given else "default queue"
        print(f"Job <{job['id']}> is submitted to {which} <{queue}>.")


def _kill(job):
    job["reason"] = "TERM_OWNER: job killed by owner"
    if job["stat"] in WAITING:
        job.update(stat="EXIT", end=time.time(), pending=None)
    return "terminated"


def _stop(job):
    if job["stat"] in WAITING:
        job.update(stat="PSUSP", pending="The job was suspended by the user while pending;")
    else:
        job.update(stat="USUSP", signal="SIGSTOP")
    return "stopped"


def _resume(job):
    if job["stat"] == "PSUSP":
        job.update(stat="PEND", pending=None)
    elif job["stat"] == "USUSP":
        job.update(stat="RUN", signal="SIGCONT")
    return "resumed"


def signal_jobs(change, state, argv):
    complaints = []
    for reference in argv:
        jobs = named(state, reference)
        if unfinished := [job for job in jobs if job["stat"] not in ENDED]:
            for job in unfinished:
                print(f"Job <{label(job)}> is being {change(job)}")
        else:
            why = "Job has already finished" if jobs else "No matching job found"
            complaints.append(f"Job <{reference}>: {why}")
    if complaints:
        raise Refusal("\n".join(complaints))


def badmin(state, argv):
    _, hosts = options(argv[1:], ["-C"])
    verb = {"hclose": "Close", "hopen": "Open"}[argv[0]]
    for host in hosts:
        if host not in HOSTS:
            raise Refusal(f"{host}: Bad host name, host group name or cluster name")
        state["closed"] = [other for other in state["closed"] if other != host]
        state["closed"] += [host] if verb == "Close" else []
        print(f"{verb} <{host}> ...... done")


def _dispatch(directory, state, name, argv):
    changes = {"bkill": _kill, "bstop": _stop, "bresume": _resume}
    if name in changes:
        signal_jobs(changes[name], state, argv)
    elif name == "bsub":
        bsub(directory, state, argv)
    elif name == "badmin":
        badmin(state, argv)
    elif name == "lsid":
        print(f"{VERSION}\n\nMy cluster name is standin\nMy master name is host1")
    elif name == "bjobs" and Path(directory, "cleaned").exists():
        lsf_reports.bjobs({"jobs": [j for j in state["jobs"] if j["stat"] not in ENDED]}, argv)
    else:
        getattr(lsf_reports, name)(state, argv)


def main(directory, name):
    """A file named `down` fails every command; one named `cleaned` hides ended jobs from bjobs."""
    refusal = None
    if sys.argv[1:] == ["-V"]:
        print(VERSION, file=sys.stderr)
    elif Path(directory, "down").exists():
        ending = f". {_NOT_SUBMITTED}" if name == "bsub" else ""
        refusal = f"LSF is down. Please wait ...\nLSF is down{ending}"
    else:
        with opened(directory) as state:
            try:
                _dispatch(directory, state, name, sys.argv[1:])
            except Refusal as error:
                refusal = error
    if refusal:
        print(refusal, file=sys.stderr)
        sys.exit(255)
