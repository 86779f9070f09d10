"""Sources on a real Slurm whose nodes come and go, and policies that follow a server."""

import contextlib
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from qherd import Policy
from qherd.model.errors import Invalid, ServerUnavailable
from tests.conftest import require_root, running_slurm, write_program
from tests.labs.daemons import SYSTEM_PATH, free_ports, until

EXAMPLE = Path(__file__).parents[1] / "examples/watch_policy.py"
QUICK = {"watch": "lab", "queues": ["burst"], "cooldown": "300ms", "node": {"cpus": 2}}
LOAD = {"kind": "load", "max": 3, "idle": "1s"}


@pytest.fixture
def elastic(start_sshd, tmp_path):
    """Its queue `burst` has only dynamic nodes. `node NAME NUMBER` is one; `up` and `down` run it.

    They must share a port, so each gets its own loopback address by way of its own host name. The
    controller cannot tell that address, so a node registers drained until it has been told.
    """
    require_root()
    layout = {"NodeSet": "dynamic Feature=dynamic", "PartitionName": "burst Nodes=dynamic"}
    with running_slurm(
        MaxNodeCount=16, SlurmdPort=free_ports(), SlurmdTimeout=12, **layout
    ) as slurm:
        rename = f"{sys.executable} -c \"import socket; socket.sethostname('127.0.0.1$2')\""
        node = write_program(
            tmp_path / "node",
            f"""export SLURM_CONF={slurm.conf} PATH={SYSTEM_PATH}
            [ -n "$3" ] || exec unshare -u "$0" "$1" "$2" renamed
            {rename}; echo $$ > {tmp_path}/$1.pid
            (until scontrol update NodeName=$1 NodeAddr=127.0.0.1$2 Reason=qherd State=DRAIN; do
               sleep 0.2; kill -0 $$ || exit; done) &
            exec slurmd -D -Z -N $1 --conf 'CPUs=2 RealMemory=999 Feature=dynamic State=DRAIN'""",
        )
        gate = "touch {0}/{1}.reached; while [ -e {0}/{1}.gate ]; do sleep 0.1; done".format
        up = write_program(tmp_path / "up", f'setsid -f {node} "$@"; {gate(tmp_path, "up")}')
        down = write_program(
            tmp_path / "down",
            f"""{gate(tmp_path, "down")}; pid=$(cat {tmp_path}/$1.pid) || exit 0
            kill $pid; while grep -qs slurmd /proc/$pid/cmdline; do sleep 0.1; done; rm -f {tmp_path}/$1.pid""",
        )

        def daemons():
            found = []
            for path in tmp_path.glob("*.pid"):
                with contextlib.suppress(psutil.Error, OSError, ValueError):
                    process = psutil.Process(int(path.read_text()))
                    found += [process] if path.stem in process.cmdline() else []
            return found

        def backlog(count):
            script = (
                f"echo $SLURMD_NODENAME >> {slurm.work}/ran; until [ -e go ]; do sleep 0.2; done"
            )
            return [slurm.sbatch("-pburst", "-c2", script=script) for _ in range(count)]

        def assert_all_ran_and_nothing_is_left(qherd, jobs):
            (slurm.work / "go").touch()
            assert {
                end.state for end in qherd.client.wait([f"lab:{job}" for job in jobs], timeout=120)
            } == {"completed"}
            until(lambda: not qherd.client.sources()[0].nodes)
            assert len((slurm.work / "ran").read_text().split()) == len(jobs)
            assert daemons() == [] and slurm.run("sinfo", "-hN", "-pburst") == ""

        try:
            yield SimpleNamespace(
                slurm=slurm,
                sshd=start_sshd(env={"SLURM_CONF": slurm.conf}),
                node=[node, "{node}", "{number}"],
                commands={"start": [up, "{node}", "{number}"], "stop": [down, "{node}"]},
                daemons=daemons,
                backlog=backlog,
                finish=assert_all_ran_and_nothing_is_left,
            )
        finally:
            (slurm.work / "go").touch()
            for process in daemons():
                process.kill()


def configure(qherd, sshd, infrastructure, policy=LOAD, clusters=None, **keys):
    source = QUICK | {"policy": policy, "infrastructure": infrastructure} | keys
    lab = {"lab": sshd.settings} | (clusters or {})
    qherd.configure(defaults={"interval": "500ms"}, clusters=lab, sources={"burst": source})


def states(qherd):
    return [node.state for node in qherd.client.sources()[0].nodes]


def test_a_backlog_starts_nodes_and_crashes_leak_none(qherd, elastic, tmp_path):
    slurm = elastic.slurm
    jobs = elastic.backlog(5)
    slurm.sbatch("-pburst", "-H")
    configure(qherd, elastic.sshd, {"kind": "command", **elastic.commands})
    for step in ("up", "down"):
        (tmp_path / f"{step}.gate").touch()
    qherd.start()
    until(lambda: len(elastic.daemons()) == 3)
    assert states(qherd) == ["starting"] * 3
    qherd.kill()
    (tmp_path / "up.gate").unlink()
    qherd.start()
    until(lambda: states(qherd) == ["busy"] * 3)
    assert (
        "start burst-1 burst-2 burst-3: 0 nodes are busy, and 5 waiting"
        in qherd.run("sources").stdout
    )

    with slurm.slurmctld.frozen():
        assert "lab is stale" in until(lambda: qherd.client.sources()[0].frozen)
        assert states(qherd) == ["busy"] * 3 and len(elastic.daemons()) == 3
    (slurm.work / "go").touch()
    until((tmp_path / "down.reached").exists, timeout=120)
    qherd.kill()
    (tmp_path / "down.gate").unlink()
    qherd.start()
    elastic.finish(qherd, jobs)
    assert qherd.client.sources()[0].serial == 3

    simulated = qherd.client.simulate_source("burst", policy={"max": 5})
    # A job that was submitted a second after the others also waits out a cooldown.
    assert (simulated.jobs, simulated.starts) == (5, 5) and 180 <= simulated.mean_wait < 360
    assert "Node-hours" in qherd.run("sources", "simulate", "burst", "--set", "idle=2m").stdout


@pytest.mark.parametrize("kind", ["pilot", "process", "hosts"])
def test_other_infrastructures(qherd, elastic, start_slurm, start_sshd, kind):
    infrastructure, clusters = {"kind": kind, "command": elastic.node}, {}
    if kind == "pilot":
        other = start_slurm()
        clusters = {"other": start_sshd(env={"SLURM_CONF": other.conf}).settings}
        infrastructure |= {"cluster": "other", "cpus": 2, "time": "1h"}
    elif kind == "hosts":
        machine = start_sshd()
        machine.config.write_text(machine.client_config().replace("Host lab", "Host host*"))
        infrastructure = {
            "kind": kind,
            "hosts": ["host[1-2]"],
            "ssh_config": str(machine.config),
            **elastic.commands,
        }
    configure(qherd, elastic.sshd, infrastructure, clusters=clusters)
    qherd.start()
    qherd.wait_status("ok")
    jobs = elastic.backlog(2)
    until(lambda: states(qherd) == ["busy"] * 2)
    if kind == "pilot":
        assert list(other.states().values()) == ["RUNNING"] * 2
    elastic.finish(qherd, jobs)
    assert qherd.client.work(state="active") == []


def test_failures_back_off_and_pause_and_a_failed_stop_stays_visible(qherd, sshd, tmp_path):
    log, stuck = tmp_path / "log", tmp_path / "stuck"
    stop = write_program(
        tmp_path / "down", f"echo down >> {log}; [ ! -e {stuck} ] || {{ echo quota >&2; exit 1; }}"
    )
    start = write_program(tmp_path / "up", f"echo up >> {log}")
    commands = {"kind": "command", "start": [start], "stop": [stop]}
    policy = {"kind": "static", "max": 1}
    configure(qherd, sshd, commands, policy, boot_timeout="1s", max_failures=2, dry_run=True)
    client = qherd.start()
    assert "would start burst-1" in qherd.run("sources", "dry-run", "burst").stdout
    assert until(lambda: client.sources()[0].decisions)[0].dry_run and not log.exists()

    stuck.touch()
    configure(qherd, sshd, commands, policy, boot_timeout="1s", max_failures=2)
    until(lambda: log.exists() and log.read_text().count("down") >= 2)
    assert "quota" in qherd.run("sources").stdout and log.read_text().count("up") == 1
    stuck.unlink()
    assert "did not appear within 1s" in until(lambda: client.sources()[0].paused)
    until(lambda: states(qherd) == [])
    kinds = [event.kind for event in client.events(kind="source")]
    assert (kinds.count("source.node_lost"), kinds[-1], log.read_text().count("up")) == (
        2,
        "source.paused",
        2,
    )

    configure(qherd, sshd, commands, policy)
    qherd.run("sources", "resume", "burst")
    until(lambda: states(qherd) == ["deploying"])
    qherd.run("sources", "pause", "burst")
    qherd.configure(clusters={"lab": sshd.settings | {"interval": "500ms"}})
    until(lambda: client.sources() == [])
    assert log.read_text().endswith("up\ndown\n")


def test_a_users_own_policy_drives_a_source_and_a_bad_one_harms_no_other(
    qherd, slurm, sshd, tmp_path
):
    (tmp_path / "mine.py").write_text(
        "import time\nfrom qherd import Policy, Wish\n"
        "class Counting(Policy):\n"
        "    events = ('job_submitted',)\n"
        "    def __init__(self, each): self.each, self.seen = each, 0\n"
        "    def on_job_submitted(self, event): self.seen += 1; raise ValueError\n"
        "    def decide(self, situation): return Wish(self.seen * self.each, 'counted')\n"
        "class Slow(Policy):\n"
        "    def decide(self, situation): time.sleep(3600)\n"
    )
    qherd.env["PYTHONPATH"] = f"{qherd.env.get('PYTHONPATH', '')}:{tmp_path}"
    source = QUICK | {"infrastructure": {"kind": "command", "start": ["true"], "stop": ["true"]}}
    policies = {
        "a": {"class": "mine:Counting", "options": {"each": 9}},
        "b": {"class": "mine:Slow"},
        "c": {"class": "mine:Nope"},
    }
    sources = {
        name: source | {"policy": {"kind": "python", "max": 2} | keys}
        for name, keys in policies.items()
    }
    qherd.configure(clusters={"lab": sshd.settings | {"interval": "500ms"}}, sources=sources)
    client = qherd.start()
    until(lambda: client.sources()[0].wanted == 0)
    slurm.sbatch("-H")
    assert len(until(lambda: client.sources()[0].nodes)) == 2
    assert client.sources()[0].reason == "counted, and max is 2"
    assert "cannot make the policy mine:Nope" in until(lambda: client.sources()[2].frozen)


def test_the_example_policy_survives_a_restart_and_sees_each_event_once(qherd):
    client = qherd.start()
    port = qherd.url.rpartition(":")[2]
    env = qherd.env | {"QHERD_URL": qherd.url, "QHERD_TOKEN": qherd.token}
    with subprocess.Popen(
        [sys.executable, EXAMPLE], env=env, stdout=subprocess.PIPE, text=True
    ) as policy:
        try:
            assert policy.stdout.readline() == "0 jobs so far\n"
            client.wait([client.submit(["true"]), client.submit(["true"], array="1-2")])
            policy.send_signal(signal.SIGSTOP)
            qherd.kill()
            qherd.start("--port", port)
            client.wait(client.submit(["false"]))
            policy.send_signal(signal.SIGCONT)
            events = client.events(kind=["job.submitted", "job.ended"])
            wanted = [e.seq for e in events if e.kind == "job.submitted" or not e.job.array_tasks]
            assert [int(policy.stdout.readline().split()[0]) for _ in wanted] == wanted
            policy.terminate()
            assert (policy.stdout.read(), policy.wait()) == ("", 0)
        finally:
            policy.kill()
    until(lambda: client.events(kind="user")[-1].kind == "user.left")


def test_a_policy_hears_only_what_it_names_and_honours_its_tries(qherd):
    class Users(Policy):
        events = ("user",)

        def on_user(self, event):
            heard.append(event.kind)
            raise ValueError("this must not end the subscription")

        def on_job_submitted(self, event):
            heard.append("unasked")

        def on_state(self, state):
            heard.append("state")

    heard, policy, client = [], Users(), qherd.start()
    runner = threading.Thread(target=policy.run, args=(qherd.url, qherd.token), daemon=True)
    runner.start()
    until(lambda: heard)
    with contextlib.closing(client.follow()) as stream:
        next(stream)
        client.wait(client.submit(["true"]))
    until(lambda: "user.left" in heard)
    policy.shutdown()
    runner.join(10)
    assert not runner.is_alive() and heard == [
        "state",
        "user.connected",
        "work.created",
        "user.left",
    ]

    began = time.monotonic()
    with pytest.raises(ServerUnavailable, match="gave up after 3 tries: cannot reach"):
        Users().run(f"http://127.0.0.1:{free_ports()}", "token", retry_delay=0.3, tries=3)
    assert time.monotonic() - began >= 0.6
    with pytest.raises(Invalid, match="a token"):
        Users().run(qherd.url, "")
