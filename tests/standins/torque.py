"""Torque's commands, with `showq`.

Settings: `showq` (`maui` or `moab`), `keep_completed` in seconds, `max_queued`, `missing` (commands
that are not installed) and `forbid_full` (the site refuses `qstat -x`).
"""

import getopt
import re
import sys
import time
from pathlib import Path

from tests.standins import pbs_server as lab
from tests.standins.pbs_server import HOST, NODE, Refusal

TITLES = {
    "maui": ("ACTIVE JOBS", "IDLE JOBS", "BLOCKED JOBS", "JOBNAME"),
    "moab": ("active jobs", "eligible jobs", "blocked jobs", "JOBID"),
}


def connect(server, program):
    if not server.state["up"]:
        raise Refusal(
            111,
            f"Unable to communicate with {HOST}\n"
            f"Cannot connect to specified server host '{HOST}'.\n"
            f"{program}: cannot connect to server {HOST} (errno=111) Connection refused",
        )


def kept(server, jobs):
    oldest = time.time() - server.state.get("keep_completed", 300)
    return [job for job in jobs if not job["ended"] or job["ended"] > oldest]


def holds(server, job):
    beyond_limit = not job["started"] and server.obstacle(job) == "array"
    return "u" * job["held"] + "s" * (server.prerequisites(job) is None) + "a" * beyond_limit


def letter(server, job):
    return "C" if job["ended"] else "R" if job["started"] else "H" if holds(server, job) else "Q"


def exit_status(job):
    return -11 if job["cause"] == "walltime" else job["status"]


def element(name, value):
    """Only `<` is taken out of a value; the rest goes in as it is."""
    if isinstance(value, dict):
        inside = "".join(element(key, item) for key, item in value.items() if item is not None)
    else:
        inside = str(value).replace("<", "\x0e")
    return f"<{name}>{inside}</{name}>"


def qsub(server, arguments):
    request = lab.Request(arguments, "A:d:e:hj:k:l:m:M:N:o:q:r:S:t:v:VW:")
    connect(server, "qsub")
    queue = lab.QUEUES.get(request.flags.get("-q", "batch"))
    array = re.fullmatch(
        r"(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)(?:%(\d+))?", request.flags.get("-t", "")
    )
    if not re.fullmatch("[!-~]+", request.name):
        raise Refusal(2, "qsub: illegal -N value\nusage: qsub [options] [script]")
    faults = {
        "Bad Job Array Request": "-t" in request.flags and not array,
        "Unknown queue MSG=requested queue not found": not queue,
        "Queue is not enabled MSG=queue is disabled": queue and not queue[0],
        "Maximum number of jobs already in queue for user MSG=limit reached": server.is_full(),
        "Invalid Job Dependency": not all(
            kept(server, server.named(job_id)) and ("[]" in job_id) == kind.endswith("array")
            for condition in filter(None, request.attributes.get("depend", "").split(","))
            for kind, *ids in [condition.split(":")]
            for job_id in ids
        ),
    }
    if fault := next((words for words, present in faults.items() if present), None):
        raise Refusal(170, f"qsub: submit error ({fault})")
    spans = [list(map(int, span.split("-"))) for span in array[1].split(",")] if array else []
    nodes, number = request.resources.get("nodes", "1"), server.take_number()
    count, *parts = nodes.split(":")
    amounts = dict(part.split("=") for part in parts if "=" in part)
    variables = request.variables(lambda value: re.sub(r"\A +", "", value or ""))
    paths = request.streams(request.flags.get("-d", Path.cwd()), number)
    for task in [t for span in spans for t in range(span[0], span[-1] + 1)] or [None]:
        ending = f"-{task}" if array else ""
        server.add(
            request,
            number,
            task,
            name=request.name + ending,
            nodes=nodes,
            cpus=int(count) * int(amounts.get("ppn", 1)),
            gpus=int(count) * int(amounts.get("gpus", 0)),
            memory=request.resources.get("mem"),
            at_once=array and array[2] and int(array[2]),
            directory=request.flags.get("-d"),
            variables=variables | ({"PBS_ARRAYID": str(task)} if array else {}),
            **paths | {stream: paths[stream] + ending for stream in ("stdout", "stderr")},
        )
    print(f"{number}{'[]' if array else ''}.{HOST}")


def job_element(server, job):
    used = job["started"] and int((job["ended"] or time.time()) - job["started"])
    attributes = {
        "Job_Id": job["id"],
        "Job_Name": job["name"],
        "Job_Owner": f"{lab.user()}@{HOST}",
        "resources_used": job["started"] and {"mem": "812kb", "walltime": lab.clock(used)},
        "job_state": letter(server, job),
        "queue": job["queue"],
        "server": HOST,
        "Account_Name": job["account"],
        "ctime": job["created"],
        "depend": job["depend"],
        "Error_Path": f"{HOST}:{job['stderr']}",
        "exec_host": job["started"] and f"{NODE}/0-{job['cpus'] - 1}",
        "Hold_Types": holds(server, job) or "n",
        "Join_Path": job["join"],
        "Keep_Files": "n",
        "Output_Path": f"{HOST}:{job['stdout']}",
        "Resource_List": {
            "mem": job["memory"],
            "nodes": job["nodes"],
            "walltime": lab.clock(job["limit"]),
        },
        "Variable_List": ",".join(f"{name}={value}" for name, value in job["variables"].items()),
        "exit_status": exit_status(job),
        "submit_args": job["arguments"],
        "job_array_id": job["task"],
        "start_time": job["started"],
        "start_count": job["started"] and 1,
        "comp_time": job["ended"],
        "init_work_dir": job["directory"],
    }
    return element("Job", attributes)


def print_table(server, jobs):
    print(f"\n{HOST}: \n{' ' * 82}Req'd       Req'd       Elap")
    layout = (
        "{:23.23} {:11.11} {:8.8} {:16.16} {:>6.6} {:>5.5} {:>6.6} {:>9.9} {:>9.9} {:1.1} {:>9.9}"
    )
    print(
        layout.format("Job ID", *"Username Queue Jobname SessID NDS TSK Memory Time S Time".split())
    )
    print(layout.format(*["-" * 23] * 11))
    for job in jobs:
        size = ["--", "1", str(job["cpus"]), job["memory"] or "--", lab.clock(job["limit"])]
        names = [job["id"][:22], lab.user(), job["queue"], job["name"]]
        print(layout.format(*names, *size, letter(server, job), " -- "))


def qstat(server, arguments):
    if arguments == ["--version"]:
        raise Refusal(0, "Version: 6.1.3\nCommit: 0000000")
    options, ids = getopt.getopt(arguments, "aBfQtu:x")
    flags, status = dict(options), 0
    connect(server, "qstat")
    if "-B" in flags:
        return print(f"Server: {HOST}\n    default_queue = batch\n    query_other_jobs = True\n")
    if "-Q" in flags:
        counts = "Transit:0 Queued:0 Held:0 Waiting:0 Running:0 Exiting:0 Complete:0 "
        for name, (enabled, started) in lab.QUEUES.items():
            facts = {"queue_type": "Execution", "state_count": counts, "enabled": enabled}
            lines = [lab.wrapped(*fact) for fact in (facts | {"started": started}).items()]
            print(f"Queue: {name}\n{''.join(lines)}")
        return None
    if "-x" not in flags:
        jobs = kept(server, server.jobs) if flags.get("-u", lab.user()) == lab.user() else []
        return print_table(server, jobs) if jobs else None
    if server.state.get("forbid_full"):
        raise Refusal(1, "qstat: full listings are not allowed on this cluster")
    for job_id in ids or [None]:
        jobs = kept(server, server.named(job_id) if job_id else server.jobs)
        if job_id and not jobs:
            status = 153
            print(f"qstat: Unknown Job Id Error {job_id}", file=sys.stderr)
        else:
            elements = "".join(job_element(server, job) for job in jobs)
            print(f'<?xml version="1.0"?>\n<Data>{elements}</Data>')
    return status


def qselect(server, arguments):
    connect(server, "qselect")
    for job in kept(server, server.jobs):
        print(job["id"])


def action(program):
    def act(server, ids):
        connect(server, program)
        complaints = []
        for job_id in ids:
            jobs = kept(server, server.named(job_id))
            if not jobs:
                complaints.append(f"{program}: nonexistent job id: {job_id}")
            elif not (jobs := [job for job in jobs if not job["ended"]]):
                words = "Request invalid for state of job MSG=invalid state for job - COMPLETE"
                complaints.append(f"{program}: {words} {job_id}")
            for job in jobs:
                if program == "qdel":
                    server.delete(job)
                else:
                    job["held"] = program == "qhold"
        if complaints:
            raise Refusal(153, "\n".join(complaints))

    return act


def node_element(server, name):
    flags = ["down"] * (name != NODE) + ["offline"] * (name in server.state["offline"])
    node = {"np": lab.CPUS, "ntype": "cluster", "note": server.state["notes"].get(name) or None}
    if name == NODE:
        owners = [job["id"] for job in server.running() for _ in range(job["cpus"])]
        flags += ["job-exclusive"] * (len(owners) == lab.CPUS)
        uses = ["Shared" if i < server.in_use("gpus") else "Unallocated" for i in range(lab.GPUS)]
        node |= {
            "jobs": ",".join(f"{slot}/{owner}" for slot, owner in enumerate(owners)) or None,
            "status": f"opsys=linux,physmem={lab.MEMORY},ncpus={lab.CPUS},state=free",
            "gpus": lab.GPUS,
            "gpu_status": ",".join(f"gpu[{i}]=gpu_state={use}" for i, use in enumerate(uses)),
        }
    return element("Node", {"name": name, "state": ",".join(flags) or "free", **node})


def pbsnodes(server, arguments):
    options, names = getopt.getopt(arguments, "cN:ox")
    flags = dict(options)
    connect(server, "pbsnodes")
    if "-x" in flags:
        print(f"<Data>{node_element(server, NODE)}{node_element(server, lab.DEAD_NODE)}</Data>")
    for name in names:
        if not server.mark(name, offline="-o" in flags, note=flags.get("-N")):
            raise Refusal(188, f"Error marking node {name} - Unknown node ")


def showq(server, arguments):
    if not server.state["up"]:
        raise Refusal(1, "ERROR:    cannot send request to server (server may not be running)")
    *titles, id_title = TITLES[server.state.get("showq", "moab")]
    active = [job for job in server.jobs if not job["ended"]]
    for title, state in zip(titles, "RQH", strict=True):
        times = "REMAINING            STARTTIME" if state == "R" else "WCLIMIT            QUEUETIME"
        print(f"{title:-<35}\n{id_title:19}USERNAME      STATE PROCS   {times}\n")
        for job in (job for job in active if letter(server, job) == state):
            left = job["limit"] - (time.time() - job["started"] if job["started"] else 0)
            word = {"R": "Running", "Q": "Idle", "H": "Hold"}[state]
            print(
                f"{job['id'].partition('.')[0]:18} {lab.user():>8.8} {word:>10} {job['cpus']:5}"
                f" {'-' * (left < 0) + lab.clock(abs(left)):>11} ",
                time.ctime(job["started"] or job["created"])[:-5],
            )
        print()
    print(f"Total jobs:  {len(active)}\n")


def tracejob(server, arguments):
    """As for most users, the server's log is readable and the accounting is not."""
    _, [job_id] = getopt.getopt(arguments, "lmn:w:")
    print("/var/spool/torque/server_priv/accounting: Permission denied", file=sys.stderr)
    for job in (job for job in server.jobs if job["id"] == job_id):
        owner = f"{lab.user()}@{HOST}"
        entries = [
            (job["created"], f"Job Queued at request of {owner}, job name = {job['name']}"),
            (job["started"], f"Job Run at request of root@{HOST}"),
            (
                job["cause"] in ("deleted", "dependency") and job["ended"],
                f"Job deleted at request of {owner}",
            ),
            (
                job["started"] and job["ended"],
                f"Exit_status={exit_status(job)} resources_used.cput=0",
            ),
            (job["ended"], f"dequeuing from {job['queue']}, state COMPLETE"),
        ]
        print(f"\nJob: {job_id}\n")
        for moment, message in entries:
            if moment:
                print(
                    time.strftime("%m/%d/%Y %H:%M:%S", time.localtime(moment)), f" S    {message}"
                )


PROGRAMS = {
    **{p.__name__: p for p in (pbsnodes, qselect, qstat, qsub, showq, tracejob)},
    **{name: action(name) for name in ("qdel", "qhold", "qrls")},
}
