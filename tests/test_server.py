"""The server's life cycle, its API and its store."""

import json
import socket
import sqlite3
import subprocess
import sys
from datetime import timedelta

import msgspec
import pytest

from qherd import Client
from qherd.config import Retention
from qherd.home import Holder
from qherd.model.errors import Invalid, NotFound, Unauthorized
from qherd.model.event import State
from qherd.model.units import now
from qherd.store import writer
from qherd.store.database import open_database
from tests.conftest import running_qherd
from tests.labs.daemons import until


@pytest.fixture(scope="module")
def served():
    """A server whose `local` has ended jobs 1 to 4, named b, a, d and c."""
    with running_qherd() as qherd:
        client = qherd.start()
        for name, program in zip("badc", ("true", "false", "true", "true"), strict=True):
            client.wait(client.submit([program], name=name))
        yield qherd


def test_the_api_is_described_and_needs_the_token_on_either_socket(served):
    paths = json.load(served.request("/api/v1/openapi.json"))["paths"]
    assert {
        f"/api/v1/{name}" for name in ("clusters", "queues", "jobs", "nodes", "events", "work")
    } <= paths.keys()
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(served.home.holder().socket)
        link.sendall(b"GET /api/v1/jobs HTTP/1.1\r\nHost: x\r\n\r\n")
        assert link.recv(12) == b"HTTP/1.1 401"
    assert served.home.token_file.stat().st_mode & 0o077 == 0
    with pytest.raises(Unauthorized):
        Client(served.url, "wrong").jobs()
    remote = {
        "QHERD_URL": served.url,
        "QHERD_TOKEN": served.run("token").stdout,
        "QHERD_HOME": "/nonexistent",
    }
    assert len(served.json("jobs", env=remote)) == 4


def test_filters_sorting_and_paging(served):
    def names(**filters):
        return "".join(job.name for job in served.client.jobs(**filters))

    assert (names(), names(sort="name"), names(sort="-exit_code,-name")) == ("cdab", "abcd", "adcb")
    assert (names(state="failed"), names(state="active"), names(name="[ab]"), names(name="?")) == (
        "a",
        "",
        "",
        "cdab",
    )
    page = served.client.jobs(sort="id", limit=2, offset=1)
    assert ([job.id for job in page], page.total) == (["2", "3"], 4)
    assert [job.name for job in served.client.history(state="completed", limit=2)] == ["c", "d"]
    assert served.client.history(since=now()) == []
    for wrong in ({"state": "runing"}, {"sort": "size"}, {"limit": -1}, {"stat": "failed"}):
        with pytest.raises(Invalid, match=r"runing|size|limit|'stat'"):
            served.client.jobs(**wrong)
    for call in (served.client.jobs, served.client.events, served.client.history):
        with pytest.raises(NotFound, match="no cluster is named 'x'"):
            call("x")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{", "truncated"),
        ('{"command": ["true"], "cpu": 2}', "cpu"),
        ('{"command": ["a\\u0000"]}', "NUL"),
        ('{"command": ["true"], "script": "true"}', "exactly one"),
        ('{"command": ["true"], "env": {"A B": ""}}', "'A B'"),
        ('{"command": ["true"], "array": "1-9999999"}', "limit of 1,000,000"),
        ('{"command": ["true"], "after": ["x"]}', "not a reference"),
    ],
)
def test_a_bad_submission_names_its_fault(served, body, message):
    response = served.request("/api/v1/work", "POST", body)
    assert response.status == 400 and message in json.load(response)["detail"]


def test_the_stream_resumes_or_starts_from_a_snapshot(served):
    stored = served.client.events()
    stream = served.request("/api/v1/events/stream?after=0", **{"Last-Event-ID": "2"})
    assert stream.getheader("Content-Type").startswith("text/event-stream")
    assert [stream.readline() for _ in range(4)][2:] == [
        b"id: 3\n",
        f"event: {stored[2].kind}\n".encode(),
    ]
    ends = served.client.follow(kind="job.ended", after=0)
    assert [next(ends).job.name for _ in range(4)] == list("badc")
    for position in (None, 10**9):
        state = next(served.client.follow(after=position))
        assert isinstance(state, State) and state.seq > stored.seq and len(state.jobs) == 4


def test_old_records_are_pruned_and_their_numbers_never_reused(qherd):
    client = qherd.start()
    client.wait([client.submit(["true"]) for _ in range(2)])
    last = client.server().seq
    client.stop()
    engine = open_database(qherd.home.database)
    writer.prune(engine, Retention(), now() + timedelta(days=8))
    qherd.start()
    assert client.events()[0].seq == last and len(client.history()) == 2
    assert isinstance(next(client.follow(after=1)), State)
    client.stop()
    writer.prune(engine, Retention(), now() + timedelta(days=91))
    qherd.start()
    assert client.history() == [] and client.submit(["true"]).id == "w3"


def test_a_store_from_a_newer_version_is_left_alone(qherd):
    qherd.start().stop()
    with sqlite3.connect(qherd.home.database) as database:
        database.execute("UPDATE alembic_version SET version_num = 'later'")
    assert "written by a newer qherd" in qherd.run("jobs", status=1).stderr


def test_commands_started_together_share_one_server_and_serve_takes_over(qherd):
    commands = [qherd.spawn("clusters", stdout=subprocess.DEVNULL) for _ in range(6)]
    assert [command.wait() for command in commands] == [0] * 6
    assert qherd.log.count("cluster is ok") == 1 and qherd.home.holder().url is None
    stream = qherd.start().follow()
    next(stream)
    assert "already running" in qherd.run("serve", status=75).stderr
    qherd.run("stop")
    assert qherd.server.wait(10) == 0 and "No server" in qherd.run("stop").stdout


def test_a_server_on_another_host_is_named(qherd):
    qherd.home.create()
    qherd.home.holder_file.write_bytes(msgspec.json.encode(Holder("login2", 42, "/x", None, True)))
    message = qherd.run("jobs", status=1).stderr
    assert "login2" in message and "QHERD_HOME" in message and qherd.home.holder().pid == 42


def test_a_background_server_leaves_when_idle_but_not_while_it_has_work(qherd):
    argv = [sys.executable, "-m", "qherd.server", "--background", "--idle-exit=2"]
    with subprocess.Popen(argv, env=qherd.env) as server:
        until(qherd.home.holder)
        qherd.client.submit(["sh", "-c", "sleep 5; touch ended"], chdir=str(qherd.cwd))
        assert server.wait(60) == 0
    assert (qherd.cwd / "ended").exists() and qherd.home.holder() is None


def test_a_home_with_a_long_and_odd_path(qherd):
    home = {"QHERD_HOME": str(qherd.cwd / ("my 100% home " * 12))}
    assert qherd.run("submit", "--wait", "--", "echo", "hi", env=home).stdout == "hi\n"
    qherd.run("stop", env=home)
