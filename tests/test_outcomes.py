"""Jobs that leave a real Slurm's queue while qherd is not looking."""

import shutil

from tests.labs.daemons import until


def forget_at_once(slurm):
    """Restarts the controller with no memory, so that its ids begin again."""
    slurm.slurmctld.stop()
    for path in (slurm.root / "state").glob("job_state*"):
        path.unlink()
    for path in (slurm.root / "state").glob("hash.*"):
        shutil.rmtree(path)
    slurm.start()


def accounted(slurm, job, state):
    """A quick job's end can be recorded first, under a stand-in name, and the rest seconds later."""

    def is_whole():
        record = slurm.run("sacct", "-nXj", job, "-o", "State%20,JobName%20")
        return state in record and "allocation" not in record

    until(is_whole, pause=0.2)


def test_the_accounting_tells_and_a_reused_id_is_another_job(qherd, start_slurm, start_sshd):
    slurm = start_slurm(accounting=True)
    sshd = start_sshd(env={"SLURM_CONF": slurm.conf, "TZ": "America/New_York"})
    wait = f"until [ -e {sshd.home}/go ]; do sleep 0.1; done"
    job = slurm.sbatch("-J", "a|b\nc", script=f"{wait}; exit 3")
    array = slurm.sbatch("--array=1-3%1", script=f"{wait}; exit $((SLURM_ARRAY_TASK_ID - 1))")
    client = qherd.watch(sshd)
    old = qherd.wait_state(f"lab:{job}", "running").job.job
    qherd.run("stop")

    (sshd.home / "go").touch()
    unseen = slurm.sbatch(script="echo unseen")
    for ended in (job, f"{array}_2", f"{array}_3"):
        accounted(slurm, ended, "FAILED")
    for ended in (f"{array}_1", unseen):
        accounted(slurm, ended, "COMPLETED")
    forget_at_once(slurm)
    assert slurm.sbatch("-H", "-J", "a|b\nc") == job

    qherd.start()
    qherd.wait_state(f"lab:{job}", "held")
    assert qherd.kinds(job)[-3:] == ["ended", "submitted", "held"]
    [first] = [ended for ended in client.history("lab") if ended.id == job]
    assert (first.state, first.exit_code, first.name) == ("failed", 3, "a|b\nc")
    assert first.submitted_at == old.submitted_at <= first.ended_at <= qherd.cluster().observed_at
    assert client.wait(f"lab:{array}")[0].job.states == {"failed": 2, "completed": 1}
    assert qherd.run("logs", f"lab:{unseen}").stdout == "unseen\n"


def test_a_database_that_is_down_makes_no_job_gone(qherd, start_slurm, start_sshd):
    slurm = start_slurm(accounting=True)
    sshd = start_sshd(env={"SLURM_CONF": slurm.conf})
    job = slurm.sbatch("-H")
    # An sacct that is caught by the database's restart must not use up the test's patience.
    qherd.watch(sshd, interval="200ms", timeout="20s")
    qherd.wait_state(f"lab:{job}", "held")
    qherd.run("stop")
    slurm.run("scancel", job)
    accounted(slurm, job, "CANCELLED")
    forget_at_once(slurm)
    slurm.slurmdbd.stop()

    qherd.start()
    qherd.wait_polls(4)
    assert qherd.states()[job] == "unknown" and qherd.kinds(job) == []
    assert "cannot be looked up" in qherd.run("jobs").stderr
    slurm.start()
    qherd.wait_state(f"lab:{job}", "cancelled")


def test_with_no_accounting_a_vanished_job_is_gone_and_never_retried(
    qherd, start_slurm, start_sshd
):
    slurm = start_slurm()
    sshd = start_sshd(env={"SLURM_CONF": slurm.conf})
    work = qherd.watch(sshd).submit(["true"], native=["--hold"], retries=3)
    qherd.wait_state(work.id, "held")
    forget_at_once(slurm)
    assert "gone" in qherd.run("wait", work.id, status=1).stdout
    end = qherd.client.show(work.id)
    assert (end.work.attempt, end.work.exit_code, slurm.states()) == (1, None, {})
    assert "may or may not have succeeded" in end.job.explanation
