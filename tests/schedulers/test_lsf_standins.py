"""What is peculiar to LSF, through the transport and against the stand-in commands."""

from datetime import timedelta
from pathlib import Path

import pytest

from qherd.model.errors import SchedulerError
from qherd.model.job import JobState
from qherd.model.request import Action, Verdict
from qherd.model.units import now
from tests.labs.daemons import until
from tests.sites import lsf
from tests.sites.driver import driving, submission

SLEEP = "#!/bin/sh\nsleep 100\n"
HELD = {"native": ("-H",)}


@pytest.fixture(scope="module")
def site():
    with lsf.running(minute=1, env={"BSUB_QUIET": "1"}) as running:
        yield running


@pytest.fixture(scope="module")
def cluster(site):
    with driving(site) as driver:
        yield driver


def run_held(cluster, script, **fields):
    listed = cluster.wait(cluster.submit(script, **HELD, **fields), JobState.HELD)
    assert cluster.act(Action.RELEASE, listed.id) == {}
    return listed, cluster.outcome(listed)


def test_the_survey_adds_defaults_limits_hosts_and_memory(cluster):
    seen = cluster.observe()
    assert [(q.name, q.up, q.default, q.max_time) for q in seen.queues] == [
        ("normal", True, True, 48 * 3600),
        ("night", False, False, 48 * 3600),
        ("retired", False, False, 48 * 3600),
    ]
    assert [(n.queues, n.gpus, n.memory) for n in seen.nodes] == [
        (("normal",), 4, 15.5 * 2**30),
        (("normal", "night", "retired"), 0, 15.5 * 2**30),
    ]


def test_a_running_job_shows_its_request_and_is_suspended_by_a_hold(cluster):
    number = cluster.submit(SLEEP, options={"cpus": 3, "gpus": 2, "memory": 1 << 30})
    job = cluster.wait(number, JobState.RUNNING)
    assert (job.cpus, job.gpus, job.memory, job.nodes) == (3, 2, 1 << 30, "host1")
    assert abs(now() - job.started_at) < timedelta(minutes=1)
    assert cluster.observe().nodes[0].used_gpus == 2
    for action, state in ((Action.HOLD, JobState.SUSPENDED), (Action.RELEASE, JobState.RUNNING)):
        assert cluster.act(action, number) == {}
        cluster.wait(number, state)
    assert cluster.act(Action.CANCEL, number, "9") == {"9": "No matching job found"}
    assert cluster.outcome(job).state is JobState.CANCELLED


def test_the_token_joins_the_scripts_own_description(cluster, site):
    number = cluster.submit("#BSUB -Jd 'second try'\n#BSUB -J mine\ntrue\n", **HELD)
    job = cluster.wait(number, JobState.HELD)
    assert (job.name, job.comment) == ("mine", "second try")
    (site.home / ".qherd/staging" / cluster.sent.token / ".status").unlink()
    assert cluster.run(cluster.backend.settle([cluster.sent.token], now()))[0].job == number
    cluster.act(Action.CANCEL, number)
    with site.after_clean_period():
        assert cluster.run(cluster.backend.settle([cluster.sent.token], now()))[0].job == number


@pytest.mark.parametrize(
    ("script", "state", "code"),
    [
        ("true", JobState.COMPLETED, 0),
        ("exit 3", JobState.FAILED, 3),
        (SLEEP, JobState.TIMEOUT, 137),
    ],
)
def test_the_event_log_agrees_with_bjobs_once_that_has_forgotten(
    cluster, site, script, state, code
):
    listed, recent = run_held(cluster, script, options={"time": 60})
    with site.after_clean_period():
        old = cluster.outcome(listed)
    assert (recent.state, recent.exit_code) == (old.state, old.exit_code) == (state, code)
    assert (recent.ended_at, cluster.output(recent)) == (old.ended_at, cluster.output(old))


def test_variables_reach_a_script_that_asks_for_none(cluster):
    script = '#BSUB -env none\nprintf %s "$ODD"\n'
    _, outcome = run_held(cluster, script, env={"ODD": "a, b='c'\n"})
    assert Path(cluster.output(outcome)).read_text() == "a, b='c'\n"


def test_each_task_has_its_own_row_and_file(cluster):
    number = cluster.submit("echo $LSB_JOBINDEX", options={"array": "1-2,5"}, **HELD)
    assert cluster.act(Action.CANCEL, cluster.backend.part_id(number, "1-2")) == {}
    [task] = cluster.parts(number).values()
    assert (task.id, task.name, task.array_tasks) == (f"{number}[5]", "job.sh", "5")
    cluster.act(Action.RELEASE, number)
    assert Path(cluster.output(cluster.outcome(task))).read_text() == "5\n"


def test_a_job_whose_dependency_failed_is_ended(cluster):
    first = cluster.submit("exit 1", **HELD)
    second = cluster.submit("true", after=(first,))
    until(lambda: first in (cluster.backend.explain(cluster.parts(second)[second]) or ""))
    waiting = cluster.parts(second)[second]
    cluster.act(Action.RELEASE, first)
    assert cluster.outcome(waiting).state is JobState.CANCELLED


def test_a_closed_host_is_up_but_not_schedulable(cluster, site):
    cluster.run(cluster.backend.set_offline([site.node], "memory test"))
    node = cluster.observe().nodes[0]
    cluster.run(cluster.backend.set_offline([site.node], None))
    assert (node.status, node.schedulable) == ("up", False)
    assert cluster.observe().nodes[0].schedulable


def test_nothing_is_believed_or_sent_while_the_server_is_down(cluster, site):
    cluster.observe()
    with site.outage():
        [receipt] = cluster.run(cluster.backend.submit([submission(SLEEP, site.home)]))
        with pytest.raises(SchedulerError, match="LSF is down"):
            cluster.observe()
    assert receipt.verdict is Verdict.NOT_SENT
