"""A busy cluster's jobs, and both sides of the comparison, for PBS and for Torque."""

import random
import time
from datetime import UTC, datetime
from typing import NamedTuple

from qherd.config import ClusterSettings
from qherd.model.command import Reply
from qherd.model.observation import Scope

SERVER = "head.cluster.example.org"
NOW = 1_790_000_000
TIMES = {"ctime", "mtime", "qtime", "etime", "stime", "start_time"}


class Listing(NamedTuple):
    ours: dict[str, bytes]
    """The listing of `jobs`, and the queues under `qstat`."""
    theirs: str
    """The same jobs as `qstat -f` prints them."""


def population(jobs, own_attributes):
    """A third run, and a tenth of all are tasks of arrays. Few jobs have the same times."""
    chance = random.Random(jobs)
    for index in range(jobs):
        user, name = f"user{chance.randrange(400)}", f"run_{chance.randrange(10**6)}"
        number, created = 1_000_000 + index, NOW - chance.randrange(500_000)
        job_id = f"{number - index % 10}[{index % 10}]" if index % 100 < 10 else str(number)
        state = chance.choice("RRRQQQQQH")
        started = NOW - chance.randrange(3000) if state == "R" else None
        nodes, cpus = chance.choice([1, 1, 1, 1, 2, 4]), chance.choice([1, 4, 8, 16, 32])
        hosts = [f"node{host:04}" for host in chance.sample(range(5000), nodes)]
        directory = f"/scratch/{user}/project{chance.randrange(20)}/{name}"
        variables = (
            f"PBS_O_HOME=/home/{user},PBS_O_LANG=en_US.UTF-8,PBS_O_LOGNAME={user},"
            f"PBS_O_PATH=/home/{user}/bin:/opt/pbs/bin:/usr/local/bin:/usr/bin:/bin,"
            f"PBS_O_SHELL=/bin/bash,PBS_O_WORKDIR={directory},PBS_O_QUEUE=batch,PBS_O_HOST=login1"
        )
        attributes = {
            "Job_Name": name,
            "Job_Owner": f"{user}@login1.cluster.example.org",
            "resources_used.cput": started and f"{chance.randrange(99):02}:10:00",
            "resources_used.mem": started and f"{chance.randrange(10**7)}kb",
            "resources_used.walltime": started and time.strftime("%T", time.gmtime(NOW - started)),
            "job_state": state,
            "queue": chance.choice(["batch", "long", "gpu"]),
            "server": SERVER,
            "Checkpoint": "u",
            "ctime": created,
            "Error_Path": f"login1:{directory}/{name}.e{number}",
            "exec_host": started and "+".join(f"{host}/0" for host in hosts),
            "Hold_Types": "u" if state == "H" else "n",
            "Join_Path": "n",
            "Keep_Files": "n",
            "Mail_Points": "a",
            "mtime": started or created,
            "Output_Path": f"login1:{directory}/{name}.o{number}",
            "Priority": "0",
            "qtime": created,
            "Rerunable": "True",
            "Resource_List.mem": f"{chance.choice([2, 4, 16, 64])}gb",
            "Resource_List.nodect": nodes,
            "Resource_List.walltime": f"{chance.choice([1, 4, 12, 24, 48, 96]):02}:00:00",
            **own_attributes(nodes, cpus, created, started, variables),
        }
        yield f"{job_id}.{SERVER}", {k: v for k, v in attributes.items() if v is not None}


def as_text(jobs, *, width):
    lines = []
    for job_id, attributes in jobs:
        lines.append(f"Job Id: {job_id}")
        for name, value in attributes.items():
            line = f"    {name} = {time.asctime(time.gmtime(value)) if name in TIMES else value}"
            lines.append("\n\t".join(line[i : i + width] for i in range(0, len(line), width)))
        lines.append("")
    return "\n".join(lines) + "\n"


def parse_with_qherd(kind, listing):
    scheduler = kind("bench", "user0", None, ClusterSettings())
    query = scheduler.observe(Scope.EVERYTHING, datetime.fromtimestamp(NOW, UTC))
    _, *others = query.commands
    replies = [Reply(0, listing.ours["jobs"])] + [
        Reply(0, listing.ours[name])
        if (name := command.argv[0]) in listing.ours
        else Reply(127, b"")
        for command in others
    ]
    return len(query.parse(replies).jobs)
