"""The same jobs as `squeue` gives them to each parser: 27 fields for qherd, 14 for aiida-core."""

import functools
import random
import time
from datetime import UTC, datetime
from typing import NamedTuple
from unittest import mock

from qherd.config import ClusterSettings
from qherd.model.command import Reply
from qherd.model.observation import Scope
from qherd.schedulers.slurm import Slurm, values

_NOW = 1_790_000_000
_LIMIT = 172_800
SEPARATOR = values.new_separator()
HEADER = {"JobArrayID": "JOBID"}
_PARTITIONS = Reply(0, b"PartitionName=q0 State=UP TotalCPUs=64\n")
_NODES = Reply(0, b"NodeName=node0000 CPUTot=64 State=IDLE\n")


class Listing(NamedTuple):
    ours: bytes
    theirs: bytes


def _query():
    with mock.patch.object(values, "new_separator", return_value=SEPARATOR):
        scheduler = Slurm("bench", "user0", None, ClusterSettings())
        return scheduler.observe(Scope.EVERYTHING, datetime.fromtimestamp(_NOW, UTC))


def job(number: int, running: bool, chance: random.Random) -> tuple[dict[str, object], str]:
    started = _NOW - chance.randrange(_LIMIT)
    submitted = started - chance.randrange(3600)
    user, cpus = f"user{chance.randrange(300)}", chance.choice((1, 1, 4, 16))
    host, queue = f"node{chance.randrange(5000):04}", f"q{number % 8}"
    name, reason = f"sample_{number}", "None" if running else "Priority"
    fields = {
        "JobArrayID": number,
        "JobID": number,
        "State": "RUNNING" if running else "PENDING",
        "UserName": user,
        "SubmitTime": submitted,
        "TimeLimit": "2-00:00:00",
        "exit_code": "0:0",
        "RestartCnt": 0,
        "NodeList": host if running else "",
        "NumCPUs": cpus,
        "NumNodes": 1,
        "NumTasks": 1,
        "tres-alloc": f"cpu={cpus},mem=4G,node=1,billing={cpus}",
        "Partition": queue,
        "Dependency": "(null)",
        "Reason": reason,
        "Account": "physics",
        "WorkDir": f"/home/{user}/run",
        "StdOut": f"/home/{user}/run/slurm-{number}.out",
        "StdErr": f"/home/{user}/run/slurm-{number}.out",
        "Comment": "(null)",
        "Name": name,
        **({"StartTime": started, "EndTime": started + _LIMIT} if running else {}),
    }
    start, submit = (time.strftime("%FT%T", time.gmtime(t)) for t in (started, submitted))
    if running:
        used = time.strftime("%T", time.gmtime(_NOW - started))
        row = (number, "R", reason, host, user, 1, cpus, host, queue, "2-00:00:00", used, start)
    else:
        row = (number, "PD", reason, "n/a", user, 1, cpus, f"({reason})", queue, "2-00:00:00")
        row += ("0:00", "N/A")
    return fields, "^^^".join(map(str, (*row, name, submit))) + "\n"


@functools.cache
def _columns():
    layout = _query().commands[0].argv[-1].removeprefix("--Format=")
    return [column.split(":0", 1) for column in layout.split(",")]


def line(fields) -> bytes:
    """As `squeue` prints it for qherd, with `SEPARATOR`."""
    return "".join([f"{fields.get(name, 'N/A')}{end}" for name, end in _columns()]).encode() + b"\n"


def listing(jobs: int) -> Listing:
    chance = random.Random(0)
    pairs = [job(1_000_000 + i, i < jobs * 2 // 5, chance) for i in range(jobs)]
    lines = map(line, [HEADER, *(fields for fields, _ in pairs)])
    return Listing(b"".join(lines), "".join(row for _, row in pairs).encode())


def ours(listing: Listing) -> int:
    return len(_query().parse([Reply(0, listing.ours), _PARTITIONS, _NODES]).jobs)


def theirs(listing: Listing) -> int:
    from aiida.schedulers.plugins.slurm import SlurmScheduler

    return len(SlurmScheduler()._parse_joblist_output(0, listing.theirs.decode(), ""))
