"""Probes, agents and aliens, on real processes. Other tests' processes show up here too."""

import contextlib
import os
import shutil
import signal
import subprocess
from datetime import timedelta

import psutil
import pytest

from qherd import Client, QherdError
from qherd.machines import scripts
from qherd.machines.report import parse_report
from qherd.model.errors import Conflict, Forbidden, Invalid, NotFound, Unauthorized
from qherd.model.machine import LARGEST_REPORT, Signal
from qherd.model.units import now
from tests.conftest import require_programs, require_root, write_program
from tests.labs.daemons import until, which
from tests.labs.slurm import OTHER_USER
from tests.reports import GB, process, report


@pytest.fixture
def own():
    """Takes processes that the test has started, and ends them after it."""
    with contextlib.ExitStack() as stack:

        def adopt(started):
            stack.enter_context(started)
            stack.callback(started.kill)
            return started

        yield adopt


def sleeper(user=OTHER_USER):
    return subprocess.Popen(["sleep", "300"], user=user, env={"PATH": os.defpath}, cwd="/")


def shell(script, **options):
    done = subprocess.run(["/bin/sh"], input=script.encode(), capture_output=True, **options)
    return done.stdout


def alien_ids(client, node):
    return {alien.pid for alien in client.node(node).node.aliens or ()}


def kinds(client, subject):
    return [event.kind for event in client.events(kind="node") if event.subject == subject]


def with_awk(awk, tmp_path):
    """An environment in which `awk` is that one."""
    require_programs(awk)
    (tmp_path / awk).mkdir()
    (tmp_path / awk / "awk").symlink_to(which(awk))
    return {"PATH": f"{tmp_path / awk}:{tmp_path}:{os.defpath}"}


@pytest.mark.parametrize("awk", ["gawk", "mawk"])
def test_the_probe_agrees_with_the_kernel_whatever_processes_are_called(awk, tmp_path, own):
    write_program(tmp_path / "nvidia-smi", "echo '81920, 512, [N/A], NVIDIA A100'")
    program = shutil.copy(which("sleep"), tmp_path / 'a) "b\\\n1 (c')
    words = [b"x\n1/status:Uid:\t7 \xff\x1b", "300"]
    odd = own(subprocess.Popen(words, executable=program, env={"PBS_JOBID": "12.server"}))
    found = parse_report(shell(scripts.probe(), env=with_awk(awk, tmp_path)))

    rows = {row.pid: row for row in found.processes}
    row, real = rows[odd.pid], psutil.Process(odd.pid)
    assert (row.parent, row.uid, row.user) == (os.getpid(), os.getuid(), real.username())
    assert (row.command, row.arguments) == ('a) "b\\?1 (c', "x?1/status:Uid:?7 \ufffd? 300")
    assert (row.job, row.evidence, rows[os.getpid()].evidence) == ("12", "environment", "probe")
    assert row.start / found.ticks == pytest.approx(real.create_time() - psutil.boot_time(), abs=2)
    assert (found.memory, found.swap) == (psutil.virtual_memory().total, psutil.swap_memory().total)
    assert [(g.name, g.memory, g.busy_percent) for g in found.gpus] == [
        ("NVIDIA A100", 80 * GB, None)
    ]
    assert found.addresses and found.cpus == psutil.cpu_count()


def test_the_probe_reads_jobs_from_cgroups_and_ancestors_alike_with_either_awk(tmp_path):
    cgroups = {
        2: "0::/system.slice/slurmstepd.scope/job_41/step_0/user/task_0",
        3: "4:memory:/slurm_n1/uid_1000/job_42/step_batch",
        4: "3:cpuset:/pbs_jobs.service/jobid/43.server",
        5: "3:cpuset:/torque/44.server",
        6: "4:memory:/lsf/site/job.45.1234.1700000000",
        7: "0::/user.slice/cronjob_46.service",
    }
    titles = {10: "slurmstepd: [47.batch]", 12: "sge_shepherd-48", 14: "slurmstepd: [49.0]"}
    for name in ("meminfo", "loadavg", "uptime"):
        shutil.copy(f"/proc/{name}", tmp_path)
    for pid in (*cgroups, *range(10, 16)):
        files = {
            "stat": f"{pid} (p) S {pid - 1 if pid - 1 in titles else 1}" + f" {2**33}" * 30,
            "status": f"Uid:\t{0 if pid in (10, 12) else 1000}",
            "cgroup": cgroups.get(pid, "0::/"),
            "cmdline": titles.get(pid, "p") + "\0",
        }
        (tmp_path / str(pid)).mkdir()
        for name, text in files.items():
            (tmp_path / str(pid) / name).write_text(text)
    probe = scripts.probe().replace("cd /proc", f"cd {tmp_path}")
    found, other = (parse_report(shell(probe, env=with_awk(a, tmp_path))) for a in ("gawk", "mawk"))
    assert found == other
    assert {row.start for row in found.processes} == {2**33}
    jobs = {row.pid: row.job for row in found.processes if row.job and row.uid}
    assert jobs == {2: "41", 3: "42", 4: "43", 5: "44", 6: "45", 11: "47", 13: "48"}
    assert not found.sees_all


def test_a_reused_process_id_is_not_signalled(own):
    victim = own(sleeper(user=None))
    found = parse_report(shell(scripts.probe()))
    [start] = [row.start for row in found.processes if row.pid == victim.pid]
    for boot, tick in ((found.boot, start - 1), ("an earlier boot", start)):
        assert b"another process" in shell(
            scripts.send_signal(Signal(victim.pid, boot, tick, True))
        )
    shell(scripts.send_signal(Signal(victim.pid, found.boot, start, False)))
    assert victim.wait() == -signal.SIGTERM


def test_this_machine_is_probed_and_looks_for_aliens_only_if_asked(qherd, own):
    require_root()
    stray, client = own(sleeper()), qherd.start()
    [node] = until(lambda: [node for node in client.nodes() if node.probed])
    assert (node.status, node.aliens, node.swap) == ("up", None, psutil.swap_memory().total)
    with pytest.raises(NotFound, match="no alien"):
        client.end_alien(node.name, stray.pid)

    qherd.configure(clusters={"local": {"aliens": True, "heartbeat": "500ms"}})
    until(lambda: stray.pid in alien_ids(client, node.name))
    assert stray.poll() is None and "sleep 300" in qherd.run("node", node.name).stdout
    assert stray.pid in [row["pid"] for row in qherd.json("processes", "-u", OTHER_USER)]
    assert "was signalled" in qherd.run("evict", f"local:{node.name}", str(stray.pid)).stdout
    assert stray.wait() == -signal.SIGTERM
    until(lambda: stray.pid not in alien_ids(client, node.name))
    events = [e.kind for e in client.events(kind="alien") if e.alien.pid == stray.pid]
    assert events == ["alien.found", "alien.gone"]


def test_on_slurm_only_what_no_job_accounts_for_is_flagged(qherd, slurm, sshd, own):
    require_root()
    client = qherd.watch(sshd, interval="300ms", heartbeat="1h", probe="agent")
    work = slurm.work

    def pid_in(name):
        return int(until(lambda: (work / name).exists() and (work / name).read_text()))

    def aliens_by_probe(node):
        began = now() + timedelta(seconds=1)
        until(lambda: (seen := qherd.cluster().all_observed_at) and seen > began)
        found = []
        for _ in range(3):
            client.heartbeat(shell(scripts.probe()), cluster="lab", node=node)
            found.append(alien_ids(client, f"lab:{node}"))
        return found

    def as_user(script):
        return slurm.sbatch("-w", "n1", script=script, user=OTHER_USER)

    srun = ["srun", "-w", "n1", "sh", "-c", "echo $$ >shell; exec sleep 300"]
    own(subprocess.Popen(srun, env=slurm.env, cwd=work, user=OTHER_USER, stdin=subprocess.DEVNULL))
    batch = as_user("env -i sleep 300 & echo $! >batch; wait")
    leaver = (
        "setsid -f sh -c 'echo $$ >left; exec sleep 300'; until [ -s left ]; do sleep 0.1; done"
    )
    ended = as_user(leaver)
    left = psutil.Process(pid_in("left"))
    try:
        of_jobs, outside = {pid_in("shell"), pid_in("batch")}, own(sleeper()).pid
        slurm.wait_for(ended, "COMPLETED")
        ours = {*of_jobs, left.pid, outside}
        assert [found & ours for found in aliens_by_probe("n1")] == [set(), set(), {left.pid}]
        assert [outside in found for found in aliens_by_probe("n2")] == [False, False, True]
        jobs = {p.pid: p.job for p in client.processes("lab", node="n1", user=OTHER_USER)}
        assert (jobs[pid_in("batch")], jobs[left.pid], jobs[outside]) == (batch, ended, None)
        detail = client.node("lab:n1")
        assert (len(detail.jobs), detail.node.used_shares, detail.node.shares) == (2, 2, 15)
    finally:
        left.kill()


def test_draining_and_resuming(qherd, slurm, sshd):
    client = qherd.watch(sshd, interval="1h")
    assert "not probed" in qherd.run("nodes", "-c", "lab").stdout
    with pytest.raises(NotFound, match="'n3'"):
        client.drain("lab:n[1-3]", "typo")
    with pytest.raises(Invalid, match="reason"):
        client.drain("n1", " ")
    assert slurm.run("sinfo", "-hR") == ""
    drained = qherd.json("drain", "lab:n[1-2]", "--reason", "fans; $(id)")
    assert [(node["schedulable"], node["reason"]) for node in drained] == [
        (False, "fans; $(id)")
    ] * 2
    resumed = qherd.json("resume", "-c", "lab", "n1", "n2")
    assert [(node["reason"], "DRAIN" in node["native_state"]) for node in resumed] == [
        (None, False)
    ] * 2
    assert kinds(client, "n1")[0] == "node.drained"


def test_an_agents_node_goes_down_on_time_and_comes_back(qherd, own):
    require_root()
    hosts = {"hosts": "a[1-3]", "heartbeat": "500ms", "aliens": True}
    qherd.configure(clusters={"farm": hosts})
    client, stray = qherd.start(), own(sleeper())
    token = qherd.run("token", "add", "agents", "--role", "agent", "-c", "farm").stdout
    env = {"QHERD_URL": qherd.url, "QHERD_TOKEN": token}
    agent = own(qherd.spawn("agent", "--name", "a1.example.org", "--may-end", env=env))
    until(lambda: stray.pid in alien_ids(client, "a1"))
    assert "a[2-3]" in qherd.run("nodes").stdout.splitlines()[1]

    agent.send_signal(signal.SIGSTOP)
    [down] = until(lambda: client.events("farm", kind="node.down"))
    last = down.node.heartbeat.heard_at
    assert 2.99 <= (down.at - last).total_seconds() < 5
    assert (client.node_totals("farm").down, client.node_totals("farm").memory) == (1, 0)
    agent.send_signal(signal.SIGCONT)
    [node] = until(lambda: client.nodes("farm", status="up"))
    assert node.heartbeat.longest_gap >= 3 and node.heartbeat.longest_gap_at == last
    assert kinds(client, "a1") == ["node.up", "node.down", "node.up"]

    assert client.end_alien("a1", stray.pid, force=True).outcome == "queued"
    assert stray.wait() == -signal.SIGKILL
    client.revoke_token("agents")
    assert agent.wait() == 1


def test_an_agents_token_sends_sound_heartbeats_and_nothing_else(qherd):
    qherd.configure(clusters={"farm": {"scheduler": "none", "aliens": True}})
    client = qherd.start()
    token = client.add_token("agents", "agent", clusters=["farm"]).secret
    agent = Client(qherd.url, token)
    for _ in range(3):
        agent.heartbeat(report(process(7, command="\x1b[2J")))

    def state():
        [node] = client.nodes("farm")
        return node.heartbeat.count, node.memory, node.aliens, client.events("farm", kind="node")

    before = state()
    bad = [
        b"",
        b"\xff",
        report()[:-9],
        report(memory=-1),
        report(host="a b"),
        report([1]),
        b"[" * 9999,
    ]
    for message in bad:
        with pytest.raises(Invalid, match=r"heartbeat|host name"):
            agent.heartbeat(message)
    with pytest.raises(Invalid, match="limit of 4 MB"):
        agent.heartbeat(report() + b" " * LARGEST_REPORT)
    for body, query, cause in (
        (report(), {"compressed": True}, "zlib"),
        (report()[:-9], {}, "whole output"),
        (report() + b" " * LARGEST_REPORT, {}, "limit of 4 MB"),
    ):
        with (
            pytest.raises(QherdError, match=cause),
            agent.connection.open("POST", "/heartbeats", query, body),
        ):
            pass
    for call in (
        agent.nodes,
        agent.stop,
        lambda: agent.submit(["true"]),
        lambda: agent.add_token("more", "agent", clusters=["farm"]),
        lambda: agent.heartbeat(report(), cluster="local"),
    ):
        with pytest.raises(Forbidden):
            call()
    with pytest.raises(Conflict, match="--may-end"):
        client.end_alien("n1", 7)
    assert state() == before and "\x1b" not in qherd.run("node", "n1").stdout

    client.stop()
    qherd.server.wait()
    assert not any(b"s3cret" in file.read_bytes() for file in qherd.home.state.glob("qherd.db*"))
    qherd.start()
    Client(qherd.url, token).heartbeat(report(process(7, command="\x1b[2J")))
    assert state() == (4, *before[1:]) and len(client.events(kind="alien")) == 1
    client.forget_node("n1")
    assert client.nodes("farm") == []
    with pytest.raises(Unauthorized):
        Client(qherd.url, "wrong").heartbeat(report())


def test_a_list_of_hosts_follows_its_file_and_takes_no_work(qherd):
    inventory = qherd.home.root / "hosts"
    inventory.write_text("n[01-64]\r\n", encoding="utf-8-sig")
    qherd.configure(clusters={"farm": {"scheduler": "none", "inventory": "hosts"}})
    client = qherd.start()
    assert qherd.run("nodes").stdout.splitlines()[1].split()[:5] == [
        *("farm", "n[01-64]", "defined", "not", "probed")
    ]
    assert client.submit(["true"]).cluster == "local"
    for call in (lambda: client.submit(["true"], cluster="farm"), lambda: client.drain("n01", "x")):
        with pytest.raises(Invalid, match="no scheduler"):
            call()
    inventory.write_text("n01\nn[02-\n")
    listing = qherd.run("nodes")
    assert "n[01-64]" in listing.stdout and "hosts, line 2" in listing.stderr
    inventory.write_text("n01\n")
    assert [node.name for node in client.nodes("farm")] == ["n01"]


def test_one_hanging_node_delays_no_other(qherd, start_sshd, tmp_path, own):
    require_root()
    require_programs("timeout")
    sshd = start_sshd()
    inner, tries = tmp_path / "config", tmp_path / "tries"
    inner.write_text(
        f"Host hung\n  ProxyCommand sh -c 'echo >> {tries}; exec sleep 30'\nHost closed\n  ProxyCommand false\n"
        + sshd.client_config().replace("Host lab", "Host n1 n2", 1)
    )
    ssh = write_program(tmp_path / "ssh", f'exec {which("ssh")} -F {inner} "$@"')
    settings = {"hosts": ["hung", "closed", "n[1-2]"], "commands": {"ssh": ssh}, "aliens": True}
    stray = own(sleeper())
    client = qherd.watch(sshd, probe="ssh", heartbeat="1s", fanout=2, **settings)

    def have_overtaken_it():
        """Nodes that had to wait for the hung one could never be probed more often than it."""
        counts = [n.heartbeat.count if n.heartbeat else 0 for n in client.nodes(name="n[1-2]")]
        return tries.exists() and min(counts) > len(tries.read_text()) + 1

    until(have_overtaken_it, timeout=180)
    hung = client.node("hung").node
    assert (hung.status, hung.probed) == ("defined", False)
    assert client.node("closed").node.probe_error
    until(lambda: stray.pid in alien_ids(client, "n1"))
    assert client.end_alien("n1", stray.pid).outcome == "signalled"
    assert stray.wait() == -signal.SIGTERM
    assert until(lambda: client.node("hung").node.probe_error) and qherd.cluster().logins == 1


def test_nodes_that_cannot_be_or_are_no_longer_probed_are_not_down(qherd, start_sshd, tmp_path):
    sshd = start_sshd()
    farm = {"hosts": "n1", "commands": {"ssh": write_program(tmp_path / "ssh", "exec sh")}}
    client = qherd.watch(sshd, probe="ssh", heartbeat="500ms", **farm)
    until(lambda: client.nodes("lab", status="up"))
    sshd.stop()
    qherd.wait_status("unreachable")
    [node] = until(lambda: [node for node in client.nodes("lab") if node.heartbeat.age > 3.5])
    assert node.status == "up"
    qherd.configure(clusters={"lab": sshd.settings | farm})
    [node] = client.nodes("lab")
    assert (node.status, node.probed, node.heartbeat) == ("defined", False, None)


def test_fan_out_is_bounded_and_keeps_large_answers_apart(tmp_path):
    body = f"""for word; do node=$last; last=$word; done
mkdir {tmp_path}/open/$node; ls {tmp_path}/open | wc -l >>{tmp_path}/counts; echo Welcome
printf '{{"probe"'; yes $node | head -n 50000 | tr -d '\\n'; echo; rmdir {tmp_path}/open/$node"""
    (tmp_path / "open").mkdir()
    nodes = [f"n{number}" for number in range(12)]
    script = scripts.fan_out("", nodes, [write_program(tmp_path / "ssh", body)], 3, None)
    answers = {node: answer for node, answer, _ in scripts.Answers().feed(shell(script))}
    assert answers == {node: b'{"probe"' + node.encode() * 50_000 for node in nodes}
    assert max(map(int, (tmp_path / "counts").read_text().split())) <= 3


def test_a_snapshot_shows_nothing_that_a_later_event_announces(qherd):
    qherd.configure(clusters={"farm": {"hosts": "n[1-10]", "probe": "agent"}})
    client = qherd.start()
    for name in (f"n{number}" for number in range(1, 11)):
        client.heartbeat(report(host=name), cluster="farm")
        with contextlib.closing(client.follow("farm")) as stream:
            state = next(stream)
        assert {node.name: node.status for node in state.nodes}[name] == "up"
        [event] = [e for e in client.events(kind="node.up") if e.subject == name]
        assert event.seq <= state.seq
