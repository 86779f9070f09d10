"""Watching a real Slurm over a real sshd."""

import os
import random
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from qherd import Client
from qherd.model.event import State
from tests.conftest import require_root, running_qherd, write_program
from tests.labs.daemons import until
from tests.labs.slurm import OTHER_USER

ODD_TEXTS = [
    "a|b",
    "line\nbreak",
    "\n99|99|RUNNING|root|1|1|1|1|0|0|n1|1|1|1||\x1e\x1e\x1e\x1e\x1e\x1e\x1e\x1e\x1e\x1f|x;\n",
    ";\n",
    "\x1b]0;title\x07",
    "(null) ",
    " é ☃ ",
    "x" * 1000,
]


def counting(root, program):
    """A wrapper of a Slurm command, and a way to read the arguments of each call so far."""
    log = root / f"{program}.calls"
    log.touch()
    path = write_program(root / program, f'echo "$*" >> {log}; exec {shutil.which(program)} "$@"')
    return path, lambda: log.read_text().split("\n")[:-1]


def test_counts_and_states_agree_with_slurm(qherd, slurm, sshd):
    running = [slurm.sbatch("-N1", "--exclusive", "-t", "20") for _ in range(2)]
    waiting = slurm.sbatch("-N1", "--exclusive")
    for job in running:
        slurm.wait_for(job, "RUNNING")
    qherd.watch(sshd, interval=None)

    queues = {queue["name"]: queue for queue in qherd.json("queues", "-c", "lab")}
    assert (queues["batch"]["running"], queues["batch"]["queued"]) == (2, 1)
    for line in slurm.run("sinfo", "-ho", "%R %a %D %C").splitlines():
        name, availability, nodes, cpus = line.split()
        _, idle, _, total = map(int, cpus.split("/"))
        queue = queues.pop(name)
        assert (queue["up"], queue["node_count"]) == (availability == "up", int(nodes))
        assert (queue["idle_cpus"], queue["cpus"]) == (idle, total)
    assert not queues
    assert {job["id"]: job["native_state"] for job in qherd.json("jobs", "--all")} == slurm.states()
    row = next(line for line in qherd.run("queues").stdout.splitlines() if "batch" in line)
    assert row.split()[:5] == ["lab", "batch*", "up", "2", "1"]

    job = qherd.json("show", f"lab:{running[0]}")
    assert (job["cpus"], job["time_limit"], job["nodes"][0]) == (16, 1200, "n")
    assert 1100 < job["time_left"] <= 1200 and job["started_at"].endswith("Z")
    until(lambda: "Resources" in slurm.run("squeue", "-hj", waiting, "-o", "%r"))
    assert "enough resources" in qherd.run("show", "--fresh", f"lab:{waiting}").stdout


def test_gpus_expected_starts_and_jobs_in_two_queues(qherd, slurm, sshd):
    client = qherd.watch(sshd)
    asked = {"--gres=gpu:1": 1, "--gpus=a100:2": 2}
    jobs = {
        slurm.wait_for(slurm.sbatch(option), "RUNNING"): count for option, count in asked.items()
    }
    later = slurm.sbatch("-p", "batch,debug", "-n2", "--gpus-per-task=1", "--begin=now+1hour")
    until(lambda: client.show(f"lab:{later}").job.job.expected_start_at)
    assert {job.id: job.gpus for job in client.jobs("lab", state="active")} == jobs | {later: 2}
    assert "expected to start in 59m" in client.show(f"lab:{later}").job.explanation
    figures = {q.name: (q.queued, q.idle_gpus, q.gpus) for q in client.queues("lab", fresh=True)}
    assert figures == {"batch": (1, 1, 4), "debug": (1, 1, 4), "maint": (0, 0, 0)}
    [node] = client.nodes("lab", name="n1")
    assert (node.gpus, node.used_gpus, node.memory, node.used_memory) == (
        4,
        3,
        16000 << 20,
        200 << 20,
    )


def test_no_name_or_comment_drops_splits_or_forges_a_row(qherd, slurm, sshd):
    before = slurm.states().keys()
    sent = {slurm.sbatch("-H", "-J", text, "--comment", text): text for text in ODD_TEXTS}
    undecodable = slurm.sbatch("-H", "-J", os.fsdecode(b"caf\xe9"), "-A", "a\x1eb|c\n")
    jobs = {job.id: job for job in qherd.watch(sshd).jobs("lab") if job.id not in before}
    assert jobs.pop(undecodable).name == "caf\ufffd"
    assert {job.id: (job.name, job.comment) for job in jobs.values()} == {
        job: (text, text) for job, text in sent.items()
    }
    table = qherd.run("jobs", "--state", "held").stdout
    assert "\x1b" not in table and len(table.splitlines()) == len(sent) + 3


def test_arrays_are_followed_task_by_task_and_folded_in_tables(qherd, slurm, sshd):
    client = qherd.watch(sshd)
    qherd.wait_status("ok")
    array = slurm.sbatch("--array=1-1000%2", "--hold")
    assert qherd.wait_state(f"lab:{array}", "held").job.states == {"held": 1000}
    slurm.run("scontrol", "release", array)
    until(lambda: client.show(f"lab:{array}").job.states == {"running": 2, "pending": 998})
    assert client.show(f"lab:{array}_500").state == "pending"
    [batch] = [queue for queue in client.queues("lab", fresh=True) if queue.name == "batch"]
    assert (batch.running, batch.queued) == (2, 998)
    rows = qherd.run("jobs", "--state", "active").stdout.splitlines()[1:-1]
    assert len(rows) == 2 and "running x2" in rows[0] and "pending x998" in rows[1]

    assert client.cancel(f"lab:{array}_[900-999]")[0].ok
    assert client.hold(f"lab:{array}_7")[0].ok and client.release(f"lab:{array}_7")[0].ok
    slurm.run("scancel", array)
    until(lambda: client.show(f"lab:{array}").job.states == {"cancelled": 1000})
    tasks = Counter()
    for event in client.events("lab", kind="job"):
        tasks[event.kind] += event.job.tasks * (event.job.parent == array)
    assert (tasks["job.submitted"], tasks["job.started"], tasks["job.ended"]) == (1000, 2, 1000)


def test_a_heterogeneous_job_is_one_whole(qherd, slurm, sshd):
    client = qherd.watch(sshd)
    whole = slurm.run("sbatch", "--parsable", "-n1", ":", "-n2", "--wrap", "sleep 600").strip()
    until(lambda: client.show(f"lab:{whole}").job.states == {"running": 2})
    parts = client.jobs("lab", parent=whole, sort="id")
    assert [(part.id, part.cpus) for part in parts] == [(f"{whole}+0", 1), (f"{whole}+1", 2)]
    assert client.cancel(f"lab:{whole}")[0].ok
    assert client.wait(f"lab:{whole}")[0].state == "cancelled"


def test_outcomes_and_a_requeue(qherd, slurm, sshd):
    client = qherd.watch(sshd, interval="200ms")
    qherd.wait_status("ok")
    ends = {
        "true": ("completed", 0, None),
        "exit 3": ("failed", 3, None),
        "kill -9 $$": ("failed", None, 9),
    }
    for script, end in ends.items():
        [detail] = client.wait(f"lab:{slurm.sbatch(script=script)}")
        assert (detail.state, detail.job.job.exit_code, detail.job.job.signal) == end

    # It outstays the signal, so that polls see its first run being cleaned up.
    job = slurm.sbatch(script=f"trap '' TERM; until [ -e {sshd.home}/go ]; do sleep 0.1; done")
    qherd.wait_state(f"lab:{job}", "running")
    slurm.run("scontrol", "requeue", job)
    qherd.wait_state(f"lab:{job}", "pending")
    (sshd.home / "go").touch()
    slurm.run("scontrol", "update", f"JobId={job}", "StartTime=now")
    assert client.wait(f"lab:{job}")[0].job.job.restarts == 1
    assert qherd.kinds(job) == ["submitted", "started", "requeued", "started", "ended"]


def test_queue_and_node_changes_are_events_and_history(qherd, slurm, sshd):
    client = qherd.watch(sshd, interval="200ms", queues=["batch", "maint", "nosuch"])
    qherd.wait_status("ok")
    unwatched = slurm.sbatch("-H", "-p", "debug")
    reason = "bad disk\nNodeName=n9 State=IDLE"
    for change in (
        ("PartitionName=maint", "State=UP"),
        ("PartitionName=maint", "State=DOWN"),
        ("NodeName=n2", "State=DRAIN", f"Reason={reason}", "Comment=a\nNodeName=zz"),
        ("NodeName=n2", "State=DOWN", "Reason=dead"),
        ("NodeName=n2", "State=RESUME"),
    ):
        slurm.run("scontrol", "update", *change)
        until(lambda: "*" not in slurm.run("sinfo", "-ho", "%t"))
        qherd.wait_polls()
        assert {node.name for node in client.nodes("lab")} == {"n1", "n2"}
    events = [(e.kind, e.subject) for e in client.events("lab", kind=["queue", "node", "job"])]
    assert events == [
        ("queue.up", "maint"),
        ("queue.down", "maint"),
        ("node.drained", "n2"),
        ("node.down", "n2"),
        ("node.up", "n2"),
    ]
    assert client.events("lab", kind="node.drained")[0].node.reason == "bad disk"
    assert [s.idle_cpus for s in client.queue_history("lab", queue="batch")][:3] == [32, 16, 32]
    assert unwatched not in qherd.states()
    assert "nosuch does not exist" in qherd.run("queues").stderr


@pytest.mark.parametrize("fault", ["stop", "freeze", "cut"])
def test_a_fault_changes_no_job_and_heals(qherd, slurm, sshd, tmp_path, fault):
    trap = tmp_path / "trap"
    half = f'{shutil.which("squeue")} "$@" | head -n 2; touch {trap}.sprung; sleep 3; exit'
    squeue = write_program(tmp_path / "squeue", f'[ -e {trap} ] && {{ {half}; }}; exec squeue "$@"')
    jobs = [slurm.wait_for(slurm.sbatch(), "RUNNING"), slurm.sbatch("-H"), slurm.sbatch("-H")]
    client = qherd.watch(
        sshd, timeout="5s" if fault == "cut" else "3s", commands={"squeue": squeue}
    )
    qherd.wait_status("ok")
    before, queues = qherd.states(), client.queues("lab")
    assert set(jobs) <= before.keys()

    def check(status):
        cluster = qherd.wait_status(status)
        assert cluster.error and cluster.observed_at
        assert (qherd.states(), client.queues("lab")) == (before, queues)
        if fault != "cut":
            listing = qherd.run("jobs")
            assert "lab is stale" in listing.stderr and f"lab:{jobs[0]}" in listing.stdout

    if fault == "stop":
        slurm.slurmctld.stop()
        try:
            check("stale")
        finally:
            slurm.start()
    elif fault == "freeze":
        with slurm.slurmctld.frozen():
            check("stale")
    else:
        trap.touch()
        until(trap.with_suffix(".sprung").exists)
        with sshd.daemon.frozen():
            sshd.cut()
            check("unreachable")
            trap.unlink()
    qherd.wait_status("ok")
    assert {job: qherd.states()[job] for job in jobs} == {job: before[job] for job in jobs}
    assert client.events("lab", kind="job") == []


def test_one_hung_cluster_delays_no_other(qherd, sshd, tmp_path):
    started = tmp_path / "started"
    hang = write_program(
        tmp_path / "squeue", f"touch {started}; while [ -e {started} ]; do sleep 0.2; done"
    )
    hung = sshd.settings | {"commands": {"squeue": hang}, "timeout": "10m"}
    qherd.configure(defaults={"interval": "100ms"}, clusters={"hung": hung, "lab": sshd.settings})
    qherd.start()
    until(started.exists)
    qherd.wait_polls(10)
    assert qherd.json("queues", "-c", "lab", "--fresh")
    assert [(c.name, c.polls > 0) for c in qherd.client.clusters()][1:] == [
        ("hung", False),
        ("lab", True),
    ]
    started.unlink()


def test_fifty_readers_cost_what_one_does(qherd, sshd, tmp_path):
    squeue, calls = counting(tmp_path, "squeue")
    qherd.watch(sshd, interval=None, commands={"squeue": squeue})
    qherd.wait_status("ok")
    together = threading.Barrier(50)

    def read(fresh):
        with Client(qherd.url, qherd.token) as client:
            client.server()
            together.wait()
            return client.jobs(all=True, fresh=fresh), client.queues(), client.nodes()

    with ThreadPoolExecutor(50) as pool:
        assert all(queues for _, queues, _ in pool.map(read, [False] * 50))
        assert len(calls()) == 1
        # The first to ask starts a poll, and those who ask after it began share the next.
        list(pool.map(read, [True] * 50))
        assert len(calls()) in (2, 3)


def test_everyones_jobs_are_listed_only_while_someone_reads_them(qherd, slurm, sshd, tmp_path):
    require_root()
    squeue, calls = counting(tmp_path, "squeue")
    client = qherd.watch(sshd, interval="100ms", commands={"squeue": squeue})
    qherd.wait_polls(10)
    assert sum("--user" not in call for call in calls()) == 1
    theirs = slurm.sbatch("-H", user=OTHER_USER)
    until(lambda: theirs in qherd.states())
    qherd.wait_polls(5)
    assert theirs in qherd.states() and theirs not in [job.id for job in client.jobs("lab")]
    assert qherd.kinds(theirs) == ["submitted", "held"]
    assert client.cancel(f"lab:{theirs}")[0].ok

    qherd.configure(clusters={"lab": sshd.settings | {"scope": "mine"}})
    assert {(q.running, q.queued) for q in client.queues("lab", fresh=True)} == {(None, None)}
    assert theirs not in qherd.states()


def test_a_restart_shows_the_last_state_and_then_what_ended_meanwhile(qherd, slurm, sshd):
    job = slurm.wait_for(slurm.sbatch(), "RUNNING")
    client = qherd.watch(sshd)
    seen = qherd.wait_status("ok").observed_at
    qherd.kill()
    slurm.run("scancel", job)
    slurm.wait_for(job, "CANCELLED")
    with slurm.slurmctld.frozen():
        qherd.start()
        assert qherd.states()[job] == "running"
        assert qherd.cluster().status == "stale" and qherd.cluster().observed_at >= seen
    qherd.wait_state(f"lab:{job}", "cancelled")
    qherd.kill()
    qherd.start()
    qherd.wait_polls()
    assert qherd.kinds(job) == ["ended"]
    assert [ended.id for ended in client.history("lab")].count(job) == 1


def test_kill_9_at_any_moment_loses_no_event_and_repeats_none(qherd, slurm, sshd):
    chance = random.Random(9)
    qherd.watch(sshd, interval="50ms")
    qherd.wait_status("ok")
    port, heard, jobs = qherd.url.rpartition(":")[2], [], []
    stream = Client(qherd.url, qherd.token).follow("lab", kind="job")
    assert isinstance(next(stream), State)

    def listen():
        for event in stream:
            heard.append(event)
            if event.job.name == "last":
                return

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    for _ in range(8):
        jobs += [slurm.sbatch(script=f"sleep {chance.random():.2f}") for _ in range(4)]
        time.sleep(chance.random())
        qherd.kill()
        qherd.start("--port", port)
    qherd.client.wait([f"lab:{job}" for job in jobs])
    slurm.sbatch("-J", "last", "--begin=now+1hour")
    listener.join(60)
    assert heard == qherd.client.events("lab", kind="job")
    assert {job: qherd.kinds(job) for job in jobs} == {
        job: ["submitted", "started", "ended"] for job in jobs
    }
    numbers = [event.seq for event in qherd.client.events()]
    assert numbers == list(range(1, len(numbers) + 1))


def test_with_no_configuration_a_working_scheduler_here_is_found(slurm):
    with running_qherd({"SLURM_CONF": str(slurm.conf)}) as qherd:
        clusters = [(c["name"], c["scheduler"], c["status"]) for c in qherd.json("clusters")]
        assert clusters == [("local", "local", "ok"), ("slurm", "slurm", "ok")]
        script = 'echo "$PWD $CALLERS ${SLURM_JOB_ID:+in slurm}"'
        done = qherd.run("submit", "--wait", "--", "sh", "-c", script, env={"CALLERS": "own"})
        assert done.stdout == f"{qherd.cwd} own in slurm\n"


def test_add_detects_the_scheduler_and_keeps_comments(qherd, sshd):
    text = '# my clusters\n[defaults]\ninterval = "30s"  # gentle\n'
    qherd.home.config_file.write_text(text)
    assert "lab is ok: slurm" in qherd.run("add", "lab", "--ssh-config", str(sshd.config)).stdout
    written = qherd.home.config_file.read_text()
    assert written.startswith(text) and 'scheduler = "slurm"' in written and sshd.connections == 1
    assert "already" in qherd.run("add", "lab", status=1).stderr
    assert (
        "not one destination" in qherd.run("add", "x", "--ssh=-oProxyCommand=id", status=2).stderr
    )
    assert "no working scheduler" in qherd.run("add", "x", "--here", status=1).stderr
    qherd.run("remove", "lab")
    assert qherd.home.config_file.read_text().strip() == text.strip()
    assert [cluster["name"] for cluster in qherd.json("clusters")] == ["local"]
    until(lambda: not qherd.masters())
