"""The stand-in LSF commands that only report."""

import json
import os
import time

from lsf_state import ENDED, HOSTS, QUEUES, in_use, label, named


class Refusal(Exception):
    pass


def options(argv, with_values, switches=()):
    given, operands, words = {}, [], iter(argv)
    for word in words:
        if word in with_values or word in switches:
            given[word] = next(words) if word in with_values else ""
        elif word.startswith("-"):
            raise Refusal(f"{word}: Illegal option")
        else:
            operands.append(word)
    return given, operands


def _date(seconds, layout="%b %e %H:%M"):
    if os.environ.get("LSB_DISPLAY_YEAR") == "Y":
        layout = layout.removesuffix(":%S") + ":%S %Y"
    return time.strftime(layout, time.localtime(seconds)) if seconds else ""


def _print_json(command, counted, fields, known, rows):
    for field in fields:
        if field not in known:
            raise Refusal(f"<{field}> in the format string is not a valid field name.")
    records = [
        row if "ERROR" in row else {field.upper(): str(row[field] or "") for field in fields}
        for row in rows
    ]
    answer = {"COMMAND": command, counted: len(records), "RECORDS": records}
    text = json.dumps(answer, indent=2, separators=(",", ":"), ensure_ascii=False)
    print(text.replace("/", "\\/"))


def _finish_time(job):
    if job["start"] and job["minutes"] and not job["end"]:
        return _date(job["start"] + job["minutes"] * 60) + " L"
    return _date(job["end"])


def _hosts(job):
    if os.environ.get("LSB_SHORT_HOSTLIST") == "1" and job["slots"] > 1:
        return f"{job['slots']}*{job['host']}"
    return ":".join([job["host"]] * job["slots"])


_JOB_FIELDS = {
    "jobid": lambda job: job["id"],
    "jobindex": lambda job: str(job["index"]),
    "stat": lambda job: job["stat"],
    "user": lambda job: job["user"],
    "queue": lambda job: job["queue"],
    "job_name": lambda job: job["name"],
    "job_description": lambda job: job["description"],
    "proj_name": lambda job: job["project"],
    "exec_host": lambda job: job["host"] and _hosts(job),
    "submit_time": lambda job: _date(job["submit"]),
    "start_time": lambda job: _date(job["start"]),
    "finish_time": _finish_time,
    "runtimelimit": lambda job: job["minutes"] and f"{job['minutes']:.1f}",
    "exit_code": lambda job: job["exit_code"],
    "exit_reason": lambda job: job["end"] and job["reason"],
    "pend_reason": lambda job: job["pending"],
    "slots": lambda job: job["host"] and job["slots"],
    "min_req_proc": lambda job: job["slots"],
    "memlimit": lambda job: job["megabytes"] and f"{job['megabytes']} M",
    "gpu_num": lambda job: job["gpus"],
    "dependency": lambda job: job["dependency"],
    "sub_cwd": lambda job: job["submit_cwd"].replace(job["env"].get("HOME", "\0"), "$HOME", 1),
    "exec_cwd": lambda job: job["host"] and job["cwd"],
    "output_file": lambda job: job["stdout"],
    "error_file": lambda job: job["stderr"],
}


def bjobs(state, argv):
    given, references = options(argv, ("-u", "-o"), ("-a", "-json"))
    jobs = [
        job
        for job in state["jobs"]
        if given.get("-u", "all") in ("all", job["user"])
        and ("-a" in given or job["stat"] not in ENDED)
    ]
    missing = [reference for reference in references if not named(state, reference)]
    if references:
        jobs = [job for reference in references for job in named({"jobs": jobs}, reference)]
    rows = [{field: value(job) for field, value in _JOB_FIELDS.items()} for job in jobs]
    rows += [{"JOBID": job, "ERROR": f"Job <{job}> is not found"} for job in missing]
    _print_json("bjobs", "JOBS", given["-o"].split(), _JOB_FIELDS, rows)
    if not rows:
        raise Refusal("No job found" if "-a" in given else "No unfinished job found")


def _print_wrapped(line):
    print(line[:79])
    for start in range(79, len(line), 58):
        print(" " * 21 + line[start : start + 58])


def _events(job):
    files = "".join(
        f", {kind} File <{job[key]}>"
        for kind, key in (("Output", "stdout"), ("Error", "stderr"))
        if job[key]
    )
    yield job["submit"], f"Submitted from host <host1>, to Queue <{job['queue']}>{files};"
    if job["start"]:
        yield job["start"], f"Dispatched {job['slots']} Task(s) on Host(s) <{job['host']}>;"
        yield job["start"], f"Running with execution home </>, Execution CWD <{job['cwd']}>;"
    if job["stat"] == "DONE":
        yield job["end"], "Done successfully. The CPU time used is 0.1 seconds;"
    if job["stat"] == "EXIT":
        yield (
            job["end"],
            f"Exited with exit code {job['exit_code']};" if job["start"] else "Exited;",
        )
        yield job["end"], "Completed <exit>" + (f"; {job['reason']};" if job["reason"] else ";")


def bhist(state, argv):
    _, references = options(argv, ("-n", "-u", "-S"), ("-l", "-a"))
    jobs = [job for ref in references for job in named(state, ref)] if references else state["jobs"]
    if not jobs:
        raise Refusal("No matching job found")
    for position, job in enumerate(jobs):
        print("-" * 78 + "\n" if position else "")
        _print_wrapped(
            f"Job <{label(job)}>, Job Name <{job['name']}>, User <{job['user']}>, "
            f"Project <{job['project']}>, Command <script>, Job Description <{job['description']}>"
        )
        for seconds, event in _events(job):
            _print_wrapped(f"{_date(seconds, '%a %b %e %H:%M:%S')}: {event}")
        print(f"\nSummary of time in seconds spent in various states by  {time.ctime()[:19]}")
        print("  PEND     PSUSP    RUN      USUSP    SSUSP    UNKWN    TOTAL")
        print("  1        0        1        0        0        0        2")


def bqueues(state, argv):
    given, _ = options(argv, (), ("-w", "-l"))
    if "-l" in given:
        for name in QUEUES:
            default = "  This is the default queue." if name == "normal" else ""
            print(f"\nQUEUE: {name}\n  -- A queue.{default}\n")
            print("DEFAULT LIMITS:\n RUNLIMIT\n 60.0 min\n")
            print("MAXIMUM LIMITS:\n CPULIMIT       RUNLIMIT\n 9.0 min        2880.0 min\n")
            print(f"USERS: all\nHOSTS:  {'all' if default else 'plain/'}")
        return
    print("QUEUE_NAME      PRIO STATUS          MAX JL/U JL/P JL/H NJOBS  PEND   RUN  SUSP  RSV")
    for name, status in QUEUES.items():
        jobs = [job for job in state["jobs"] if job["queue"] == name]
        tasks = [
            sum(job["slots"] for job in jobs if job["stat"] in words)
            for words in (["PEND"], ["RUN"], ["PSUSP", "USUSP"])
        ]
        counts = "".join(f"{count:6}" for count in (sum(tasks), *tasks, 0))
        print(f"{name:16} 30  {status:15}   -    -    -    -{counts}")


def bhosts(state, argv):
    given, _ = options(argv, ("-o",), ("-w", "-json"))
    if "-o" in given:
        rows = [
            {
                "host_name": host,
                "ngpus": size["gpus"],
                "ngpus_alloc": str(in_use(state, host, "gpus")),
            }
            for host, size in HOSTS.items()
        ]
        _print_json("bhosts", "HOSTS", given["-o"].split(), rows[0], rows)
        return
    print("HOST_NAME          STATUS          JL/U    MAX  NJOBS    RUN  SSUSP  USUSP    RSV ")
    for host, size in HOSTS.items():
        used = in_use(state, host, "slots")
        status = "closed_Full" if used == size["slots"] else "ok"
        counts = "".join(f"{count:7}" for count in (size["slots"], used, used, 0, 0, 0))
        print(f"{host:18} {'closed_Adm' if host in state['closed'] else status:15}    -{counts}")


def bmgroup(state, argv):
    print("GROUP_NAME    HOSTS")
    print("plain        ", *(host for host, size in HOSTS.items() if not size["gpus"]))


def lshosts(state, argv):
    print("HOST_NAME      type    model  cpuf ncpus maxmem maxswp server RESOURCES")
    for host, size in HOSTS.items():
        print(f"{host:12} X86_64 Intel_E5  12.5 {size['slots']:5}  15.5G   3.9G    Yes (mg)")
