"""One `qstat -r -xml` answer, which both parsers read."""

import random
from datetime import UTC, datetime, timedelta

from qherd.config import ClusterSettings
from qherd.model.command import Reply
from qherd.model.observation import Scope
from qherd.schedulers.gridengine import GridEngine

_NOW = datetime(2026, 3, 1, tzinfo=UTC)
_NO_QUEUES = Reply(0, b"<?xml version='1.0'?>\n<job_info>\n</job_info>\n")
_NO_HOSTS = Reply(0, b"<?xml version='1.0'?>\n<qhost>\n</qhost>\n")


def _row(number: int, running: bool, chance: random.Random) -> str:
    when = f"{_NOW - timedelta(seconds=chance.randrange(172_800)):%Y-%m-%dT%H:%M:%S}"
    time_tag = "JAT_start_time" if running else "JB_submission_time"
    queue, slots = f"q{number % 8}.q", chance.choice((1, 1, 4, 16))
    instance = f"{queue}@node{chance.randrange(5000):04}" if running else ""
    return f"""    <job_list state="{"running" if running else "pending"}">
      <JB_job_number>{number}</JB_job_number>
      <JAT_prio>{chance.random():.5f}</JAT_prio>
      <JB_name>sample_{number}</JB_name>
      <JB_owner>user{chance.randrange(300)}</JB_owner>
      <state>{"r" if running else chance.choice(("qw", "qw", "qw", "hqw"))}</state>
      <{time_tag}>{when}</{time_tag}>
      <queue_name>{instance}</queue_name>
      <slots>{slots}</slots>
      <full_job_name>sample_{number}</full_job_name>
      <hard_request name="h_rt" resource_contribution="0.000000">172800</hard_request>
      <hard_request name="h_vmem" resource_contribution="0.000000">4G</hard_request>
      <hard_req_queue>{queue}</hard_req_queue>
      <binding>NONE</binding>
    </job_list>
"""


def listing(jobs: int) -> bytes:
    chance, running = random.Random(0), jobs * 2 // 5
    rows = [_row(1_000_000 + i, i < running, chance) for i in range(jobs)]
    return (
        f"<?xml version='1.0'?>\n<job_info>\n  <queue_info>\n{''.join(rows[:running])}"
        f"  </queue_info>\n  <job_info>\n{''.join(rows[running:])}  </job_info>\n</job_info>\n"
    ).encode()


def ours(listing: bytes) -> int:
    query = GridEngine("bench", "user0", None, ClusterSettings()).observe(Scope.EVERYTHING, _NOW)
    return len(query.parse([Reply(0, listing), Reply(0, b""), _NO_QUEUES, _NO_HOSTS]).jobs)


def theirs(listing: bytes) -> int:
    from aiida.schedulers.plugins.sge import SgeScheduler

    return len(SgeScheduler()._parse_joblist_output(0, listing.decode(), ""))
