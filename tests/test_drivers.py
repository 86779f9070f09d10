"""Reservations and drivers, on `local` and on a real Slurm."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from qherd.model.errors import Invalid
from tests.conftest import require_root
from tests.labs.daemons import until
from tests.labs.slurm import OTHER_USER
from tests.sites import lsf

EXAMPLE = Path(__file__).parents[1] / "examples/dask_sum.py"
IDLE = "echo $$ > {}.pid; exec sleep 600"


@pytest.fixture(params=["local", "lab"])
def site(request, qherd):
    name, slurm, home = request.param, None, qherd.cwd
    if name == "local":
        qherd.configure(clusters={"local": {"cpus": 16, "memory": "64G"}})
        qherd.start()
    else:
        slurm, sshd = request.getfixturevalue("slurm"), request.getfixturevalue("sshd")
        qherd.watch(sshd)
        home = sshd.home

    def drive(script, **options):
        options = {"time": "10m", "cluster": name, "chdir": str(home), **options}
        return qherd.client.drive(["sh", "-c", script], **options)

    def pid(label):
        path = home / f"{label}.pid"
        return int(until(lambda: path.exists() and path.read_text().strip()))

    def assert_nothing_is_left():
        until(lambda: not qherd.client.work(state="active"))
        assert qherd.client.jobs(name, state="active", fresh=True) == []
        assert slurm is None or slurm.run("squeue", "-h") + slurm.run("squeue", "-hs") == ""
        ours = {str(home), *map(str, home.parent.rglob("live-*"))}
        until(
            lambda: (
                not [
                    p
                    for p in psutil.process_iter(["cwd"])
                    if p.info["cwd"] in ours and p.pid != qherd.server.pid
                ]
            )
        )

    return SimpleNamespace(
        name=name,
        slurm=slurm,
        home=home,
        drive=drive,
        pid=pid,
        assert_nothing_is_left=assert_nothing_is_left,
    )


def slices_in_use(qherd):
    return sum(
        work.slices
        for work in qherd.client.work(state="active")
        if work.role == "driver" and work.inside
    )


def pools(qherd):
    return [work for work in qherd.client.work(state="active") if work.role == "pool"]


def test_the_dask_example(qherd, site):
    done = subprocess.run(
        [sys.executable, EXAMPLE, site.name],
        env=qherd.env,
        cwd=site.home,
        capture_output=True,
        text=True,
    )
    assert "the sum of squares is 338350" in done.stdout and done.returncode == 0, done
    assert sorted(work.role for work in qherd.client.work()) == [
        "driver",
        "pool",
        "worker",
        "worker",
    ]
    site.assert_nothing_is_left()


def test_a_reservation_holds_resources_and_runs_commands(qherd, site):
    held = qherd.json("reserve", "-c", site.name, "--memory", "2G", "--time", "2h")
    assert (held["kind"], held["class"]) == ("reservation", "reserve")
    qherd.wait_state(held["id"], "running")
    assert sum(node.used_memory for node in qherd.client.nodes(site.name, fresh=True)) == 2 << 30
    inside = ("submit", "--inside", held["id"])
    script = 'echo "${SLURM_JOB_ID:-$QHERD_JOB_ID} $X"; exit 3'
    done = qherd.run(*inside, "--wait", "-e", "X=a b", "--", "sh", "-c", script, status=3)
    assert done.stdout == f"{held['job']} a b\n"
    left = qherd.json(*inside, "--", "sh", "-c", IDLE.format("step"))
    site.pid("step")
    qherd.run("release", held["id"])
    assert [end.state for end in qherd.client.wait([held["id"], left["id"]])] == [
        "cancelled",
        "failed",
    ]
    assert "not a reservation" in qherd.run(*inside, "--", "true", status=2).stderr
    site.assert_nothing_is_left()


def test_every_way_that_a_driver_ends_frees_its_slice_once(qherd, site):
    client, worker = qherd.client, {"count": 1, "command": ["sleep", "600"]}
    keeper = site.drive(IDLE.format("keeper"), slices=2, workers=worker)
    stopped, killed = (
        site.drive(IDLE.format(label), workers=worker) for label in ("stopped", "killed")
    )
    doomed = site.pid("killed")
    site.pid("stopped")
    until(lambda: sum(work.role == "worker" for work in client.work(state="running")) == 3)
    assert (slices_in_use(qherd), len(pools(qherd))) == (4, 2)

    ends = {
        client.drive(["/no/such/program"], cluster=site.name, time="10m").id: (
            "failed",
            "could not be started",
        ),
        site.drive("exit 3").id: ("failed", ""),
        site.drive("true").id: ("completed", ""),
        site.drive("exit 1", ready="false", workers=worker).id: ("failed", "before it was ready"),
        site.drive("sleep 600", ready="false", startup=2, workers=worker).id: (
            "failed",
            "not ready within 2s",
        ),
        site.drive("sleep 600", time=2).id: ("timeout", ""),
        stopped.id: ("cancelled", ""),
        killed.id: ("failed", ""),
    }
    client.cancel(stopped)
    qherd.kill()
    os.kill(doomed, signal.SIGKILL)
    qherd.start()
    for end in client.wait(list(ends)):
        state, words = ends[end.ref]
        assert end.state == state and words in (end.work.reason or ""), end
    until(lambda: len(pools(qherd)) == 1)
    assert slices_in_use(qherd) == 2 and psutil.pid_exists(site.pid("keeper"))
    assert [work.parent for work in client.work(state="active") if work.role == "worker"] == [
        keeper.id
    ]

    [pool] = pools(qherd)
    assert client.cancel(f"{site.name}:{pool.job}")[0].ok
    assert client.wait(keeper)[0].state == "failed"
    site.assert_nothing_is_left()
    ended = [event.subject for event in client.events(kind="work.ended")]
    assert sorted(ended) == sorted(work.id for work in client.work())
    assert sum(work.role == "worker" for work in client.work()) == 3


def test_a_driver_outlives_the_connection_and_submits_jobs_of_its_own(qherd, slurm, sshd):
    client = qherd.watch(sshd)
    submit = f'env | grep ^SLURM > variables; {shutil.which("sbatch")} --wait -o own.out --wrap "echo ran"'
    script = f"touch began; until [ -e go ]; do sleep 0.1; done; {submit}"
    workers = ("--worker", 'echo "$QHERD_DRIVER_HOST $QHERD_WORKER" > worker', "--workers=1")
    driver = qherd.json("drive", "--time=10m", *workers, "--", "sh", "-c", script)["id"]
    until((sshd.home / "worker").exists)
    assert len(slurm.run("squeue", "-hs", "-o", "%i").split()) >= 2
    sshd.stop()
    (sshd.home / "go").touch()
    until(lambda: (sshd.home / "own.out").exists())
    sshd.start()
    [end] = client.wait(driver)
    assert (end.state, (sshd.home / "worker").read_text()) == ("completed", f"{end.work.host} 0\n")
    assert (sshd.home / "variables").read_text() == f"SLURM_CONF={slurm.conf}\n"


def test_a_driver_that_no_reservation_could_outlast_is_refused(qherd, sshd):
    client = qherd.watch(sshd)
    assert "needs a time limit" in qherd.run("drive", "--", "true", status=2).stderr
    for options, words in (
        ({"queue": "debug", "time": "1h"}, "at most 28m"),
        ({"queue": "nope", "time": 60}, "Invalid partition"),
    ):
        [end] = client.wait(client.drive(["true"], **options))
        assert end.state == "refused" and words in end.work.reason


def test_other_schedulers_refuse_reservations_and_drivers(qherd):
    with lsf.running() as site:
        client = qherd.watch(site)
        with pytest.raises(Invalid, match="need Slurm or `local`, and this is lsf"):
            client.reserve(memory="1G")
        assert "need Slurm" in qherd.run("drive", "--time=1h", "--", "true", status=2).stderr


def test_services_and_reservations_take_shares_and_are_no_aliens(qherd):
    require_root()
    local = {"cpus": 8, "memory": "64G", "aliens": True, "uid_min": 0, "heartbeat": "300ms"}
    qherd.configure(clusters={"local": local})
    client, here = qherd.start(), {"chdir": str(qherd.cwd)}
    held = client.reserve(memory="2G")
    client.start_service(
        "db", ["sh", "-c", IDLE.format("db")], memory="1.5G", health="true", **here
    )
    client.submit(["sh", "-c", IDLE.format("step")], inside=held.id, **here)
    paths = [qherd.cwd / f"{label}.pid" for label in ("db", "step")]
    ours = {int(until(lambda p=path: p.exists() and p.read_text().strip())) for path in paths}
    with psutil.Popen(["sleep", "600"], user=OTHER_USER) as stray:
        try:
            until(
                lambda: stray.pid in {alien.pid for alien in client.nodes("local")[0].aliens or ()}
            )
            [node] = client.nodes("local", fresh=True)
            assert ours.isdisjoint(alien.pid for alien in node.aliens) and node.used_shares == 4
        finally:
            stray.kill()
