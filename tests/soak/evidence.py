"""What a soak leaves to be judged."""

import contextlib
import re
import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import psutil

_COMPLETION = re.compile(
    r"JobId=(?P<id>\d+) .*? Name=(?P<name>.*) JobState=(?P<state>\w+) Partition=(?P<queue>\S+) "
    r".* EndTime=(?P<end>\S+) NodeList=(?P<node>\S*) .* SubmitTime=(?P<submit>\S+) "
    r".*?(?:ArrayJobId=(?P<parent>\d+) ArrayTaskId=(?P<task>\d+) .*?)?\bExitCode=(?P<code>\d+):"
)


class Completion(NamedTuple):
    """A line of Slurm's job completion log."""

    id: str
    name: str
    state: str
    exit_code: int
    ended_at: float
    submitted: str


class Call(NamedTuple):
    at: float
    verb: str
    words: str


class Level(NamedTuple):
    at: float
    pid: int
    memory: int
    descriptors: int
    children: int
    database: int
    connections: int
    nodes: int


@dataclass
class Evidence:
    seconds: float = 0
    orders: list = field(default_factory=list)
    streams: list = field(default_factory=list)
    """For each subscriber: when it received what, and whether the log had been pruned past it."""
    last_seq: int = 0
    abandoned: list = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)
    crashes: list = field(default_factory=list)
    """When slurmctld was killed."""
    unauthenticated: Counter = field(default_factory=Counter)
    completions: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    power: list = field(default_factory=list)
    runs: Counter = field(default_factory=Counter)
    levels: list = field(default_factory=list)
    calm: tuple = (0, 0, 0)
    """The start and end of a spell in which people only looked, and how many times they did."""
    logins: int = 0
    logins_at_impostor: int = 0
    bystanders: dict = field(default_factory=dict)
    """For each thing that is not qherd's, Slurm's word for it before and after."""
    leaks: list = field(default_factory=list)
    troubles: list = field(default_factory=list)
    log: str = ""


def completions(text):
    found = []
    for row in map(_COMPLETION.match, text.splitlines()):
        job_id = f"{row['parent']}_{row['task']}" if row["parent"] else row["id"]
        end = datetime.fromisoformat(row["end"]).timestamp()
        found.append(
            Completion(job_id, row["name"], row["state"], int(row["code"]), end, row["submit"])
        )
    return found


def calls(text, separator):
    rows = (line.split(separator, 2) for line in text.splitlines())
    return [Call(float(at), verb, words) for at, verb, words in rows]


def level(rig):
    """Null while there is no server."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(rig.server.server.pid)
        if memory := process.memory_info().rss:
            return Level(
                at=time.time(),
                pid=process.pid,
                memory=memory,
                descriptors=process.num_fds(),
                children=len(process.children()),
                database=rig.server.home.database.stat().st_size,
                connections=len(rig.server.masters()),
                nodes=len(rig.node_daemons()),
            )
    return None
