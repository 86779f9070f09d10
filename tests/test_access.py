"""Tokens, roles, grants and the audit log, on a server that a group shares."""

import json
import re
import threading

import pytest

from qherd import Client
from qherd.model.errors import Conflict, Forbidden, Invalid, QherdError, Unauthorized
from qherd.model.work import Decision
from tests.conftest import running_qherd, running_sshd
from tests.labs.daemons import until

ROLES = ("agent", "viewer", "submitter", "limited", "administrator")
# The least that each route which is not open to viewers takes. `limited` administers one cluster.
LEAST = {
    "agent": ["POST /heartbeats"],
    "submitter": [
        *("POST /work", "POST /work/bulk", "POST /work/dry-run", "POST /actions", "POST /uploads"),
        *("POST /work/*/decision", "POST /work/*/scale", "GET /work/*/outputs"),
        "GET /jobs/*/output",
    ],
    "limited": [
        *("POST /drain", "POST /resume", "DELETE /nodes/*", "DELETE /nodes/*/aliens/*"),
        *("POST /sources/*/pause", "POST /sources/*/resume", "POST /sources/*/dry-run"),
        *("POST /clusters/*/poll", "POST /clusters/*/doctor", "POST /clusters/*/recording"),
    ],
    "administrator": [
        *("POST /alerts/*/test", "POST /backup"),
        *("GET /tokens", "POST /tokens", "DELETE /tokens/*", "GET /audit", "POST /server/stop"),
        *("POST /clusters", "DELETE /clusters/*", "POST /clusters/*/login"),
        *("GET /credentials", "POST /credentials", "DELETE /credentials/*"),
        "POST /sources/*/simulate",
    ],
    "viewer": ["POST /lookup", "POST /sessions", "DELETE /sessions/current"],
}


@pytest.fixture(scope="module")
def group(_module_slurm):
    """`lab` and `annex` are one Slurm over SSH, and `here` is the same on the server's machine."""
    env = {"SLURM_CONF": str(_module_slurm.conf)}
    with running_sshd(env=env) as sshd, running_qherd(env) as qherd:
        clusters = {"lab": sshd.settings, "annex": sshd.settings, "here": {"scheduler": "slurm"}}
        qherd.configure(defaults={"interval": "1s"}, clusters=clusters)
        qherd.start()
        yield qherd


@pytest.fixture
def member(group):
    names = []

    def join(name, role, **limits):
        names.append(name)
        return Client(group.url, group.client.add_token(name, role, **limits).secret)

    yield join
    for token in group.client.tokens():
        group.client.revoke_token(token.name)


def routes_of(qherd):
    paths = json.load(qherd.request("/api/v1/openapi.json"))["paths"]
    return [
        (method.upper(), re.sub(r"\{\w+\}", "*", path))
        for path, methods in paths.items()
        for method in methods
        if path.startswith(("/api/", "/metrics"))
    ]


def test_every_route_with_every_role_and_with_none(group, member):
    limits = {
        "agent": {"role": "agent", "clusters": ["lab"]},
        "submitter": {"role": "submitter", "grants": ["lab"]},
        "limited": {"role": "administrator", "clusters": ["lab"]},
    }
    add = group.client.add_token
    secrets = {role: add(role, **limits.get(role, {"role": role})).secret for role in ROLES}
    least = {route: role for role, routes in LEAST.items() for route in routes}
    walked, wrong = set(), []
    for method, path in [*routes_of(group), ("GET", "/api/v1/openapi.json")]:
        route = f"{method} {path.removeprefix('/api/v1')}"
        walked.add(route)
        needed = least.get(route, "viewer") if method == "GET" else least[route]
        allowed = ("agent", *ROLES[3:]) if needed == "agent" else ROLES[ROLES.index(needed) :]
        # The unknown parameter stops, after the role is checked, whatever the route would do.
        target = path.replace("*", "1") + "?no_such=1"
        for credentials in ("", "Bearer", "Bearer wrong", f"Basic {group.token}"):
            if group.request(target, method, Authorization=credentials).status != 401:
                wrong.append((route, credentials))
        for role, secret in secrets.items():
            status = group.request(target, method, Authorization=f"Bearer {secret}").status
            if status not in ((200, 400) if role in allowed else (403,)):
                wrong.append((route, role, status))
    assert wrong == [] and least.keys() <= walked


def test_a_token_for_one_cluster_learns_nothing_of_another(group, member):
    secret = group.client.add_token("narrow", "administrator", clusters=["lab"]).secret
    narrow = Client(group.url, secret)
    work = group.client.submit(["true"], cluster="annex", name="kept")
    group.client.wait(work)
    for method, path in routes_of(group):
        if method == "GET" and "*" not in path:
            response = group.request(path, Authorization=f"Bearer {secret}")
            if "event-stream" not in response.getheader("Content-Type"):
                assert b"annex" not in response.read(), path
            response = group.request(f"{path}?cluster=annex", Authorization=f"Bearer {secret}")
            assert response.status in (400, 403), path
    assert {record.cluster for record in next(narrow.follow()).queues} == {"lab"}
    assert narrow.node("n1").node.cluster == "lab"
    for call in (
        lambda: narrow.show(work.id),
        lambda: narrow.lookup(f"annex:{work.job}"),
        lambda: narrow.cancel(work),
        lambda: narrow.read_output(work.id),
        lambda: narrow.node("annex:n1"),
        lambda: narrow.drain("annex:n1", "mine now"),
        lambda: narrow.doctor("annex"),
        lambda: narrow.submit(["true"], cluster="annex"),
        lambda: narrow.submit(["true"], after=work),
    ):
        with pytest.raises(Forbidden, match="only for lab"):
            call()


def test_a_submitter_acts_only_on_its_own_work_and_reads_only_its_output(group, member, slurm):
    one, two = (member(name, "submitter", grants=["lab"]) for name in ("one", "two"))
    done = one.submit(["echo", "private"], outputs=["out"], array="1-2")
    held = one.submit(["true"], native=["--hold"])
    service = one.start_service("web", ["true"], instances=0)
    reserved = one.reserve(time="5m")
    foreign = f"lab:{slurm.sbatch('--hold')}"
    assert (done.owner, done.cluster, one.wait(done)[0].state) == ("one", "lab", "completed")
    task = f"lab:{done.job}_2"
    until(lambda: two.show(foreign))
    assert one.read_output(task).data == b"private\n" and two.show(task).ended
    for call in (
        lambda: one.cancel([held, foreign]),
        lambda: one.read_output(foreign),
        lambda: two.cancel(held),
        lambda: two.release(f"lab:{held.job}"),
        lambda: two.read_output(task),
        lambda: two.read_output(done.id),
        lambda: two.fetch(done, group.cwd),
        lambda: two.scale_service("web", 1),
        lambda: two.decide(held.id, Decision("abandon")),
        lambda: two.submit(["true"], inside=reserved.id),
    ):
        with pytest.raises(Forbidden, match="own work"):
            call()
    with pytest.raises(Forbidden, match="another's name"):
        two.submit(["true"], owner="one")
    with pytest.raises(Forbidden, match="belongs to some work"):
        one.decide(held.id, Decision("job", foreign))
    assert slurm.states()[held.job] == "PENDING"
    assert [job.id for job in one.jobs("lab", state="held")] == [held.job] and two.jobs() == []
    assert {job.parent for job in one.history()} == {done.job} and two.history() == []
    assert all(result.ok for result in one.cancel([f"lab:{held.job}", service, reserved]))


def test_a_filter_leaves_other_owners_work_alone(qherd):
    qherd.configure(clusters={"local": {"max_jobs": 2}})
    client = qherd.start()
    secret = client.add_token("one", "submitter", grants=["local"], server_grant=True).secret
    for owner in (None, "one", "two") * 2:
        client.submit(["sleep", "600"], owner=owner)

    def owners_after_cancelling(*options, env=None):
        done = json.loads(qherd.run("cancel", "--json", "--yes", *options, env=env).stdout)
        client.wait([result["ref"] for result in done])
        until(lambda: all(w.state != "finishing" for w in client.work(state="active")))
        return [work.owner for work in client.work(state="active")]

    as_one = {"QHERD_URL": qherd.url, "QHERD_TOKEN": secret}
    assert [work.id for work in client.work(owner="one")] == ["w5", "w2"]
    assert owners_after_cancelling("--mine") == ["two", "one"] * 2
    assert owners_after_cancelling("--mine", env=as_one) == ["two"] * 2
    assert owners_after_cancelling("--owner", "two") == []


def test_a_token_for_some_clusters_sees_its_own_work_that_is_not_yet_routed(group, member):
    one = member("one", "submitter", grants=["lab", "annex"], clusters=["lab", "annex"])
    first = group.client.submit(["true"], cluster="lab", native=["--hold"], retries=1)
    own, others = (
        client.submit(["true"], cluster=["lab", "annex"], after=first)
        for client in (one, group.client)
    )
    assert (own.cluster, others.cluster) == (None, None)
    assert [work.id for work in one.work(state="waiting")] == [own.id]
    assert one.work("lab", state="waiting") == []
    group.client.cancel([first, own, others])


def test_each_cluster_takes_a_grant_and_the_servers_own_machine_another(group, member):
    for limits, cause in (
        ({}, "needs a grant"),
        ({"grants": ["local"]}, "--grant-server"),
        ({"grants": ["here"]}, "--grant-server"),
        ({"grants": ["lab"], "clusters": ["annex"]}, "not among"),
    ):
        with pytest.raises(Invalid, match=cause):
            member("one", "submitter", **limits)
    one = member("one", "submitter", grants=["lab"])
    for cluster in ("local", "here", "annex", ["lab", "local"]):
        for request in ({"command": ["true"]}, {"script_path": str(group.home.token_file)}):
            for send in (one.submit, one.dry_run):
                with pytest.raises(Forbidden, match="no grant"):
                    send(one.request(cluster=cluster, **request))
    assert one.dry_run(one.request(["true"], cluster="any")).cluster == "lab"
    trusted = member("two", "submitter", grants=["local"], server_grant=True)
    assert trusted.wait(trusted.submit(["true"]))[0].state == "completed"


def test_a_grant_lapses_when_its_cluster_moves_to_the_servers_machine(qherd, sshd):
    token = qherd.watch(sshd).add_token("one", "submitter", grants=["lab"])
    qherd.configure(clusters={"lab": {"scheduler": "slurm"}})
    with pytest.raises(Forbidden, match="runs as the server"):
        Client(qherd.url, token.secret).submit(["true"], cluster="lab")


def test_tokens_are_stored_hashed_and_end_when_revoked_or_expired(qherd):
    client = qherd.start()
    secret = qherd.run("token", "add", "one").stdout.strip()
    brief = client.add_token("brief", "viewer", lifetime=0.001)
    with pytest.raises(Conflict, match="taken"):
        client.add_token(client.me().name, "viewer")
    session = Client(qherd.url, secret).open_session().token
    assert Client(qherd.url, session).me().name == "one"
    client.stop()
    stored = b"".join(p.read_bytes() for p in qherd.home.root.rglob("*") if p.is_file())
    assert secret.encode() not in stored and session.encode() not in stored

    qherd.start()
    assert [
        (t["name"], t["secret"]) for t in json.loads(qherd.run("token", "list", "--json").stdout)
    ] == [("brief", None), ("one", None)]
    for dead in (brief.secret, session):
        with pytest.raises(Unauthorized):
            Client(qherd.url, dead).me()
    one = Client(qherd.url, secret)
    in_browser = Client(qherd.url, one.open_session().token)
    stream, ends = in_browser.follow(), []
    next(stream)

    def follow():
        try:
            list(stream)
        except QherdError as error:
            ends.append(error)

    threading.Thread(target=follow, daemon=True).start()
    qherd.run("token", "revoke", "one")
    assert isinstance(until(lambda: ends)[0], Unauthorized)
    with pytest.raises(Unauthorized):
        one.jobs()


def test_actions_and_refusals_are_audited_without_secrets(qherd):
    client = qherd.start()
    token = client.add_token("one", "viewer")
    work = client.submit(["sleep", "600"], env={"PASSWORD": "hunter2"})
    viewer = Client(qherd.url, token.secret)
    viewer.lookup(work)
    with pytest.raises(Forbidden):
        viewer.cancel(work)
    client.cancel(work)
    qherd.kill()
    qherd.start()
    owner, entries = client.me().name, client.audit()[::-1]
    assert [(e.who, e.address, e.request, e.status) for e in entries] == [
        (owner, None, "POST /api/v1/tokens", 201),
        (owner, None, "POST /api/v1/work/bulk", 201),
        ("one", "127.0.0.1", "POST /api/v1/actions", 403),
        (owner, None, "POST /api/v1/actions", 200),
    ]
    assert [e.subject for e in entries[1:]] == ["w1", None, "cancel w1"]
    assert "submitter" in entries[2].error and len(client.audit(who="one")) == 1
    printed = qherd.run("audit").stdout + qherd.run("audit", "--csv").stdout
    assert "cancel w1" in printed and "hunter2" not in printed and token.secret not in printed
