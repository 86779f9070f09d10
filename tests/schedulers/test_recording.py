"""`qherd doctor --record`, against each kind of cluster."""

import getpass
import importlib
import re
import stat
from collections import Counter
from datetime import UTC, datetime

import msgspec
import pytest

from qherd.config import ClusterSettings
from qherd.control.clusters.recording import record
from qherd.model.command import Reply
from qherd.model.job import JobState
from qherd.model.observation import Scope
from qherd.model.recording import LARGEST_ANSWER, Recording
from qherd.model.request import Action
from qherd.schedulers import SCHEDULERS
from qherd.schedulers.slurm import values as slurm_values
from tests.conftest import write_program
from tests.labs.daemons import until
from tests.sites.driver import driving

SECRET = "8675309hunter"
COMMENT_FLAGS = {"slurm": ("--comment=narwhal",), "lsf": ("-Jd", "narwhal")}


def stage(recording, name):
    [found] = [stage for stage in recording.stages if stage.name == name]
    return found


def replies(recording, name):
    return [
        Reply(exchange.status, "".join(exchange.stdout).encode(), "".join(exchange.stderr).encode())
        for exchange in stage(recording, name).exchanges
    ]


def replay(recording, monkeypatch):
    """The version and the poll that a new adapter makes of the recorded answers."""
    kind = SCHEDULERS[recording.scheduler]
    if separator := re.search(r"\x1f\w{8}", stage(recording, "poll").exchanges[0].argv[-1]):
        monkeypatch.setattr(slurm_values, "new_separator", lambda: separator[0])
    version = kind.identify().parse(replies(recording, f"detect {kind.name}"))
    scheduler = kind("lab", recording.user, version, ClusterSettings())
    scheduler.survey().parse(replies(recording, "survey"))
    poll = scheduler.observe(Scope.EVERYTHING, datetime.now(UTC))
    return version, poll.parse(replies(recording, "poll"))


def shape(seen):
    return (
        Counter((j.state, j.native_state, j.cpus, j.time_limit, j.submitted_at) for j in seen.jobs),
        Counter((q.up, q.native_state, q.default, q.max_time, q.cpus) for q in seen.queues),
        Counter((n.status, n.schedulable, n.cpus, n.memory, len(n.queues)) for n in seen.nodes),
    )


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=pytest.mark.xdist_group(kind)) for kind in SCHEDULERS]
)
def test_a_recording_has_no_names_and_parses_as_the_poll_did(kind, monkeypatch):
    with importlib.import_module(f"tests.sites.{kind}").running() as site, driving(site) as lab:
        inline = COMMENT_FLAGS.get(kind, ("-v", f"INLINE={SECRET}"))
        account = {} if kind in ("slurm", "gridengine") else {"account": "narwhal"}
        ids = [
            lab.submit(
                f"#!/bin/sh\n# {SECRET}\nexec sleep 60\n",
                options={"name": name, "time": 600, **account},
                env={"PASSWORD": SECRET},
                native=inline + ("-A", "narwhal") * (kind == "gridengine") + hold,
            )
            for name, hold in (
                ("zebrafish", ()),
                ("overwrite", ("-H" if kind in COMMENT_FLAGS else "-h",)),
            )
        ]
        try:
            lab.wait(ids[0], JobState.RUNNING)
            # Grid Engine's `t` counts as running, but turns into `r` at any moment.
            until(lambda: all(job.native_state != "t" for job in lab.observe().jobs))
            lab.wait(ids[1], JobState.HELD)
            recording = lab.run(record(lab.backend))
            seen, version = lab.observe(), lab.run(lab.backend.connect()).version
        finally:
            lab.act(Action.CANCEL, *ids)
    text = msgspec.json.encode(recording).decode()
    private = ("zebrafish", "overwrite", "narwhal", "8675309", "hunter", "PASSWORD", str(site.home))
    assert [word for word in private if word in text] == []
    assert not re.findall(rf".{{0,30}}\b{getpass.getuser()}\b", text)
    assert [stage.error for stage in recording.stages] == [None] * len(recording.stages)
    assert stage(recording, "outcomes").exchanges
    replayed_version, replayed = replay(recording, monkeypatch)
    assert (replayed_version, shape(replayed)) == (version, shape(seen))
    assert [job.user for job in replayed.jobs] == [recording.user] * 2


def configure(qherd, listing):
    """A PBS on this machine, whose `qstat` runs `listing` when asked for anything but its version."""
    body = f'case $1 in --version) echo "pbs_version = 23.06.06";; *) {listing};; esac'
    commands = {"qstat": write_program(qherd.cwd / "qstat", body), "pbsnodes": "false"}
    qherd.configure(clusters={"lab": {"scheduler": "pbs", "commands": commands}})
    qherd.start()


def saved(qherd):
    return msgspec.json.decode((qherd.cwd / "report.json").read_bytes(), type=Recording)


def test_an_unparseable_answer_is_saved_privately_and_nothing_is_overwritten(qherd):
    configure(qherd, "echo 'Job 17 of zebrafish: 42%'")
    done = qherd.run("doctor", "--record", "report.json", status=1)
    assert "read it before you share it" in done.stderr
    assert stat.S_IMODE((qherd.cwd / "report.json").stat().st_mode) == 0o600
    recording = saved(qherd)
    poll = stage(recording, "poll")
    assert poll.error == "qstat -Qf printed something unexpected or cut short"
    assert re.fullmatch(r"Job 17 of (?!zebrafish)[a-z]{9}: 42%\n", *poll.exchanges[0].stdout)

    assert "exists already" in qherd.run("doctor", "--record", "report.json", status=None).stderr
    assert saved(qherd) == recording
    assert "no answers" in qherd.run("doctor", "local", "--record", "other", status=None).stderr
    assert not (qherd.cwd / "other").exists()


def test_a_failing_command_is_recorded_up_to_the_size_limit(qherd):
    flood = f"head -c {LARGEST_ANSWER + 10} /dev/zero | tr '\\0' ."
    configure(qherd, f"[ $1 = -Bf ] || {flood}; echo 'cannot connect to server' >&2; exit 3")
    assert "left out" in qherd.run("doctor", "lab", "--record", "report.json", status=1).stderr
    [exchange] = stage(saved(qherd), "poll").exchanges
    assert (exchange.status, exchange.stderr) == (3, ["cannot connect to server\n"])
    assert (len(*exchange.stdout), exchange.bytes_left_out) == (LARGEST_ANSWER, 10)
