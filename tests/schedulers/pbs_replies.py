"""Putting prepared answers to the PBS and Torque adapters."""

import csv
from collections import Counter
from datetime import UTC, datetime

from qherd.config import ClusterSettings
from qherd.model.command import Reply
from qherd.model.observation import Scope
from qherd.model.request import Options, Submission
from tests.conftest import sample

NOW = datetime(2026, 1, 2, 12, tzinfo=UTC)
TABLE_HEADING = (
    "\nhead.example.org: \n"
    "Job ID                  Username    Queue    Jobname          SessID  NDS   TSK   Memory"
    "      Time    S   Time\n"
    "----------------------- ----------- -------- ---------------- ------ ----- ------ ---------"
    " --------- - ---------\n"
)


def adapter(kind, user="ann", version=None, **settings):
    return kind("site", user, version, ClusterSettings(**settings))


def answer(query, **answers):
    """Each key names a command: `queues`, `jobs` for any other qstat, or else its program."""
    replies = []
    for command in query.commands:
        program = command.argv[0]
        key = "queues" if "-Qf" in command.argv else "jobs" if program == "qstat" else program
        reply = answers.get(key, Reply(127, b"", b"not found"))
        if not isinstance(reply, Reply):
            reply = Reply(0, reply.encode() if isinstance(reply, str) else reply)
        if command.required and reply.status:
            raise reply.failure(program)
        replies.append(reply)
    return query.parse(replies)


def observe(scheduler, scope=Scope.EVERYTHING, now=NOW, **answers):
    queues = {
        "pbs": '{"Queue": {"batch": {"queue_type": "Execution"}}}',
        "torque": "Queue: batch\n    queue_type = Execution\n\n",
    }
    usual = {"jobs": "", "queues": queues[scheduler.name]}
    return answer(scheduler.observe(scope, now), **usual | answers)


def by_number(jobs):
    return {job.id.partition(".")[0]: job for job in jobs}


def table_row(job_id, letter="Q", user="ann", queue="batch", name="job", limit="01:00:00"):
    return (
        f"{job_id:23.22} {user:11.11} {queue:8.8} {name:16.16} -- 1 4 2gb {limit} {letter}  -- \n"
    )


def indexed(folder):
    """Each sample in the folder, with its number of records and the count of each state."""
    with sample("index.tsv").open() as index:
        rows = [r for r in csv.DictReader(index, delimiter="\t") if r["file"].startswith(folder)]
    assert rows
    for row in rows:
        pairs = (word.rpartition("=") for word in row["state_counts"].split(";")[0].split())
        states = Counter({state: int(count) for state, _, count in pairs if state})
        yield sample(row["file"]).read_bytes(), int(row["record_count"]), states


def native_states(records):
    return Counter(record.native_state for record in records)


def queue_states(queues):
    """As the index of samples spells them."""
    return Counter(
        f"enabled:{'disabled' not in q.native_state}/started:{'started' in q.native_state}"
        for q in queues
    )


def submission(script="true\n", options=None, **fields):
    usual = {"token": "ab" * 16, "script_name": "job.sh", "directory": "/home/ann"}
    return Submission(script=script.encode(), options=Options(**options or {}), **usual | fields)


def qsub_line(scheduler, *arguments, **fields):
    program, *words, path = scheduler.submit_command(submission(*arguments, **fields), "/s").argv
    assert (program, path) == ("qsub", "/s")
    return " ".join(words)
