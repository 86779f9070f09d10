"""Classes and services, on `local` and on a real Slurm."""

import os
import signal
from collections import Counter

from qherd import Request
from tests.labs.daemons import until

GATED = ("sh", "-c", "until [ -e go ]; do sleep 0.2; done")


def start_local(qherd, cpus, **tables):
    qherd.configure(clusters={"local": {"cpus": cpus, "memory": "64G"}}, **tables)
    return qherd.start()


def running(client, cluster=None):
    return {use.name: use.running for use in client.classes(cluster) if use.running}


def lines(path, count):
    until(lambda: path.exists() and path.read_text().count("\n") >= count)
    return path.read_text().splitlines()


def test_local_shares_its_cores_by_weight_and_by_default_kills_nothing(qherd):
    client = start_local(qherd, 7)
    blocker = client.submit(["sleep", "600"], cpus=7)
    qherd.wait_state(blocker.id, "running")
    for name in ("normal", "high", "urgent"):
        assert qherd.json("submit", "--class", name, "--array=1-20", "--", *GATED)["class"] == name
    qherd.wait_state("w4", "pending")
    assert client.show(blocker.id, fresh=True).job.job.restarts == 0
    client.cancel(blocker)
    until(lambda: running(client) == {"normal": 1, "high": 2, "urgent": 4})
    [urgent] = [use for use in qherd.json("classes") if use["name"] == "urgent"]
    assert (urgent["waiting"], urgent["running_cpus"], blocker.class_) == (16, 4, "normal")
    assert (
        "one of: background" in qherd.run("submit", "--class=fixed", "--", "true", status=2).stderr
    )


def test_preempted_work_is_requeued_and_ends_once(qherd):
    client = start_local(qherd, 2, classes={"low": {"preemptable": True, "max_cpus": 2}})
    script = f"echo x >> runs; {GATED[2]}"
    low = client.submit(["sh", "-c", script], class_="low", cpus=2, chdir=str(qherd.cwd))
    lines(qherd.cwd / "runs", 1)
    held = client.reserve(cpus=1)
    qherd.wait_state(held.id, "running")
    assert "Services and reservations" in qherd.wait_state(low.id, "pending").job.explanation
    qherd.run("release", held.id)
    (qherd.cwd / "go").touch()
    [end] = client.wait(low)
    assert (end.state, end.job.job.restarts, lines(qherd.cwd / "runs", 2)) == (
        "completed",
        1,
        ["x", "x"],
    )
    assert qherd.kinds(low.job, "local").count("ended") == 1


def test_a_real_clusters_window_is_shared_and_a_class_means_a_queue_there(qherd, slurm, sshd):
    place = {"clusters": {"lab": {"queue": "maint", "account": "lab", "qos": "normal"}}}
    classes = dict.fromkeys(("normal", "high", "urgent"), place)
    qherd.configure(clusters={"lab": sshd.settings | {"max_jobs": 14}}, classes=classes)
    client = qherd.start()
    terms = [(name, owner) for name in classes for owner in ("ann", "bo") for _ in range(10)]
    works = client.submit_many([Request(command=("true",), class_=c, owner=o) for c, o in terms])
    got = Counter((work.class_, work.owner) for work in works if work.job)
    assert got == {
        (c, o): n for c, n in zip(classes, (1, 2, 4), strict=True) for o in ("ann", "bo")
    }
    assert slurm.run("squeue", "-ho", "%P %a").splitlines() == ["maint lab"] * 14
    assert all("max_jobs of 14" in work.reason for work in works if not work.job)
    plan = client.dry_run(Request(script="#!/bin/sh\n#SBATCH -p debug\ntrue"))
    assert "--qos=normal" in plan.command and "--partition=maint" not in plan.command


def test_a_service_is_kept_running_scaled_and_stopped(qherd, slurm, sshd):
    client = qherd.watch(sshd)
    body = "echo $QHERD_INSTANCE $$ >> started; exec sleep 600"
    options = ("--name=db", "-n2", "--health=test -e well")
    qherd.run("service", "start", *options, "--", "sh", "-c", body)
    service = client.service("db")
    assert (service.kind, service.class_) == ("service", "fixed")
    assert "already w1" in qherd.run("service", "start", "--name=db", "--", "true", status=1).stderr
    user = client.submit(["true"], after_services=["db"])
    slot, pid = lines(sshd.home / "started", 2)[0].split()
    assert client.show(user.id).work.reason == "it waits for the service db to be healthy"
    (sshd.home / "well").touch()
    assert client.wait(user)[0].state == "completed"

    qherd.kill()
    os.kill(int(pid), signal.SIGKILL)
    qherd.start()
    assert lines(sshd.home / "started", 3)[2].split()[0] == slot
    until(lambda: client.service("db").healthy == 2)
    assert "2/2" in qherd.run("service", "list").stdout
    qherd.run("service", "scale", "db", "1")
    until(lambda: list(slurm.states().values()).count("RUNNING") == 1)
    assert "cancelled" in qherd.run("service", "stop", "db").stdout
    assert client.work(state="active") == [] and slurm.run("squeue", "-h") == ""
    assert len(lines(sshd.home / "started", 3)) == 3


def test_a_service_that_keeps_failing_stops_and_says_why(qherd):
    client = start_local(qherd, 4)
    here = {"chdir": str(qherd.cwd), "max_failures": 3}
    crashing = client.start_service("crash", ["sh", "-c", "date +%s.%N >> runs; exit 9"], **here)
    sick = client.start_service("sick", ["sleep", "600"], health="false", startup=1, **here)
    user = client.submit(["true"], after_services=["sick"])
    ends = client.wait([crashing, sick, user])
    assert [end.state for end in ends] == ["failed", "failed", "cancelled"]
    assert "3 failures" in ends[0].work.reason and "exit code 9" in ends[0].work.reason
    first, second, third = map(float, lines(qherd.cwd / "runs", 3))
    assert second - first >= 1 and third - second >= 2


def test_an_instance_has_a_successor_before_its_time_limit(qherd):
    client = start_local(qherd, 4)
    client.start_service("short", ["sleep", "600"], time="15s")
    [first] = client.wait(until(lambda: [w for w in client.work() if w.role == "instance"])[-1])
    [second] = [work for work in client.work(state="running") if work.role == "instance"]
    assert first.state == "cancelled" and second.started_at < first.job.job.ended_at
