"""Alerts from real jobs to loopback receivers."""

import base64
import getpass
import json
from collections import Counter

import pytest
from msgspec.json import encode

from qherd import Client
from qherd.model.change import Change
from qherd.model.errors import Forbidden, NotFound
from qherd.model.event import Event
from qherd.model.job import Job, JobState
from qherd.model.units import now
from qherd.store import writer
from qherd.store.database import open_database
from qherd.store.reader import Reader
from tests.conftest import require_root, write_program
from tests.labs.daemons import free_ports, until
from tests.labs.receiver import running_mailbox, running_receiver
from tests.labs.slurm import OTHER_USER
from tests.manual import PAGES, blocks
from tests.reports import process, report

PAGE = PAGES["alerts.md"].read_text()
SECRET = "whsec_" + base64.b64encode(b"a key of twenty-four bytes or more").decode()
PRIVATE = "pr1vate-t0ken"
ENDS = ["job.ended"]


@pytest.fixture
def receiver():
    with running_receiver() as lab:

        def hook(path, events, **keys):
            url = f"http://{lab.address}/{path}/{PRIVATE}"
            return {"events": events, "webhook": url, "secret": SECRET, "window": "200ms"} | keys

        def notices(path):
            """Once for each id, as receivers are told to."""
            messages = {r.headers["webhook-id"]: r.json["data"] for r in list(lab.got[path])}
            return [notice for data in messages.values() for notice in data["notices"]]

        lab.hook, lab.notices = hook, notices
        lab.apprise = lambda path: f"json://{lab.address}/{path}/{PRIVATE}"
        lab.news = lambda path: Counter((n["event"], n.get("name")) for n in notices(path))
        yield lab


def is_genuine(secret, request):
    example = {}
    exec(blocks(PAGE, "python")[0], example)
    return example["is_genuine"](secret, request.headers, request.body)


def deliveries(client, rule):
    return {d.target: d for a in client.alerts() if a.name == rule for d in a.deliveries}


def settle(client):
    until(lambda: not any(d.backlog for a in client.alerts() for d in a.deliveries), pause=0.1)


def run(client, name, script="exit 3"):
    work = client.submit(["sh", "-c", script], name=name, cluster="local")
    return client.wait([work])[0].work


def assert_no_secret(qherd):
    """In the log, the store, or the answer of any route that only reads."""
    qherd.client.backup(copy := qherd.cwd / "copy.db")
    found = [copy, *(path for path in qherd.home.state.rglob("*") if path.is_file())]
    said = [path.read_bytes() for path in found]
    copy.unlink()
    assert b'"target":"webhook"' in said[0]
    for path, methods in json.load(qherd.request("/api/v1/openapi.json"))["paths"].items():
        if "get" in methods and "{" not in path:
            with qherd.request(path) as response:
                if "event-stream" not in response.getheader("Content-Type", ""):
                    said.append(response.read())
    said += [qherd.log.encode(), qherd.run("alerts", text=False).stdout]
    for secret in (PRIVATE, SECRET.removeprefix("whsec_")):
        assert not any(secret.encode() in content for content in said)


def test_a_failure_arrives_signed_and_by_apprise_and_a_new_rule_replays_nothing(qherd, receiver):
    (qherd.home.root / "hook.secret").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    qherd.env["CHAT"] = receiver.apprise("chat")
    client = qherd.start()
    assert "No alert rules" in qherd.run("alerts").stdout
    run(client, "old")
    rule = receiver.hook(
        "a", ["job.failed"], secret={"file": "hook.secret"}, notify={"env": "CHAT"}
    )
    qherd.configure(alerts={"mine": rule})
    run(client, "fine", "true")
    work = run(client, "fit")
    [signed], [chat] = until(lambda: receiver.got["a"]), until(lambda: receiver.got["chat"])

    assert is_genuine(SECRET, signed)
    assert not is_genuine(base64.b64encode(b"k" * 32).decode(), signed)
    title = f"Job local:{work.job} (fit) failed"
    assert (chat.json["title"], chat.json["type"]) == (title, "failure")
    assert chat.json["message"].startswith(f"{title}; by {getpass.getuser()}; exit code 3")
    shown, data = json.loads(blocks(PAGE, "json")[0]), signed.json["data"]
    assert (signed.json.keys(), data.keys()) == (shown.keys(), shown["data"].keys())
    [notice] = data["notices"]
    assert notice.keys() - {"detail"} == shown["data"]["notices"][0].keys()
    assert (notice["state"], notice["exit_code"], data["counts"]) == (
        "failed",
        3,
        {"job.failed": 1},
    )

    assert qherd.run("alerts", "test", "mine").stdout == "json: delivered\nwebhook: delivered\n"
    assert receiver.got["a"][-1].json["type"] == "qherd.test"
    assert is_genuine(SECRET, receiver.got["a"][-1])
    settle(client)
    row = qherd.run("alerts").stdout.splitlines()[2].split()
    assert row[:3] + row[4:6] == ["mine", "job.failed", "webhook", "ago", "0"]
    with pytest.raises(NotFound, match="there is mine"):
        client.test_alert("other")

    qherd.configure(alerts={"mine": rule, "late": receiver.hook("late", ENDS)})
    run(client, "new")
    assert until(lambda: receiver.news("late")) == {("job.failed", "new"): 1}
    qherd.configure(alerts={"mine": rule | {"notify": f"nonsense://{PRIVATE}"}})
    assert "alerts.mine.notify: apprise cannot" in qherd.run("alerts").stderr
    assert len(client.alerts()) == 2
    assert_no_secret(qherd)


def test_deliveries_survive_a_crash_and_bad_targets_delay_no_other(qherd, receiver):
    receiver.answers |= {"flaky": 503, "chat": 503, "moved": 307, "hung": "hang", "slow": "hang"}
    closed = f"127.0.0.1:{free_ports()}/{PRIVATE}"
    rules = {
        "flaky": receiver.hook("flaky", ENDS, notify=receiver.apprise("chat")),
        "hung": receiver.hook("hung", ENDS, timeout="1h", notify=[receiver.apprise("hung")] * 40),
        "slow": receiver.hook("slow", ENDS, timeout="1s", notify=receiver.apprise("slow")),
        "moved": receiver.hook("moved", ENDS, retry_for="1s", notify=receiver.apprise("moved")),
        "closed": receiver.hook("", ENDS, webhook=f"http://{closed}", notify=f"json://{closed}"),
        "good": receiver.hook("good", ENDS, notify=receiver.apprise("good-chat")),
        "held": receiver.hook("held", ENDS, window="1h"),
    }
    qherd.configure(alerts=rules)
    client = qherd.start()
    run(client, "first")
    until(lambda: len(receiver.tried["hung"]) == 41)
    run(client, "second")
    until(lambda: len(receiver.notices("good")) == 2)
    until(lambda: any("second" in chat.json["message"] for chat in receiver.got["good-chat"]))

    def errors(rule):
        found = deliveries(client, rule)
        return all(d.error for d in found.values()) and [d.error for d in found.values()]

    assert until(lambda: errors("flaky")) == ["it answered with HTTP status 503"] * 2
    assert until(lambda: errors("slow")) == ["no answer within 1s"] * 2
    assert until(lambda: errors("closed")) == [
        "the connection or the login failed",
        "the connection failed: Connection refused",
    ]
    until(lambda: [d.abandoned for d in deliveries(client, "moved").values()] == [2, 2])
    assert all("redirects" in error for error in errors("moved"))
    assert not receiver.tried["redirected"]
    until(lambda: deliveries(client, "slow")["json"].failures > 1)
    assert sum("webhook-id" not in r.headers for r in receiver.tried["slow"]) == 1
    assert "gave up on 2" in qherd.run("alerts").stdout
    assert "HTTP status 503" in qherd.run("alerts", "test", "flaky", status=1).stdout
    assert deliveries(client, "flaky")["webhook"].backlog == 2

    gate = qherd.cwd / "go"
    script = f"until [ -e {gate} ]; do sleep 0.1; done; exit 3"
    qherd.wait_state(client.submit(["sh", "-c", script], name="third").id, "running")
    qherd.kill()
    gate.touch()
    receiver.answers |= {"flaky": 200, "chat": 200}
    qherd.start()
    everything = {("job.failed", name): 1 for name in ("first", "second", "third")}
    until(lambda: receiver.news("flaky") == receiver.news("good") == everything)
    until(lambda: [d.backlog for d in deliveries(client, "flaky").values()] == [0, 0])
    assert errors("flaky") is False and deliveries(client, "held")["webhook"].backlog == 3
    first, taken = receiver.tried["flaky"][0], receiver.got["flaky"][0]
    assert (first.headers["webhook-id"], first.body) == (taken.headers["webhook-id"], taken.body)
    assert first.headers["webhook-timestamp"] < taken.headers["webhook-timestamp"]
    assert_no_secret(qherd)
    until(lambda: len(receiver.tried["hung"]) == 82)
    client.stop()
    assert qherd.server.wait(60) == 0


def test_a_name_stays_text_in_mail_and_chat(qherd, receiver):
    name = "<b>x</b> @channel [a](http://e.test) `*é*`"
    with running_mailbox() as mailbox:
        mail = f"mailto://{mailbox.address}?from=q@lab.test&to=me@lab.test"
        chat = f"mmost://{receiver.address}/chat/{PRIVATE}"
        targets = [mail, f"{mail}&format=html", chat]
        qherd.configure(alerts={"mine": receiver.hook("a", ENDS, notify=targets)})
        work = run(qherd.start(), name)
        until(lambda: len(mailbox.mails) == 2)
    assert {message["subject"] for message in mailbox.mails} == {f"Job local:{work.job} failed"}
    bodies = {body.get_content_subtype(): body for body in (m.get_body() for m in mailbox.mails)}
    assert "<b>x</b>" in bodies["plain"].get_content()
    html = bodies["html"].get_content()
    assert "&lt;b&gt;x&lt;/b&gt;" in html and "<b>" not in html
    text = until(lambda: receiver.got["chat"])[0].json["text"]
    assert "@channel" not in text and "](" not in text
    assert "(`<b>x</b> @channel [a](http://e.test) '*é*'`)" in text.replace("\u200b", "")
    assert until(lambda: receiver.notices("a"))[0]["name"] == name


def test_each_owner_hears_of_their_own_work(qherd, slurm, sshd, receiver, tmp_path):
    lost = write_program(
        tmp_path / "sbatch",
        'case "$*" in *lost*) echo "sbatch: error: Batch job submission failed: Socket timed out '
        'on send/recv operation" >&2; exit 1;; esac; exec sbatch "$@"',
    )
    events = ["job.started", "job.ended"]
    qherd.configure(
        clusters={"lab": sshd.settings | {"interval": "300ms", "commands": {"sbatch": lost}}},
        alerts={
            "ann": receiver.hook("ann", events, owners="ann", clusters="lab"),
            "bob": receiver.hook("bob", events, owners="bob"),
            "all": receiver.hook("all", events),
        },
    )
    client = qherd.start()
    ann, bob = (
        Client(qherd.url, client.add_token(name, "submitter", grants=["lab"], **limits).secret)
        for name, limits in (("ann", {"clusters": ["lab"]}), ("bob", {}))
    )
    works = [
        ann.submit(["false"], name="sweep", array="1-6", cluster="lab"),
        ann.submit(["true"], name="odd", native=["--constraint=odd"], cluster="lab"),
        bob.submit(["true"], name="fit", cluster="lab"),
    ]
    assert [end.state for end in client.wait(works)] == ["failed", "refused", "completed"]
    assert client.wait([bob.submit(["true"], name="lost", cluster="lab")])[0].state == "unsettled"
    settle(client)
    hers = Counter([("job.started", "sweep"), ("job.failed", "sweep"), ("job.failed", "odd")])
    his = Counter([("job.started", "fit"), ("job.ended", "fit"), ("job.failed", "lost")])
    assert [receiver.news(path) for path in ("ann", "bob", "all")] == [hers, his, hers + his]
    for path in ("ann", "all"):
        assert [n["tasks"] for n in receiver.notices(path) if "tasks" in n] == [{"failed": 6}]
    assert [rule.name for rule in ann.alerts()] == ["ann"]
    with pytest.raises(Forbidden):
        bob.test_alert("bob")


def test_others_jobs_are_listed_at_each_interval_only_for_a_rule_about_them(
    qherd, slurm, sshd, receiver
):
    require_root()
    lab = {"lab": sshd.settings | {"interval": "300ms"}}
    rules = {"mine": receiver.hook("mine", ["job.ended", "node.down", "queue.down"])}
    qherd.configure(clusters=lab, alerts=rules)
    client = qherd.start()
    listed_at = qherd.wait_status("ok").all_observed_at
    qherd.wait_polls(6)
    assert qherd.cluster().all_observed_at == listed_at

    rules["theirs"] = receiver.hook("theirs", ENDS, users="*", names="run[1]*", queues="batch")
    qherd.configure(clusters=lab, alerts=rules)
    client.alerts()
    for options in (["-J", "run1"], ["-J", "run[1]", "-p", "debug"], ["-J", "run[1]a", "-a1-3"]):
        slurm.sbatch(*options, "-o/dev/null", script="exit $SLURM_ARRAY_TASK_ID", user=OTHER_USER)
    until(lambda: receiver.notices("theirs") and not slurm.run("squeue", "-h"))
    qherd.wait_polls(4)
    settle(client)
    [notice] = receiver.notices("theirs")
    assert (notice["name"], notice["user"], notice["tasks"]) == (
        "run[1]a",
        OTHER_USER,
        {"failed": 3},
    )
    assert not receiver.got["mine"]

    qherd.configure(clusters={"lab": lab["lab"] | {"scope": "mine"}}, alerts=rules)
    assert 'theirs: lab has scope = "mine"' in qherd.run("alerts").stderr


def test_trouble_with_clusters_queues_nodes_aliens_and_sources(
    qherd, slurm, sshd, start_sshd, receiver
):
    stranger = start_sshd(alias="stranger")
    stranger.known_hosts.write_text("")
    events = "cluster.down cluster.needs_login queue.down node.down alien.found source.paused"
    infrastructure = {"kind": "command", "start": ["true"], "stop": ["true"]}
    source = {"watch": "lab", "policy": {"kind": "load", "max": 1}, "dry_run": True}
    broken = qherd.cwd / "broken"
    squeue = write_program(qherd.cwd / "squeue", f'[ ! -e {broken} ] && exec squeue "$@"')
    qherd.configure(
        defaults={"interval": "300ms"},
        clusters={
            "lab": sshd.settings | {"commands": {"squeue": squeue}},
            "stranger": stranger.settings,
            "farm": {"scheduler": "none", "aliens": True, "heartbeat": "1h"},
        },
        sources={"burst": source | {"infrastructure": infrastructure}},
        alerts={"ops": receiver.hook("ops", events.split())},
    )
    client = qherd.start()

    def told():
        return Counter((n["event"], n["subject"]) for n in receiver.notices("ops"))

    qherd.wait_status("ok")
    for _ in range(3):
        client.heartbeat(report(process(7), host="f1"), cluster="farm")
    client.pause_source("burst")
    try:
        slurm.run("scontrol", "update", "PartitionName=debug", "State=DOWN")
        slurm.run("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=fan")
        until(lambda: len(told()) == 5)
    finally:
        slurm.run("scontrol", "update", "PartitionName=debug", "State=UP")
        slurm.run("scontrol", "update", "NodeName=n2", "State=RESUME")
    until(lambda: client.node("lab:n2").node.status == "up")
    broken.touch()
    until(lambda: len(told()) == 6)
    qherd.kill()
    qherd.start()
    until(lambda: qherd.cluster().error and qherd.cluster("stranger").error)
    settle(client)
    subjects = ["lab", "stranger", "debug", "n2", "f1", "burst"]
    assert told() == Counter(zip(events.split(), subjects, strict=True))
    texts = "\n".join(request.json["data"]["text"] for request in receiver.got["ops"])
    for words in ("qherd login stranger", "Node n2 of lab went down; fan", "spin appeared on f1"):
        assert words in texts

    broken.unlink()
    qherd.wait_status("ok")
    broken.touch()
    until(lambda: told()["cluster.down", "lab"] == 2)


def test_a_thousand_failures_in_the_log_make_one_digest_after_a_crash(qherd, receiver):
    """They are logged as by a server that was killed before its alerts had read them."""
    qherd.configure(alerts={"mine": receiver.hook("a", ENDS, notify=receiver.apprise("chat"))})
    qherd.start().clusters()
    qherd.kill()
    engine, at = open_database(qherd.home.database), now()
    seq, events = Reader(engine).event_range()[1], []
    for number in range(1000):
        fields = {"name": f"j{number}", "user": getpass.getuser(), "state": JobState.TIMEOUT}
        job = Job(cluster="local", id=str(number), **fields)
        for kind in ("job.submitted", "job.started", "job.ended"):
            seq += 1
            events.append(
                Event(seq=seq, at=at, kind=kind, cluster="local", subject=job.id, job=job)
            )
    writer.write(engine, Change(events=events), list(map(encode, events)), at)
    engine.dispose()
    rule = receiver.hook("a", ENDS, notify=receiver.apprise("chat"))
    del rule["window"]
    qherd.configure(alerts={"mine": rule, "new": receiver.hook("new", ENDS)})
    client = qherd.start()
    until(lambda: receiver.got["a"] and receiver.got["chat"])
    settle(client)
    [signed], [chat] = receiver.got["a"], receiver.got["chat"]
    assert len({notice["name"] for notice in signed.json["data"]["notices"]}) == 1000
    assert chat.json["title"] == "1,000 jobs failed" and chat.json["message"].endswith("980 more")
    assert not receiver.got["new"]
