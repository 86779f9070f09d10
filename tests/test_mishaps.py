"""A clock that is stepped, a disk that fills, and a controller that forgets jobs."""

import asyncio
import contextlib
import gc
import shutil
import time
from functools import partial

import psutil
import pytest

from qherd.control.journal import to_the_end
from tests.conftest import lab_directory, write_program
from tests.labs.daemons import until, which
from tests.soak.rig import Server

DAY = 86_400


@pytest.fixture
def server():
    with lab_directory() as root, contextlib.closing(Server(root)) as qherd:
        yield qherd


@pytest.mark.parametrize("step", [DAY, -DAY])
def test_a_step_of_the_clock_changes_nothing_about_jobs(server, slurm, sshd, step):
    client = server.watch(sshd)
    [early] = client.wait(client.submit(["echo", "hi"], cluster="lab"))
    client.start_service("keeper", ["sleep", "600"], cluster="lab", time=3600)
    until(lambda: client.service("keeper").healthy)
    server.step_clock(step)
    [late] = client.wait(client.submit(["sh", "-c", "exit 3"], cluster="lab"))
    assert (late.state, late.work.exit_code) == ("failed", 3)
    assert server.run("logs", early.work.id).stdout == "hi\n"
    server.wait_polls()
    [instance] = [job for job in client.jobs("lab", state="active") if job.name == "keeper"]
    assert 3000 < instance.time_left <= 3602
    assert sum(work.role == "instance" for work in client.work()) == 1


def test_a_full_disk_loses_no_local_outcome_and_stops_no_loop(server):
    server.configure(clusters={"local": {"cpus": 1}})
    client = server.start()
    gated = "echo $$ >pid; until [ -e go ]; do sleep 0.05; done; exit 3"
    works = [client.submit(["sh", "-c", s], chdir=str(server.cwd)) for s in (gated, "exit 4")]
    pid = int(until(lambda: (path := server.cwd / "pid").exists() and path.read_text()))
    # The next line of the log needs a new block.
    with (server.home.root / "serve.log").open("ab") as log:
        log.write(b"\n" * (-log.tell() % 65536))
    with server.disk_full():
        (server.cwd / "go").touch()
        until(lambda: not psutil.pid_exists(pid))
        until(lambda: client.poll("local").status == "stale")
    assert [end.work.exit_code for end in client.wait(works, timeout=120)] == [3, 4]


@contextlib.contextmanager
def forgetting(slurm):
    """The controller comes back as it was before, as after a crash between two saves."""
    state, saved = slurm.root / "state", slurm.root / "saved"
    slurm.slurmctld.stop()
    shutil.copytree(state, saved)
    slurm.start()
    yield
    slurm.slurmctld.kill()
    shutil.rmtree(state)
    saved.rename(state)
    slurm.start()


@contextlib.contextmanager
def polls_held(gate):
    gate.touch()
    try:
        yield
    finally:
        gate.unlink()


@pytest.fixture
def gate(qherd, sshd, tmp_path):
    """While this file exists, a poll waits and the cluster stays ok."""
    gate = tmp_path / "gate"
    wait = f'while [ -e {gate} ]; do sleep 0.05; done; exec {which("squeue")} "$@"'
    commands = {"squeue": write_program(tmp_path / "squeue", wait)}
    qherd.watch(sshd, interval="1h", timeout="5m", commands=commands)
    qherd.wait_status("ok")
    return gate


@pytest.mark.parametrize("array", [None, "1-3"])
def test_work_never_takes_the_outcome_of_other_work_that_gets_its_id(qherd, slurm, gate, array):
    client = qherd.client
    with polls_held(gate):
        with forgetting(slurm):
            first = client.submit(["true"], cluster="lab", queue="maint", array=array)
        second = client.submit(["true"], cluster="lab", array=array)
    assert second.job == first.job
    assert [end.state for end in client.wait([first, second])] == ["gone", "completed"]


@pytest.mark.parametrize("is_service", [False, True])
def test_cancelling_forgotten_work_spares_the_job_that_has_its_id(qherd, slurm, gate, is_service):
    client, terms = qherd.client, {"cluster": "lab", "queue": "maint"}
    with contextlib.ExitStack() as held:
        with forgetting(slurm):
            start = (
                partial(client.start_service, "keeper")
                if is_service
                else partial(client.submit, retries=1)
            )
            work = start(["true"], **terms)
            [listed] = until(lambda: [w for w in client.work() if w.job and w.states])
            held.enter_context(polls_held(gate))
            born = client.show(listed.id).job.job.submitted_at.timestamp()
            until(lambda: time.time() > born + 1)
        assert slurm.sbatch("--hold") == listed.job
        cancelling = qherd.spawn("cancel", work.id)
        if is_service:
            cancelling.wait()
        # The call has arrived once it has ruled out a retry.
        until(lambda: not client.show(listed.id).work.retries)
    assert client.wait(listed)[0].state == "gone"
    assert cancelling.wait() == (0 if is_service else 1)
    assert slurm.states()[listed.job] == "PENDING"


def test_a_write_that_fails_after_its_caller_has_left_logs_no_traceback(caplog):
    async def write():
        await asyncio.sleep(0.05)
        raise OSError("the disk is full")

    async def main():
        caller = asyncio.create_task(to_the_end(write()))
        await asyncio.sleep(0)
        caller.cancel()
        await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})

    asyncio.run(main())
    gc.collect()
    assert not caplog.records
