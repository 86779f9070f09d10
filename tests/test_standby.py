"""Two servers on one PostgreSQL, and what each leaves to the other."""
# ruff: noqa: F811

import contextlib
import itertools
import json
import shutil
import signal
import threading
import urllib.request
from collections import Counter
from functools import partial

import pytest

from qherd import Client, Policy, Request
from qherd.model.errors import QherdError, ServerUnavailable
from tests.conftest import running_qherd, write_program
from tests.labs.daemons import free_ports, until
from tests.labs.postgres import PASSWORD, postgres, postgres_url  # noqa: F401
from tests.labs.receiver import running_receiver
from tests.labs.relay import Relay


class Pair:
    """Two homes with the same configuration. Their clients never start a server."""

    def __init__(self, homes, postgres):
        self.homes, self._url = homes, postgres.new_database()
        self._database = f":{postgres.port}/"
        self.lines = {one: Relay(postgres.port) for one in homes}
        self.ports = dict(zip(homes, itertools.count(free_ports(2))))

    def configure(self, lease="10m", **tables):
        for one in self.homes:
            url = self._url.replace(self._database, f":{self.lines[one].port}/")
            one.configure(store={"url": url, "lease": lease}, **tables)

    def start(self, one):
        one.start("--port", str(self.ports[one]))
        return self.client(one)

    def client(self, one):
        return Client(f"http://127.0.0.1:{self.ports[one]}", one.token, patience=0)

    def leads(self, one):
        with contextlib.suppress(OSError):
            urllib.request.urlopen(f"http://127.0.0.1:{self.ports[one]}/readyz", timeout=1).close()
            return True

    def leader(self):
        return until(lambda: next(filter(self.leads, self.homes), None))

    def other(self, one):
        return self.homes[one is self.homes[0]]

    def hand_over(self):
        with self.killed(old := self.leader()):
            return self.client(self.other(old))

    @contextlib.contextmanager
    def killed(self, one):
        """In each of these faults, the other leads on entry, and this one stands by on exit."""
        one.kill()
        until(lambda: self.leads(self.other(one)))
        yield
        self.start(one)

    def frozen(self, one):
        signalled = one.server.send_signal
        return self._deposed(one, lambda on: signalled(signal.SIGSTOP if on else signal.SIGCONT))

    def cut_off(self, one):
        """From the database alone: it still reaches its clients and the cluster."""
        return self._deposed(one, partial(setattr, self.lines[one], "is_cut"))

    @contextlib.contextmanager
    def _deposed(self, one, set_fault):
        known = len(one.log)
        set_fault(True)
        until(lambda: self.leads(self.other(one)))
        assert not self.leads(one)
        yield
        set_fault(False)
        until(lambda: "standing by" in one.log[known:].partition("no longer leading")[2])


@pytest.fixture
def pair(postgres):
    with running_qherd() as first, running_qherd() as second:
        yield (pair := Pair([first, second], postgres))
        for one in (first, second):
            pair.lines[one].close()
            if one.server:
                one.kill()
            assert PASSWORD[:6] not in one.log


def state_of(client, work):
    return client.show(work.id).state


def test_takeovers_under_load_lose_and_repeat_nothing(pair, postgres, slurm, sshd, tmp_path):
    # Slowed so that the faults strike while submissions are under way.
    sbatch = write_program(tmp_path / "sbatch", f'sleep 0.03; {shutil.which("sbatch")} "$@"')
    lab = sshd.settings | {"interval": "500ms", "commands": {"sbatch": sbatch}}
    pair.configure("6s", clusters={"lab": lab})
    others = slurm.states().keys()
    for one in pair.homes:
        pair.start(one)
    accepted, events, enough, over = [], [], threading.Event(), threading.Event()

    def persist(call):
        while not over.is_set():
            with contextlib.suppress(QherdError), pair.client(pair.leader()) as client:
                return call(client)
        return None

    def submit(names):
        batch = [Request(command=("true",), queue="maint", name=n, key=n) for n in names]
        accepted.extend(persist(lambda client: client.submit_many(batch)) or ())

    def keep_submitting():
        numbers = itertools.count()
        while not enough.is_set():
            submit(f"n{next(numbers)}" for _ in range(4))

    def listen(client):
        for _, item in client.stream(after=events[-1].seq if events else 0):
            events.extend(filter(None, [item]))

    def subscribe():
        while not over.is_set():
            persist(listen)

    def progress():
        goal = len(accepted) + 8
        until(lambda: len(accepted) >= goal, timeout=120)

    def sending():
        leader = pair.leader()
        until(lambda: persist(lambda client: client.work(state="submitting")), pause=0.01)
        return leader

    threads = [threading.Thread(target=task, daemon=True) for task in (keep_submitting, subscribe)]
    for thread in threads:
        thread.start()
    try:
        progress()
        for fault in (pair.killed, pair.frozen, pair.cut_off):
            with fault(sending()):
                submit(f"{fault.__name__}{n}" for n in range(4))
            progress()
        sending()
        with postgres.stopped():
            until(lambda: not any(map(pair.leads, pair.homes)))
        progress()
        enough.set()
        threads[0].join()

        def all_submitted(client):
            works = client.work()
            return {work.state for work in works} == {"pending"} and works

        works = until(lambda: persist(all_submitted), timeout=120)
        stored = persist(lambda client: client.events(after=0, limit=100_000))
        until(lambda: len(events) >= len(stored))
    finally:
        enough.set()
        over.set()
    rows = map(str.split, slurm.run("squeue", "-ht", "all", "-o", "%j %i").splitlines())
    jobs = sorted(row for row in rows if row[-1] not in others)
    assert jobs == sorted([work.name, work.job] for work in works)
    assert {w.name: w.id for w in works} == {w.name: w.id for w in accepted}
    assert events[: len(stored)] == stored and [e.seq for e in stored] == [
        *range(1, len(stored) + 1)
    ]
    for kind in ("work.created", "work.submitted"):
        assert Counter(e.subject for e in stored if e.kind == kind) == Counter(w.id for w in works)
    assert all(one.server.poll() is None for one in pair.homes)


def test_two_servers_never_both_scale(pair, sshd, tmp_path):
    calls = tmp_path / "calls"
    calls.touch()
    # Stopping fails, so whoever leads tries it again and again. Each try lasts, so that a fault
    # does not strike between a stored decision and its command, which nothing can call back.
    command = write_program(tmp_path / "node", f"echo $PPID >> {calls}; sleep 2; exit 1")
    source = {
        "watch": "lab",
        "cooldown": "20ms",
        "policy": {"kind": "load", "min": 1, "max": 1},
        "infrastructure": {"kind": "command", "start": [command], "stop": [command]},
    }
    lab = sshd.settings | {"interval": "500ms"}
    pair.configure("6s", clusters={"lab": lab}, sources={"burst": source})
    for one in pair.homes:
        pair.start(one)

    servers = {one.server.pid for one in pair.homes}

    def turns():
        """A command that starts just as its server is killed reports another parent."""
        parents = filter(servers.__contains__, map(int, calls.read_text().split()))
        return [pid for pid, _ in itertools.groupby(parents)]

    leaders = [pair.leader().server.pid]
    # The start has failed and the first stop is under way: a successor would not repeat a start.
    until(lambda: calls.read_text().split()[1:])
    for fault in (pair.frozen, pair.cut_off, pair.killed):
        with fault(old := pair.leader()):
            leaders.append(pair.other(old).server.pid)
            until(lambda: len(turns()) >= len(leaders))
        servers.add(old.server.pid)
    assert turns() == leaders


def test_those_who_follow_ride_through_a_takeover_behind_a_proxy(pair, sshd, tmp_path):
    pair.configure(clusters={"lab": sshd.settings | {"interval": "500ms"}})
    old, new = pair.homes
    client = pair.start(old)
    pair.start(new)
    token = client.add_token("follower", "administrator").secret
    script = f"echo before; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo after"
    work = client.submit(["sh", "-c", script], cluster="lab")
    heard = []

    class Ends(Policy):
        events = ("job",)
        on_state = on_job = heard.append

    def ends():
        return [event.subject for event in heard[1:] if event.kind == "job.ended"]

    with contextlib.ExitStack() as stack:
        proxies = [stack.enter_context(contextlib.closing(Relay(pair.ports[old]))) for _ in "1234"]
        urls = [f"http://127.0.0.1:{proxy.port}" for proxy in proxies]

        def follow(url, *args):
            with (tmp_path / args[0]).open("w") as output:
                env = {"QHERD_URL": url, "QHERD_TOKEN": token}
                process = old.spawn(*args, env=env, stdout=output)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        wait, logs = follow(urls[0], "wait", work.id), follow(urls[1], "logs", "-f", work.id)
        follow(urls[2], "events", "--follow", "--json")
        stack.callback((policy := Ends()).shutdown)
        run = partial(policy.run, urls[3], token, retry_delay=0.2, tries=1000)
        threading.Thread(target=run, daemon=True).start()
        until(lambda: heard and (tmp_path / "logs").read_text())
        until(lambda: client.events(kind="user.connected")[1:])
        until(lambda: all(b"200 OK" in proxy.last_answer for proxy in proxies))
        for proxy in proxies:
            proxy.redirect(pair.ports[new])
        until(lambda: all(b"503 Service" in proxy.last_answer for proxy in proxies))
        old.kill()
        (tmp_path / "go").touch()
        assert (wait.wait(60), logs.wait(60)) == (0, 0)
        until(lambda: "job.ended" in (tmp_path / "events").read_text() and ends())
    assert (tmp_path / "logs").read_text() == "before\nafter\n"
    assert ends() == [work.job]
    numbers = [json.loads(line)["seq"] for line in (tmp_path / "events").read_text().splitlines()]
    assert numbers == [*range(numbers[0], numbers[-1] + 1)]


def test_what_lives_in_a_home_waits_for_that_home(pair, tmp_path):
    first, second = pair.homes
    pair.configure(clusters={"local": {"max_jobs": 4, "cpus": 4, "memory": "16G"}})
    client = pair.start(first)
    pair.start(second)
    runs, go = tmp_path / "runs", tmp_path / "go"

    def script(name):
        return ["sh", "-c", f"echo {name} >> {runs}; until [ -e {go} ]; do sleep 0.1; done"]

    running = client.submit(script("running"), retries=2)
    service = client.start_service("web", script("instance"))
    room = client.reserve(memory="1G", time="1h")
    step = client.submit(script("step"), inside=room.id)
    waiting = client.submit(script("waiting"), after_any=[step.id])
    until(lambda: runs.exists() and len(runs.read_text().split()) == 3)
    until(lambda: state_of(client, step) == "running")

    client = pair.hand_over()
    states = [state_of(client, work) for work in (running, room, step, waiting)]
    assert states == ["unsettled", "unsettled", "unknown", "held"]
    assert str(first.home.state) in client.show(running.id).work.reason
    [own] = client.wait(client.submit(["true"]))
    assert (own.state, own.work.job) == ("completed", "1000000001")
    assert [job.id for job in client.history()] == [own.work.job]
    assert state_of(client, running) == "unsettled"

    client = pair.hand_over()
    until(lambda: state_of(client, running) == state_of(client, step) == "running")
    assert client.show(running.id).work.job == running.job
    assert Counter(runs.read_text().split()) == {"running": 1, "instance": 1, "step": 1}
    client.stop_service(service.name)
    go.touch()
    assert {end.state for end in client.wait([running, step, waiting])} == {"completed"}
    assert Counter(runs.read_text().split()).total() == 4
    client.cancel(room)
    client.wait(room)


def test_inputs_wait_for_the_home_that_has_them(pair, sshd, tmp_path):
    pair.configure(clusters={"lab": sshd.settings | {"interval": "500ms", "max_jobs": 1}})
    client = pair.start(pair.homes[0])
    pair.start(pair.homes[1])
    (tmp_path / "data").write_text("x")
    blocker = client.submit(["true"], cluster="lab", queue="maint")
    work = client.submit(["cat", "data"], cluster="lab", inputs=[tmp_path / "data"])
    client = pair.hand_over()
    client.cancel(blocker)
    assert state_of(client, work) == "held"
    assert pair.hand_over().wait(work)[0].state == "completed"


def test_a_send_from_another_machine_is_not_taken_for_unsent(pair, slurm, tmp_path):
    paused, go = tmp_path / "paused", tmp_path / "go"
    stall = f'echo x >> {paused}; until [ -e {go} ]; do sleep 0.05; done; exec {shutil.which("sbatch")} "$@"'
    commands = {"sbatch": write_program(tmp_path / "sbatch", stall)}
    pair.configure(clusters={"lab": {"interval": "500ms", "commands": commands}})
    for one in pair.homes:
        one.env["SLURM_CONF"] = str(slurm.conf)
        pair.start(one)
    before = slurm.states().keys()
    body = {"command": ["true"], "queue": "maint", "env": {"SLURM_CONF": str(slurm.conf)}}
    work = pair.client(pair.leader()).connection.call("POST", "/work", dict, {"wait": 0}, body)[
        "id"
    ]
    until(paused.exists)
    client = pair.hand_over()
    until(lambda: "from another machine" in (client.show(work).work.reason or ""))
    go.touch()
    job = until(lambda: client.show(work).work.job)
    assert {job} == slurm.states().keys() - before and paused.read_text() == "x\n"


def test_a_standby_says_so_and_waits_out_the_database(pair, postgres):
    first, second = pair.homes
    pair.configure()
    with postgres.stopped():
        assert "cannot use the PostgreSQL database" in first.run("jobs", status=1).stderr
        pair.start(first)
        assert "this server stands by: cannot use" in first.run("jobs", status=1).stderr
    assert pair.leader() is first
    leads = f"process {first.server.pid} on "
    assert leads in second.run("jobs", status=1).stderr and second.home.holder() is None
    pair.start(second)
    assert f"stands by: {leads}" in second.run("jobs", status=1).stderr
    assert [second.request(path).status for path in ("/healthz", "/readyz")] == [200, 503]
    with pytest.raises(ServerUnavailable, match=r"^this server stands by$"):
        Client(second.url, "a stranger's").jobs()
    assert "already running" in second.run("serve", status=75).stderr
    second.run("stop")
    assert second.server.wait(30) == 0

    first.configure(store={"url": postgres.url("other")})
    said = until(lambda: first.client.server().config_error)
    assert "takes a restart" in said and PASSWORD[:6] not in said
    first.server.terminate()
    assert first.server.wait(30) == 0


def test_a_server_that_a_command_started_outlives_a_restart_of_the_database(
    qherd, postgres, postgres_url
):
    qherd.configure(store={"url": postgres_url})
    pid = qherd.client.server().pid
    until(lambda: "cluster is ok" in qherd.log)
    with postgres.stopped():
        until(lambda: "standing by" in qherd.log)
    until(lambda: qherd.log.count("cluster is ok") == 2)
    until(lambda: not qherd.run("jobs", status=None).returncode)
    assert qherd.client.server().pid == pid


def test_an_alert_that_was_owed_is_sent_once_by_the_next_leader(pair):
    with running_receiver() as receiver:
        receiver.answers["chat"] = 503
        rule = {"events": "job.failed", "notify": f"json://{receiver.address}/chat"}
        pair.configure(alerts={"mine": rule | {"window": "100ms"}})
        client, _ = map(pair.start, pair.homes)
        client.submit(["false"], name="fit", cluster="local")
        until(lambda: client.alerts()[0].deliveries[0].failures)
        client = pair.hand_over()
        receiver.answers.clear()
        until(lambda: client.alerts()[0].deliveries[0].delivered)
    assert [request.json["title"] for request in receiver.got["chat"]] == [
        "Job local:1 (fit) failed"
    ]
