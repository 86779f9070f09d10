"""Each target takes any bytes, and must return or raise one of qherd's own errors."""

import contextlib
import itertools
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from unittest import mock

import msgspec

from qherd.cache.job_diff import JobDiff
from qherd.cache.snapshot import Snapshot
from qherd.cache.update import apply_poll
from qherd.config import ClusterSettings
from qherd.machines import hosts, report, scripts
from qherd.machines.allocations import Allocations
from qherd.machines.inventory import read_inventory
from qherd.machines.names import Directory
from qherd.model import tasks, units
from qherd.model.cluster import Cluster
from qherd.model.command import Reply
from qherd.model.errors import Invalid, QherdError
from qherd.model.job import Job, JobState
from qherd.model.observation import Observation, Scope
from qherd.model.request import Action, Options, Submission
from qherd.schedulers import SCHEDULERS
from qherd.schedulers.slurm import values as slurm_values
from qherd.transport import script

NOW = datetime(2030, 1, 1, tzinfo=UTC)
BETWEEN_REPLIES, BETWEEN_PARTS = b"\0\1", b"\0\2"
FRAME_MARK = "0123456789abcdef"
_JOB = Job(cluster="c", id="1", name="n", user="me", state=JobState.RUNNING, native_state="R")
_QUERIES = {
    "identify": lambda adapter: adapter.identify(),
    "survey": lambda adapter: adapter.survey(),
    "poll": lambda adapter: adapter.observe(Scope.EVERYTHING, NOW),
    "own": lambda adapter: adapter.observe(Scope.OWN_JOBS, NOW),
    "outcomes": lambda adapter: adapter.outcomes([_JOB], NOW),
    "find": lambda adapter: adapter.find(["0123abcd"], NOW),
    "act": lambda adapter: adapter.act(Action.CANCEL, ["1", "2"]),
}


def fixed_separator():
    """Recorded answers must still fit the next query."""
    return mock.patch.object(slurm_values, "new_separator", lambda: "\x1fabcdefgh")


def fixed_frame():
    with mock.patch.object(script.secrets, "token_hex", lambda _: FRAME_MARK):
        return script.Frame()


def conversation(words, replies):
    """`words` name what was asked, in turn, and `replies` are all the answers."""
    parts = (BETWEEN_PARTS.join([r.stdout, r.stderr, b"%d" % r.status]) for r in replies)
    return BETWEEN_REPLIES.join([" ".join(words).encode(), *parts])


def _reply(data):
    stdout, stderr, status, *_ = *data.split(BETWEEN_PARTS), b"", b""
    return Reply(int(status) % 256 if status.isdigit() and len(status) < 4 else 0, stdout, stderr)


def answers(kind, data):
    """A conversation with one adapter, and all that a poll then does with what it was told."""
    heading, *parts = data.split(BETWEEN_REPLIES)
    words = _text(heading).split()[:6]
    settings = ClusterSettings(listing="light" if "light" in words else "full")
    adapter, replies = kind("c", "me", "23.11", settings), map(_reply, parts)
    adapter.accounting_lag = 1
    snapshot = Snapshot(Cluster(name="c", user="me", observed_at=NOW, all_observed_at=NOW))
    for word in words:
        if word == "receipt":
            adapter.read_receipt(next(replies, Reply(0, b"")))
        elif word in _QUERIES:
            with fixed_separator():
                query = _QUERIES[word](adapter)
            given = itertools.chain(replies, itertools.repeat(Reply(0, b"")))
            found = query.parse(list(itertools.islice(given, len(query.commands))))
            if isinstance(found, Observation):
                snapshot = _after_poll(adapter, snapshot, found, [])
            elif word == "outcomes":
                snapshot = _after_poll(adapter, snapshot, Observation(jobs=[]), found)
            elif word == "identify":
                adapter.version = found
    _after_poll(adapter, snapshot, Observation(jobs=[]), [])


def _after_poll(adapter, old, seen, records):
    at = old.cluster.observed_at + timedelta(minutes=1)
    options = {"user": "me", "everyone": True, "expected": [], "cancelled": [], "at": at}
    try:
        diff = JobDiff(old, seen.jobs, part_id=adapter.part_id, **options)
        diff.conclude(records, 0)
        cluster = msgspec.structs.replace(old.cluster, observed_at=at)
        new, change = apply_poll(old, cluster, seen, diff, at)
    except QherdError as error:
        raise AssertionError("what was parsed must be fit to use") from error
    for record in (*change.saved, *records):
        assert msgspec.json.decode(msgspec.json.encode(record), type=type(record)) == record
    Allocations(seen.jobs, Directory(new.nodes, (), None))
    for job in seen.jobs:
        adapter.explain(job)
        adapter.output_path(job, "stderr")
    if diff.departed:
        adapter.outcomes(diff.departed, at)
    return new


def directives(data):
    """The script, then its native arguments."""
    text, *native = _text(data).split("\0")
    sent = Submission(
        token="0123abcd",
        script=text.encode(),
        script_name="job.sh",
        options=Options(cpus=2, memory=1 << 30, array_limit=2),
        directory="/work",
        native=tuple(native),
    )
    for kind in SCHEDULERS.values():
        adapter = kind("c", "me", "23.11", ClusterSettings())
        with contextlib.suppress(Invalid):
            kind.directives(text, native)
            adapter.as_submitted(_JOB, sent)
            adapter.submit_command(sent, "/work/job.sh")


def framing(data):
    frame = fixed_frame()
    stdout, _, stderr = data.partition(BETWEEN_PARTS)
    outputs, size = script.Outputs(frame), len(data) // 7 + 1
    for start in range(0, len(stdout), size):
        outputs.feed(stdout[start : start + size])
    frame.replies(outputs, stderr)


def probe(data):
    fanned_out = scripts.Answers()
    fanned_out.feed(data)
    with contextlib.suppress(Invalid):
        report.inflate(data)
    found = report.parse_report(data)
    for row in found.processes:
        found.started_at(row, NOW)


def inventory(data):
    """Files named 0, 1 and so on, of which the first is read."""
    files = {Path(str(number)): text for number, text in enumerate(_text(data).split("\0"))}

    def read(path):
        if path not in files:
            raise Invalid(f"there is no inventory file {path}")
        return files[path]

    hosts.fold(read_inventory(Path("0"), read)[:1000])


def values(data):
    for parse in (units.parse_duration, units.parse_size, tasks.task_set, hosts.expand):
        with contextlib.suppress(Invalid):
            parse(_text(data))


def _text(data):
    return data.decode(errors="replace")


TARGETS = {
    **{name: partial(answers, kind) for name, kind in SCHEDULERS.items()},
    **{target.__name__: target for target in (directives, framing, probe, inventory, values)},
}
