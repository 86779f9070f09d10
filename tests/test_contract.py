"""What every kind of cluster must do, seen through the client.

Slurm, Grid Engine and `local` are live. The rest are stand-in commands behind a real sshd.
"""

import importlib
import secrets
from types import SimpleNamespace

import pytest

from qherd.model.errors import Invalid
from tests.conftest import running_qherd
from tests.labs.daemons import until
from tests.sites.driver import driving

KINDS = ("local", "slurm", "gridengine", "pbs", "torque", "lsf")
DIRECTIVES = {
    "local": "#SBATCH -J",
    "slurm": "#SBATCH -J",
    "gridengine": "#$ -N",
    "pbs": "#PBS -N",
    "torque": "#PBS -N",
    "lsf": "#BSUB -J",
}
ODD = ["two words", "it's", '"quoted"', "$(touch pwned)", "`id`", "a\nb", "-dash", "é*", "", "#PBS"]


@pytest.fixture(
    scope="module", params=[pytest.param(k, marks=pytest.mark.xdist_group(k)) for k in KINDS]
)
def lab(request):
    kind = request.param
    name = "local" if kind == "local" else "lab"
    with importlib.import_module(f"tests.sites.{kind}").running() as site, running_qherd() as qherd:
        timeout = {} if kind == "local" else {"timeout": "8s"}
        qherd.configure(clusters={name: site.settings | timeout | {"interval": "1s"}})
        client = qherd.start()

        def submit(command=None, **options):
            work = client.submit(command, cluster=name, chdir=str(site.home), **options)
            assert work.job or options.keys() & {"after", "after_any"}, work
            return work

        def gate():
            """A file, and a command that runs until it exists."""
            path = site.home / secrets.token_hex(4)
            return path, ["sh", "-c", f"until [ -e {path} ]; do sleep 0.1; done"]

        qherd.wait_status("ok", name)
        yield SimpleNamespace(
            kind=kind, name=name, site=site, qherd=qherd, client=client, submit=submit, gate=gate
        )


def output(lab, ref):
    return b"".join(lab.client.logs(ref)).decode()


def results(found):
    return [(result.ok, result.detail) for result in found]


def test_the_scheduler_is_detected_and_its_queues_and_nodes_are_listed(lab):
    assert lab.qherd.cluster(lab.name).scheduler == lab.kind
    [queue] = [q for q in lab.client.queues(lab.name, fresh=True) if q.name == lab.site.queue]
    assert (queue.up, queue.running, queue.queued) == (True, 0, 0)
    assert 0 < queue.idle_cpus <= queue.cpus
    [node] = lab.client.nodes(lab.name, name=lab.site.node)
    assert (node.status, node.schedulable, node.used_cpus, node.aliens) == ("up", True, 0, None)
    assert all(check.ok for check in lab.client.doctor(lab.name))


def test_exit_codes_decide_the_outcome(lab):
    good, bad = lab.submit(["echo", "hi"]), lab.submit(["sh", "-c", "echo oh; exit 3"])
    ends = [(end.state, end.work.exit_code) for end in lab.client.wait([good, bad], timeout=90)]
    assert ends == [("completed", 0), ("failed", 3)]
    assert "hi\n" in output(lab, good) and "oh\n" in output(lab, f"{lab.name}:{bad.job}")
    assert lab.qherd.kinds(bad.job, lab.name) == ["submitted", "started", "ended"]
    assert bad.job in [job.id for job in lab.client.history(lab.name, state="failed")]


def test_arguments_arrive_exactly(lab):
    work = lab.submit(["sh", "-c", 'printf "%s\\0" "$PWD" "$@" > arguments', "sh", *ODD])
    assert lab.client.wait(work, timeout=90)[0].state == "completed"
    arrived = (lab.site.home / "arguments").read_text().split("\0")[:-1]
    assert arrived == [str(lab.site.home), *ODD]
    assert not (lab.site.home / "pwned").exists()


@pytest.mark.parametrize("text", ["a b,'c\" $(d)", "x\ny", "-z"])
def test_names_and_variables_arrive_exactly_or_are_refused(lab, text):
    target = lab.site.home / secrets.token_hex(4)
    command = ["sh", "-c", f'printf %s "$ODD" > {target}']
    for options in ({"name": text}, {"env": {"ODD": text}}):
        try:
            work = lab.submit(command, **options)
        except Invalid as refusal:
            assert lab.kind not in ("local", "slurm") and str(refusal)
            continue
        [end] = lab.client.wait(work, timeout=90)
        assert end.state == "completed"
        assert (end.job.job.name if "name" in options else target.read_text()) == text


def test_a_script_keeps_its_directives_and_may_have_windows_line_ends(lab):
    work = lab.submit(script=f"\ufeff#!/bin/sh\r\n{DIRECTIVES[lab.kind]} named\r\necho ran\r\n")
    [end] = lab.client.wait(work, timeout=90)
    assert (end.state, end.job.job.name) == ("completed", "named")
    assert "ran\n" in output(lab, work)


def test_a_running_job_is_counted_and_can_be_cancelled_once(lab):
    work = lab.submit(lab.gate()[1], time="1h", queue=lab.site.queue)
    job = lab.qherd.wait_state(work.id, "running").job.job
    assert (job.queue, job.time_limit, job.cpus) == (lab.site.queue, 3600, 1)
    assert job.nodes and job.started_at
    [queue] = [q for q in lab.client.queues(lab.name, fresh=True) if q.name == lab.site.queue]
    assert (queue.running, queue.queued) == (1, 0)
    assert results(lab.client.hold(work)) == [(False, "it is running, not waiting")]
    assert results(lab.client.cancel(job.ref)) == [(True, "cancelled")]
    assert lab.client.wait(work, timeout=90)[0].state == "cancelled"
    again, unknown = lab.client.cancel([job.ref, f"{lab.name}:987654"])
    assert (again.ok, again.detail) == (False, "it is already cancelled")
    assert not unknown.ok and "has no job" in unknown.detail


def test_hold_release_and_cancel_of_waiting_jobs(lab):
    opened, command = lab.gate()
    first = lab.submit(command)
    lab.qherd.wait_state(first.id, "running")
    kept, dropped = (lab.submit(["true"], after_any=first) for _ in range(2))
    assert results(lab.client.hold([kept, dropped])) == [(True, "held")] * 2
    opened.touch()
    lab.client.wait(first, timeout=90)
    lab.qherd.wait_polls(2, lab.name)
    assert lab.client.show(kept.id).state == "held"
    assert lab.client.show(kept.id).job.explanation
    assert results(lab.client.release(kept) + lab.client.cancel(dropped)) == [
        (True, "released"),
        (True, "cancelled"),
    ]
    ends = lab.client.wait([kept, dropped], timeout=90)
    assert [end.state for end in ends] == ["completed", "cancelled"]


def test_a_job_runs_after_a_success_and_never_after_a_failure(lab):
    opened, command = lab.gate()
    good, bad = lab.submit(command), lab.submit([*command[:2], f"{command[2]}; exit 1"])
    marks = [lab.site.home / secrets.token_hex(4) for _ in range(2)]
    runs, never = (
        lab.submit(["touch", str(m)], after=w) for m, w in zip(marks, (good, bad), strict=True)
    )
    assert not any(mark.exists() for mark in marks)
    opened.touch()
    ends = lab.client.wait([runs, never], timeout=90)
    assert [mark.exists() for mark in marks] == [True, False]
    assert ends[0].state == "completed" and ends[1].state in ("cancelled", "failed", "gone")


def test_an_array_is_summed_up_from_its_tasks(lab):
    work = lab.submit(
        ["sh", "-c", "echo task $QHERD_TASK_ID; [ $QHERD_TASK_ID != 2 ]"], array="1-3"
    )
    [end] = lab.client.wait(work, timeout=90)
    assert (end.state, end.work.states) == ("failed", {"failed": 1, "completed": 2})
    [task] = lab.client.jobs(lab.name, parent=work.job, state="failed")
    assert task.array_tasks == "2" and "task 2\n" in output(lab, task.ref)


def test_a_whole_array_can_be_cancelled(lab):
    work = lab.submit(lab.gate()[1], array="1-40")
    until(lambda: "running" in lab.client.show(work.id).work.states)
    assert results(lab.client.cancel(work)) == [(True, "cancelled")]
    [end] = lab.client.wait(work, timeout=120)
    assert end.work.states == {"cancelled": 40}


def test_an_outage_changes_no_job(lab):
    if not lab.site.outage:
        pytest.skip("the embedded cluster has no server to lose")
    opened, command = lab.gate()
    work = lab.submit(command)
    lab.qherd.wait_state(work.id, "running")
    with lab.site.outage():
        assert lab.qherd.wait_status("stale").error
        assert lab.client.show(work.id).state == "running"
    opened.touch()
    assert lab.client.wait(work, timeout=120)[0].state == "completed"
    assert lab.qherd.kinds(work.job) == ["submitted", "started", "ended"]


def test_a_lost_answer_is_settled_by_the_token(lab):
    if lab.kind == "local":
        pytest.skip("the embedded cluster has no staging directory")
    with driving(lab.site) as driver:
        opened, command = lab.gate()
        job = driver.submit(f"#!/bin/sh\n{command[2]}\n")
        (lab.site.home / ".qherd/staging" / driver.sent.token / ".status").unlink()
        since = lab.qherd.cluster().observed_at
        found, unsent = driver.run(driver.backend.settle([driver.sent.token, "f" * 32], since))
        assert (found.verdict, found.job, unsent.verdict) == ("accepted", job, "not_sent")
        opened.touch()
    assert lab.client.wait(f"lab:{job}", timeout=90)[0].state == "completed"


def test_a_node_goes_offline_and_comes_back(lab):
    if lab.kind == "local":
        pytest.skip("covered by the engine's own tests")

    def is_schedulable():
        return lab.client.nodes("lab", name=lab.site.node)[0].schedulable

    with driving(lab.site) as driver:
        driver.run(driver.backend.set_offline([lab.site.node], "bad disk; it's $(broken)"))
        until(lambda: not is_schedulable())
        driver.run(driver.backend.set_offline([lab.site.node], None))
        until(is_schedulable)
    kinds = [e.kind for e in lab.client.events("lab", kind="node") if e.subject == lab.site.node]
    # Slurm takes a resumed node for silent until its next ping, and a poll may come before that.
    assert kinds in (["node.drained", "node.resumed"], ["node.drained", "node.down", "node.up"])
