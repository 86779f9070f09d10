"""The embedded cluster."""

import contextlib
import json
import sys

import psutil
import pytest

from tests.labs.daemons import until

GATED = ["sh", "-c", "echo $$ >> pids; until [ -e go ]; do sleep 0.05; done; echo done; exit 7"]


@pytest.fixture
def submit(qherd):
    qherd.configure(clusters={"local": {"cpus": 4, "memory": "4G"}})
    qherd.start()
    return lambda command=GATED, **options: qherd.client.submit(
        command, chdir=str(qherd.cwd), **options
    )


def pids(qherd, count=1):
    path = qherd.cwd / "pids"
    until(lambda: path.exists() and path.read_text().count("\n") >= count)
    return [int(pid) for pid in path.read_text().split()]


def is_dead(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_with_nothing_set_up_a_job_gets_the_callers_directory_and_environment(qherd):
    assert qherd.run("submit", "--wait", "--", "echo", "hi", env={"SERVERS": "x"}).stdout == "hi\n"
    script = 'echo "$PWD ${SERVERS-none} $CALLERS $GIVEN"; exit 3'
    done = qherd.run(
        "submit",
        "--wait",
        "-e",
        "GIVEN=b",
        "--",
        "sh",
        "-c",
        script,
        env={"CALLERS": "a"},
        status=3,
    )
    assert done.stdout == f"{qherd.cwd} none a b\n"
    assert [(job["state"], job["exit_code"]) for job in qherd.json("jobs")] == [
        ("failed", 3),
        ("completed", 0),
    ]
    assert "not found" in qherd.run("submit", "--wait", "--", "-nosuch", status=127).stdout.replace(
        "No such file", "not found"
    )


def test_jobs_queue_by_cores_and_by_memory_shares(qherd, submit):
    works = [submit(memory="1.1G"), submit(memory="2G"), submit(), submit(cpus=4)]
    until(
        lambda: (
            [qherd.client.show(work.id).state for work in works]
            == ["running"] * 2 + ["pending"] * 2
        )
    )
    [node] = qherd.client.nodes()
    assert (node.used_cpus, node.used_memory) == (2, 4 << 30)
    assert "enough cores or memory" in qherd.run("show", works[2].id).stdout
    (qherd.cwd / "go").touch()
    *others, wide = (end.job.job for end in qherd.client.wait(works))
    assert wide.started_at >= max(job.ended_at for job in others)
    for option in ("--cpus=5", "--memory=5G", "--nodes=2", "--gpus=1", "--queue=x", "--native=-x"):
        assert "the cluster `local`" in qherd.run("submit", option, "--", "true", status=2).stderr


def test_limits_hold_with_no_server_running(qherd, submit):
    hog = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)\nx = b'x' * (300 << 20); time.sleep(600)"
    works = [
        submit(["sh", "-c", "echo $$ >> pids; sleep 600"], time="3s"),
        submit(["sh", "-c", 'echo $$ >> pids; "$0" -c "$1"', sys.executable, hog], memory="100M"),
    ]
    running = pids(qherd, 2)
    qherd.kill()
    (qherd.cwd / "go").touch()
    until(lambda: all(map(is_dead, running)))
    qherd.start()
    late, greedy = qherd.client.wait(works)
    assert (late.state, greedy.state) == ("timeout", "failed") and "memory" in greedy.work.reason


@pytest.mark.parametrize("ending", ["cancel", "exit"])
def test_no_process_of_a_job_outlives_it(qherd, submit, ending):
    script = "set -m; sleep 600 & echo $! >> pids; until [ -e go ]; do sleep 0.05; done"
    work = submit(["bash", "-c", script])
    [child] = pids(qherd)
    qherd.client.cancel(work) if ending == "cancel" else (qherd.cwd / "go").touch()
    assert qherd.client.wait(work)[0].state == ("cancelled" if ending == "cancel" else "completed")
    until(lambda: is_dead(child))


def test_jobs_outlive_a_restart_and_run_once(qherd, submit):
    works = [submit(cpus=4), submit(array="1-3", array_limit=1)]
    pids(qherd)
    qherd.kill()
    qherd.start()
    assert qherd.client.show(works[0].id, fresh=True).state == "running"
    (qherd.cwd / "go").touch()
    assert [end.work.states for end in qherd.client.wait(works)] == [{"failed": 1}, {"failed": 3}]
    assert len(pids(qherd)) == 4 and qherd.run("logs", works[0].id).stdout == "done\n"
    assert "name one of its tasks" in qherd.run("logs", works[1].id, status=1).stderr


def test_a_reused_process_id_is_neither_followed_nor_killed(qherd, submit):
    work = submit()
    job = psutil.Process(pids(qherd)[0])
    qherd.kill()
    job.parent().kill()
    job.kill()
    with psutil.Popen(["sleep", "600"], start_new_session=True) as stranger:
        try:
            notes = qherd.home.state / "local" / work.job / "0.run"
            notes.write_text(notes.read_text() + json.dumps({"pid": stranger.pid}) + "\n")
            qherd.start()
            assert qherd.client.wait(work)[0].state == "gone" and stranger.poll() is None
        finally:
            stranger.kill()


def test_a_batch_script_keeps_its_size_and_its_task_variable(qherd, submit):
    script = "#!/bin/sh\n#SBATCH -p gpu -c 2 --array=4-5\necho $SLURM_ARRAY_TASK_ID"
    [end] = qherd.client.wait(submit(None, script=script))
    assert (end.work.states, end.job.job.cpus) == ({"completed": 2}, 2)
    assert qherd.run("logs", f"local:{end.work.job}_5").stdout == "5\n"


def test_an_environment_is_erased_when_its_work_ends(qherd, submit):
    def holders():
        files = (path for path in qherd.home.state.rglob("*") if path.is_file())
        return [path for path in files if b"hunter2-secret" in path.read_bytes()]

    work = submit(env={"PASSWORD": "hunter2-secret"})
    assert holders() and "hunter2" not in qherd.run("show", "--json", work.id).stdout
    assert qherd.home.state.stat().st_mode & 0o077 == 0
    (qherd.cwd / "go").touch()
    qherd.client.wait(work)
    until(lambda: not holders())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("echo hi".encode("utf-16"), "UTF-16"),
        (b" \n", "empty"),
        (b"#!/bin/sh\recho\r", "CR alone"),
        (b"#" * (5 << 20), "limit of 4 MB"),
    ],
    ids=["utf-16", "empty", "cr", "huge"],
)
def test_a_script_that_cannot_run_is_refused_with_the_cause(qherd, content, message):
    (qherd.cwd / "job.sh").write_bytes(content)
    assert message in qherd.run("submit", "job.sh", status=2).stderr
    assert qherd.json("work") == []


def test_inputs_that_are_already_in_place_are_left_untouched(qherd):
    (qherd.cwd / "real").write_text("data")
    (qherd.cwd / "link").symlink_to("real")
    done = qherd.run(
        "submit", "--wait", "--input=link", "--output=copy", "--", "cp", "link", "copy"
    )
    assert (qherd.cwd / "link").is_symlink() and "fetched 1 file" in done.stderr
    assert sorted(path.name for path in qherd.cwd.iterdir()) == ["copy", "link", "real"]
