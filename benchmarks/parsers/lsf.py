"""The same jobs as `bjobs` gives them to each parser: 25 fields in JSON, or 14 between bars."""

import json
import random
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from qherd.config import ClusterSettings
from qherd.model.command import Reply
from qherd.model.observation import Scope
from qherd.schedulers.lsf import Lsf

_NOW = datetime(2026, 3, 1, tzinfo=UTC)
_LIMIT = timedelta(days=2)
_QUEUES = Reply(0, b"QUEUE_NAME PRIO STATUS\nq0 30 Open:Active\n")
_HOSTS = Reply(0, b"HOST_NAME STATUS MAX NJOBS\nnode0000 ok 64 0\n")


class Listing(NamedTuple):
    json: bytes
    bars: bytes


def _job(number: int, running: bool, chance: random.Random) -> tuple[dict[str, str], str]:
    started = _NOW - timedelta(seconds=chance.randrange(172_800))
    submitted = started - timedelta(seconds=chance.randrange(3600))
    user, slots = f"user{chance.randrange(300)}", str(chance.choice((1, 1, 4, 16)))
    host = f"{slots}*node{chance.randrange(5000):04}".removeprefix("1*")
    queue, name, stat = f"q{number % 8}", f"sample_{number}", "RUN" if running else "PEND"
    once_started = {
        "EXEC_HOST": host,
        "START_TIME": f"{started:%b %e %H:%M:%S %Y}",
        "FINISH_TIME": f"{started + _LIMIT:%b %e %H:%M:%S %Y} L",
        "SLOTS": slots,
        "EXEC_CWD": f"/home/{user}/run",
    }
    record = {
        "JOBID": str(number),
        "JOBINDEX": "0",
        "STAT": stat,
        "USER": user,
        "QUEUE": queue,
        "JOB_NAME": name,
        "SUBMIT_TIME": f"{submitted:%b %e %H:%M:%S %Y}",
        "RUNTIMELIMIT": "2880.0",
        "PEND_REASON": "" if running else "Not enough job slot(s): 40 hosts;",
        "PROJ_NAME": "default",
        "MIN_REQ_PROC": slots,
        "MEMLIMIT": "4 G",
        "SUB_CWD": "$HOME/run",
        "OUTPUT_FILE": "logs/%J.out",
        "ERROR_FILE": "logs/%J.err",
        **dict.fromkeys("EXIT_CODE EXIT_REASON DEPENDENCY JOB_DESCRIPTION GPU_NUM".split(), ""),
        **(once_started if running else dict.fromkeys(once_started, "")),
    }
    where = host if running else "-"
    progress = f"{started + _LIMIT:%b %e %H:%M} L|{started:%b %e %H:%M}|12.50% L"
    bars = (
        f"{number}|{stat}|-|{where}|{user}|{slots}|{slots}|{where}|{queue}|"
        f"{progress if running else '-|-|-'}|{submitted:%b %e %H:%M}|{name}\n"
    )
    return record, bars


def listing(jobs: int) -> Listing:
    chance = random.Random(0)
    pairs = [_job(1_000_000 + i, i < jobs * 2 // 5, chance) for i in range(jobs)]
    answer = {"COMMAND": "bjobs", "JOBS": jobs, "RECORDS": [record for record, _ in pairs]}
    text = json.dumps(answer, indent=2, separators=(",", ":")).replace("/", "\\/")
    return Listing(text.encode(), "".join(bars for _, bars in pairs).encode())


def ours(listing: Listing) -> int:
    query = Lsf("bench", "user0", None, ClusterSettings()).observe(Scope.EVERYTHING, _NOW)
    return len(query.parse([_QUEUES, _HOSTS, Reply(255, b""), Reply(0, listing.json)]).jobs)


def theirs(listing: Listing) -> int:
    from aiida.schedulers.plugins.lsf import LsfScheduler

    return len(LsfScheduler()._parse_joblist_output(0, listing.bars.decode(), ""))
