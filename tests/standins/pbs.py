"""OpenPBS's commands. Settings: `history` (on unless false) and `max_queued`."""

import getopt
import json
import re
import sys
import time
from pathlib import Path

from tests.standins import pbs_server as lab
from tests.standins.pbs_server import HOST, NODE, Refusal

VERSION = "23.06.06"
INDEX = "^array_index^"
COMMENTS = {
    "queue": "Not Running: Queue not started.",
    "size": "Can Never Run: Insufficient amount of resource: ncpus",
    "array": "Not Running: Number of concurrent running subjobs limit reached",
    "room": "Not Running: Not enough free nodes available",
}


def connect(server, program, status):
    if not server.state["up"]:
        complaint = f"{program}: cannot connect to server {HOST} (errno=15010)"
        if program == "qdel":
            complaint = f"Couldn't connect to cluster: {HOST}"
        raise Refusal(status, f"Connection refused\n{complaint}")


def has_history(server):
    return server.state.get("history", True)


def is_finished(server, job):
    return all(part["ended"] for part in server.siblings(job))


def print_json(**sections):
    heading = {"timestamp": int(time.time()), "pbs_version": VERSION, "pbs_server": HOST}
    print(json.dumps(heading | sections, indent="\t", separators=(",", ":\t")))


def qsub(server, arguments):
    request = lab.Request(arguments, "A:e:hj:J:k:l:m:M:N:o:P:q:r:S:v:VW:")
    connect(server, "qsub", 162)
    queue = lab.QUEUES.get(request.flags.get("-q", "batch"))
    array = re.fullmatch(r"(\d+)-(\d+)(?::(\d+))?(?:%(\d+))?", request.flags.get("-J", ""))
    if not re.fullmatch(r"[\w+.-]{1,236}", request.name, re.ASCII):
        raise Refusal(2, "qsub: illegal -N value\nusage: qsub [options] [script]")
    if "-J" in request.flags and not (array and int(array[1]) < int(array[2])):
        raise Refusal(2, "qsub: illegal -J value\nusage: qsub [options] [script]")
    if not queue or not queue[0]:
        raise Refusal(
            *((173, "qsub: Queue is not enabled") if queue else (170, "qsub: Unknown queue"))
        )
    if server.is_full():
        raise Refusal(38, "qsub: would exceed queue generic's per-user limit")
    variables, number = request.variables(sent_by_name), server.take_number()
    count, *parts = request.resources.get("select", "1").split(":")
    chunk = request.resources | dict(part.split("=") for part in parts)
    paths = request.streams(Path.cwd(), f"{number}.{INDEX}" if array else number)
    for task in range(int(array[1]), int(array[2]) + 1, int(array[3] or 1)) if array else [None]:
        server.add(
            request,
            number,
            task,
            cpus=int(count) * int(chunk.get("ncpus", 1)),
            gpus=int(count) * int(chunk.get("ngpus", 0)),
            memory=chunk.get("mem"),
            at_once=array and array[4] and int(array[4]),
            tasks=request.flags.get("-J", "").partition("%")[0],
            directory=None,
            variables=variables | ({"PBS_ARRAY_INDEX": str(task)} if array else {}),
            patterns=paths,
            **{name: path.replace(INDEX, str(task)) for name, path in paths.items()},
        )
    print(f"{number}{'[]' if array else ''}.{HOST}")


def sent_by_name(value):
    if value is None or re.search("['\"]", value):
        raise Refusal(1, "qsub: cannot send environment with the job")
    return value.replace("\\", "\\\\")


def job_attributes(server, job):
    holds = "u" * job["held"] + "s" * (server.prerequisites(job) is None)
    letter, substate = "H" if holds else "Q", 20 if holds else 10
    if job["ended"]:
        letter = "F" if is_finished(server, job) else "X"
        substate = 91 if job["cause"] == "deleted" else 93 if job["status"] else 92
    elif job["started"]:
        letter, substate = "R", 42
    variables = {k: v for k, v in job["variables"].items() if not k.startswith("PBS_JOB")}
    escaped = (re.sub(r"""[,'"\\]""", r"\\\g<0>", f"{k}={v}") for k, v in variables.items())
    return {
        "Job_Name": job["name"],
        "Job_Owner": f"{lab.user()}@{HOST}",
        "job_state": letter,
        "queue": job["queue"],
        "server": HOST,
        "Account_Name": job["account"],
        "ctime": time.ctime(job["created"]),
        "depend": job["depend"] and re.sub(r"(?<=:)[^:,]+", rf"\g<0>@{HOST}", job["depend"]),
        "Error_Path": f"{HOST}:{job['stderr']}",
        "exec_host": job["started"] and f"{NODE}/0*{job['cpus']}",
        "Hold_Types": holds or "n",
        "Join_Path": job["join"],
        "Keep_Files": "n",
        "mtime": time.ctime(job["ended"] or job["started"] or job["created"]),
        "Output_Path": f"{HOST}:{job['stdout']}",
        "Resource_List.mem": job["memory"],
        "Resource_List.ncpus": job["cpus"],
        "Resource_List.ngpus": job["gpus"] or None,
        "Resource_List.nodect": 1,
        "Resource_List.walltime": lab.clock(job["limit"]),
        "stime": job["started"] and time.ctime(job["started"]),
        "obittime": job["started"] and job["ended"] and time.ctime(job["ended"]),
        "jobdir": job["started"] and server.state["home"],
        "substate": substate,
        "Variable_List": ",".join(escaped),
        "comment": COMMENTS.get(server.obstacle(job)) if letter == "Q" else None,
        "run_count": job["started"] and 1,
        "Exit_status": -29 if job["cause"] == "walltime" else job["status"],
        "Submit_arguments": job["arguments"] if job["task"] is None else None,
        "array_index": job["task"],
    }


def array_attributes(server, tasks):
    waiting = [task for task in tasks if not (task["started"] or task["ended"])]
    running = sum(task in server.running() for task in tasks)
    began = min((task["started"] for task in tasks if task["started"]), default=None)
    first = (waiting or tasks)[0]
    whole = job_attributes(server, first | {"task": None, "started": None} | first["patterns"])
    if began and not is_finished(server, first):
        whole |= {"job_state": "B", "substate": 70}
    return whole | {
        "stime": began and time.ctime(began),
        "Exit_status": began and int(any(task["status"] for task in tasks)),
        "array": "True",
        "array_state_count": f"Queued:{len(waiting)} Running:{running} Exiting:0 Expired:0",
        "array_indices_submitted": first["tasks"],
        "array_indices_remaining": ",".join(str(task["task"]) for task in waiting) or "-",
    }


def records(server, jobs, flags):
    """A task with no run on record shows its array's attributes under its own state."""
    for job in jobs:
        own = job_attributes(server, job)
        if job["task"] is None:
            yield job["id"], own
            continue
        tasks = server.siblings(job)
        whole = array_attributes(server, tasks)
        if job is tasks[0] and not ("-t" in flags and "-u" in flags):
            yield f"{job['number']}[].{HOST}", whole
        if not job["started"] or (job["ended"] and not has_history(server)):
            state = {"job_state": own["job_state"].replace("H", "Q"), "substate": own["substate"]}
            own = {k: v for k, v in whole.items() if not k.startswith("array")} | state
        if "-t" in flags:
            yield job["id"], own


def print_table(rows):
    widths = (30, 15, 15, 15, 8, 4, 5, 6, 5, 1, 5)
    titles = "Job ID,Username,Queue,Jobname,SessID,NDS,TSK,Memory,Time,S,Time".split(",")
    lines = [titles, ["-" * width for width in widths]]
    for job_id, job in rows:
        size = ["--", "1", str(job["Resource_List.ncpus"]), job["Resource_List.mem"] or "--"]
        times = [job["Resource_List.walltime"][:5], job["job_state"], "--"]
        lines.append([job_id, lab.user(), job["queue"], job["Job_Name"], *size, *times])
    print(f"\n{HOST}: \n{' ' * 99}Req'd  Req'd   Elap")
    for line in lines:
        cells = zip(line, widths, strict=True)
        print(*(f"{cell[: w - 1]}*" if len(cell) > w else cell.ljust(w) for cell, w in cells))


def qstat(server, arguments):
    if arguments == ["--version"]:
        return print(f"pbs_version = {VERSION}")
    options, ids = getopt.getopt(arguments, "aBfF:Qtu:wx")
    flags, status = dict(options), 0
    if "-F" in flags and not server.state["up"]:
        print_json()
    connect(server, "qstat", 255)
    if "-B" in flags:
        print(f"Server: {HOST}\n    default_queue = batch\n    query_other_jobs = True")
        return print("    job_history_enable = True\n" * has_history(server))
    if "-Q" in flags:
        return print_json(
            Queue={
                name: {"queue_type": "Execution", "enabled": str(enabled), "started": str(started)}
                for name, (enabled, started) in lab.QUEUES.items()
            }
        )
    if "-x" in flags and not has_history(server):
        raise Refusal(0, f"qstat: PBS is not configured to maintain job history {' '.join(ids)}")
    jobs = [] if ids else server.jobs
    for job_id in ids:
        jobs += server.named(job_id)
        if not server.named(job_id):
            status = 153
            print(f"qstat: Unknown Job Id {job_id}", file=sys.stderr)
    shown = [job for job in jobs if "-x" in flags or not is_finished(server, job)]
    rows = list(records(server, shown if flags.get("-u", lab.user()) == lab.user() else [], flags))
    if "-a" in flags:
        return print_table(rows) if rows else None
    for job_id, attributes in rows:
        print(f"Job Id: {job_id}")
        for name, value in attributes.items():
            if value is not None:
                print(f"    {name} = {value}".replace("\n", "\\n"))
        print(f"    project = _pbs_project_default\n    Submit_Host = {HOST}\n")
    return status


def qselect(server, arguments):
    connect(server, "qselect", 162)
    for job_id, _ in records(server, [j for j in server.jobs if not is_finished(server, j)], {}):
        print(job_id)


def action(program):
    def refusal(server, job_id, jobs):
        if not jobs or (is_finished(server, jobs[0]) and not has_history(server)):
            return 153, f"Unknown Job Id {job_id}"
        if all(job["ended"] for job in jobs):
            return 35, f"Job has finished {job_id}" if program == "qdel" else "Job has finished"
        if program != "qdel" and re.search(r"\[\d", job_id):
            return 156, f"Invalid request {job_id}"
        return None

    def act(server, ids):
        connect(server, program, 162)
        status = 0
        for job_id in ids:
            jobs = server.named(job_id)
            if refused := refusal(server, job_id, jobs):
                status = refused[0]
                print(f"{program}: {refused[1]}", file=sys.stderr)
            for job in () if refused else jobs:
                if program != "qdel":
                    job["held"] = program == "qhold"
                elif not job["ended"]:
                    server.delete(job)
        return status

    return act


def node_attributes(server, name):
    flags = ["offline"] * (name in server.state["offline"])
    node = {"resources_available": {"host": name}, "resources_assigned": {}}
    if name != NODE:
        flags = ["state-unknown", "down", *flags]
    else:
        flags += ["job-busy"] * (server.in_use("cpus") == lab.CPUS)
        node["resources_available"] |= {"mem": lab.MEMORY, "ncpus": lab.CPUS, "ngpus": lab.GPUS}
        node["resources_assigned"] = {f"n{r}": server.in_use(r) for r in ("cpus", "gpus")}
    note = server.state["notes"].get(name)
    return {"state": ",".join(flags) or "free", **node} | ({"comment": note} if note else {})


def pbsnodes(server, arguments):
    options, names = getopt.getopt(arguments, "aC:F:orv")
    flags = dict(options)
    if not server.state["up"]:
        raise Refusal(
            1, f"Connection refused\npbsnodes: cannot connect to server {HOST}, error=15010"
        )
    if "-a" in flags:
        print_json(nodes={name: node_attributes(server, name) for name in (NODE, lab.DEAD_NODE)})
    for name in names:
        if not server.mark(name, offline="-o" in flags, note=flags.get("-C")):
            raise Refusal(1, f"Error marking node {name} - Unknown node ")


PROGRAMS = {
    **{program.__name__: program for program in (pbsnodes, qselect, qstat, qsub)},
    **{name: action(name) for name in ("qdel", "qhold", "qrls")},
}
