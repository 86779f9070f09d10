"""Faults between qherd and a real Slurm, at the worst moments."""

import contextlib
import os
import random
import shutil
import threading
import time
from collections import Counter

from qherd import Client, Request
from qherd.model.errors import ServerUnavailable
from tests.conftest import write_program
from tests.labs.daemons import until

SBATCH = shutil.which("sbatch")
TIMED_OUT = 'echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1'


def gated_sbatch(root, before="", after=""):
    """Runs `before`, sbatch, and `after`; either may be `pause`, which lasts until `go` exists."""
    pause = f"pause() {{ touch {root}/paused; until [ -e {root}/go ]; do sleep 0.05; done; }}"
    return write_program(root / "sbatch", f'{pause}\n{before}\n{SBATCH} "$@"\n{after}')


def submit_unawaited(qherd):
    body = {"command": ["true"], "queue": "maint"}
    return qherd.client.connection.call("POST", "/work", dict, {"wait": 0}, body)["id"]


def test_a_crash_after_sbatch_makes_one_job(qherd, slurm, sshd, tmp_path):
    qherd.watch(sshd, commands={"sbatch": gated_sbatch(tmp_path, after="pause")})
    before = slurm.states().keys()
    work = submit_unawaited(qherd)
    until((tmp_path / "paused").exists)
    qherd.kill()
    qherd.start()
    assert {qherd.wait_state(work, "pending").work.job} == slurm.states().keys() - before
    (tmp_path / "go").touch()


def test_a_job_that_is_created_late_is_found_and_an_owed_cancel_is_paid(
    qherd, slurm, sshd, tmp_path
):
    client = qherd.watch(sshd, commands={"sbatch": gated_sbatch(tmp_path, before="pause")})
    before = slurm.states().keys()
    work = submit_unawaited(qherd)
    until((tmp_path / "paused").exists)
    sshd.cut()
    until(lambda: "looking for its job" in (client.show(work).work.reason or ""))
    assert "as soon as its job is known" in client.cancel(work)[0].detail
    (tmp_path / "go").touch()
    [end] = client.wait(work)
    assert end.state == "cancelled"
    assert {job: slurm.states()[job] for job in slurm.states().keys() - before} == {
        end.work.job: "CANCELLED"
    }


def test_a_send_that_is_still_on_its_way_is_fenced_off(qherd, slurm, start_sshd, tmp_path):
    stall = f'case "$*" in *staging*) [ -e {tmp_path}/paused ] || {{ touch {tmp_path}/paused; '
    stall += f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; trap 'touch {tmp_path}/resumed' EXIT; }};; esac"
    write_program(tmp_path / "bin/mkdir", f'{stall}\n{shutil.which("mkdir")} "$@"')
    sshd = start_sshd(env={"SLURM_CONF": slurm.conf, "PATH": f"{tmp_path}/bin:/usr/bin:/bin"})
    qherd.watch(sshd)
    before = slurm.states().keys()
    work = submit_unawaited(qherd)
    until((tmp_path / "paused").exists)
    qherd.kill()
    qherd.start()
    job = qherd.wait_state(work, "pending").work.job
    (tmp_path / "go").touch()
    until((tmp_path / "resumed").exists)
    qherd.wait_polls()
    claims = sorted(path.read_text() for path in sshd.home.glob(".qherd/staging/*/.claim"))
    assert claims == ["fence\n", "sender\n"] and slurm.states().keys() - before == {job}


def test_what_nothing_settles_is_left_to_a_person(qherd, slurm, sshd, tmp_path):
    sbatch = gated_sbatch(
        tmp_path, before=f"echo x >> {tmp_path}/calls; [ -e {tmp_path}/go ] || {{ {TIMED_OUT}; }}"
    )
    client = qherd.watch(sshd, commands={"sbatch": sbatch})
    works = client.submit_many([Request(command=("true",))] * 3)
    assert {end.state for end in client.wait(works)} == {"unsettled"}
    assert "qherd decide w1" in qherd.run("wait", "w1", status=1).stdout
    qherd.kill()
    qherd.start()
    qherd.wait_polls()
    assert (
        "w3 is unsettled" in qherd.run("work").stderr
        and (tmp_path / "calls").read_text() == "x\n" * 3
    )

    (tmp_path / "go").touch()
    qherd.run("decide", "w1", "--resubmit")
    qherd.run("decide", "w2", "--abandon")
    qherd.run("decide", "w3", "--job", slurm.sbatch(script="exit 4"))
    ends = client.wait(works)
    assert [(end.state, end.work.exit_code) for end in ends] == [
        ("completed", 0),
        ("gone", None),
        ("failed", 4),
    ]
    assert "only unsettled" in qherd.run("decide", "w1", "--resubmit", status=1).stderr


def test_the_accounting_settles_a_job_that_has_left_the_queue(
    qherd, start_slurm, start_sshd, tmp_path
):
    slurm = start_slurm(accounting=True)
    sshd = start_sshd(env={"SLURM_CONF": slurm.conf})
    sbatch = write_program(tmp_path / "sbatch", f'{SBATCH} "$@" >/dev/null; {TIMED_OUT}')
    squeue = write_program(tmp_path / "squeue", 'exec squeue "$@" --name=forgotten')
    client = qherd.watch(sshd, commands={"sbatch": sbatch, "squeue": squeue})
    [end] = client.wait(client.submit(["sh", "-c", "exit 5"]))
    assert (end.state, end.work.exit_code, [end.work.job]) == ("failed", 5, list(slurm.states()))


def test_old_staging_directories_are_cleared_and_nothing_else(qherd, sshd):
    client = qherd.watch(sshd)
    client.wait([client.submit(["true"]) for _ in range(2)])
    root = sshd.home / ".qherd/staging"
    old, recent = root.iterdir()
    strangers = [root / "notes", root / ("a" * 32)]
    for path in (*strangers, old):
        path.mkdir(exist_ok=True)
        os.utime(path, (time.time() - 8 * 86_400,) * 2)
    qherd.run("stop")
    qherd.start()
    until(lambda: not old.exists())
    assert set(root.iterdir()) == {recent, *strangers}


def test_200_submissions_under_random_faults(qherd, start_slurm, start_sshd, tmp_path):
    chance = random.Random(2027)
    slurm = start_slurm(MessageTimeout=2)
    sshd = start_sshd(env={"SLURM_CONF": slurm.conf})
    # Slowed so that most faults strike while a submission is under way.
    sbatch = write_program(
        tmp_path / "sbatch", f'sleep 0.04; {SBATCH} "$@"; s=$?; sleep 0.04; exit $s'
    )
    qherd.watch(sshd, interval="500ms", commands={"sbatch": sbatch})
    port, accepted = qherd.url.rpartition(":")[2], {}
    client = Client(qherd.url, qherd.token)

    def submit(numbers):
        batch = [
            Request(command=("sh", "-c", f"echo {n} >> runs"), name=f"n{n}", key=f"k{n}")
            for n in numbers
        ]
        while numbers[0] not in accepted:
            with contextlib.suppress(ServerUnavailable):
                accepted.update(zip(numbers, client.submit_many(batch), strict=True))

    def kill_server():
        qherd.kill()
        qherd.start("--port", port)

    def freeze_controller():
        with slurm.slurmctld.frozen():
            time.sleep(chance.uniform(1, 4))

    for first in range(0, 200, 10):
        qherd.wait_status("ok")
        submitter = threading.Thread(target=submit, args=[range(first, first + 10)], daemon=True)
        submitter.start()
        time.sleep(chance.random())
        (kill_server, sshd.cut, freeze_controller)[first % 3]()
        submitter.join()

    ends = client.wait([accepted[n] for n in range(200)], timeout=180)
    runs = Counter(map(int, (sshd.home / "runs").read_text().split()))
    names = Counter(slurm.run("squeue", "-ht", "all", "-o", "%j").split())
    assert max(runs.values()) == max(names.values()) == 1
    assert len(client.work()) == 200
    assert {n for n, end in enumerate(ends) if end.state == "completed"} == runs.keys()
    assert {end.state for end in ends} <= {"completed", "unsettled"} and len(runs) >= 190
