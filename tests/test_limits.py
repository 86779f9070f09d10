"""The stated limits are the real ones, and input past them is refused with the limit."""

import json
import re
import socket
import tarfile
from importlib import import_module
from urllib.parse import urlsplit

import pytest

from qherd.config import ClusterSettings, parse_settings
from qherd.control.clusters.inventory import Inventory
from qherd.control.work import uploads
from qherd.model.errors import Invalid, QherdError
from qherd.server.protocol import LARGEST_HEAD
from tests.conftest import running_qherd
from tests.manual import PAGES, ROOT

CONSTANTS = {
    "A script": "model.request.LARGEST_SCRIPT",
    "Its directives": "schedulers.parsing.LONGEST_DIRECTIVES",
    "Words": "schedulers.parsing.MOST_OPTIONS",
    "An argument": "planning.requests.LONGEST_VALUE",
    "All of those": "model.request.LARGEST_SCRIPT",
    "Items": "model.request.MOST_ITEMS",
    "A job's name": "planning.requests.LONGEST_NAME",
    "An array": "planning.requests.MOST_TASKS",
    "Retries": "model.request.MOST_RETRIES",
    "A service's": "model.request.MOST_INSTANCES",
    "A driver's": "model.request.MOST_WORKERS",
    "An upload": "model.request.LARGEST_UPLOAD",
    "Files": "model.request.MOST_INPUTS",
    "Unfinished": "control.work.intake.MOST_UNFINISHED",
    "A request's URL": "server.protocol.LARGEST_HEAD",
    "A body": "api.app.LARGEST_WORK_BODY",
    "One for": "api.work.LARGEST_REF_LIST",
    "Any other body": "api.app.LARGEST_BODY",
    "Requests": "model.request.MOST_REQUESTS",
    "References": "model.work.MOST_REFS",
    "A search": "api.common.LONGEST_SEARCH",
    "Tokens": "control.tokens.MOST_TOKENS",
    "A token's name": "control.tokens.LONGEST_TOKEN_NAME",
    "An SSH key": "model.credential.LARGEST_KEY",
    "`config.toml`": "config.LARGEST_FILE",
    "The name of": "config.LONGEST_TABLE_NAME",
    "A duration": "model.units.LONGEST_DURATION",
    "An alert rule's": "config.alerts.MOST_TARGETS",
    "An alert's URL": "config.alerts.LONGEST_SECRET",
    "A source's": "config.sources.MOST_NODES",
    "Jobs in a simulation": "control.sources.MOST_SIMULATED_JOBS",
    "Hosts": "machines.hosts.MOST_HOSTS",
    "Imports": "machines.inventory.DEEPEST_IMPORT",
    "`fanout`": "config.WIDEST_FANOUT",
    "A heartbeat": "model.machine.LARGEST_REPORT",
    "Names or ranges": "model.machine.MOST_RANGES",
    "A reason": "model.machine.LONGEST_REASON",
    "Its output": "transport.session.OUTPUT_CAP",
    "Its errors": "transport.session.COMPLAINT_CAP",
    "Tasks in one": "model.tasks.LARGEST_SET",
    "One read": "control.work.logs.LARGEST_READ",
    "The event log": "store.writer.MOST_EVENTS",
    "A token's browser": "control.tokens.SESSIONS_A_TOKEN",
    "Aliens": "machines.aliens.MOST_SUSPECTS",
    "Notices": "planning.alerts.outbox.MOST_NOTICES",
    "Others' text": "control.alerts.notices.LONGEST_TEXT",
    "A cluster's queues": "control.metrics.MOST_QUEUES",
    "An answer": "model.recording.LARGEST_ANSWER",
    "A whole recording": "model.recording.LARGEST_RECORDING",
    "Time between": "planning.cadence.FRESH_SPACING",
    "Sessions at once": "transport.session.MOST_SESSIONS",
}
UNITS = {"KB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30, "days": 86_400}


@pytest.fixture(scope="module")
def server():
    with running_qherd() as qherd:
        qherd.start().clusters()
        yield qherd
        assert qherd.client.work() == []


def test_the_page_states_each_constant_once():
    probe = (ROOT / "src/qherd/machines/probe.sh").read_text()
    processes, size = re.search(r"shown > (\d+) \? 0 : (\d+)", probe).groups()
    real = {"A process's": int(size), "Processes": int(processes)}
    for start, path in CONSTANTS.items():
        module, _, name = f"qherd.{path}".rpartition(".")
        real[start] = getattr(import_module(module), name)
    stated = []
    page = PAGES["limits.md"].read_text()
    for what, figure, unit in re.findall(r"(?m)^\| (.*?) \| ([\d,]+) ?(\w*) \|", page):
        [start] = filter(what.startswith, real)
        stated.append((start, int(figure.replace(",", "")) * UNITS.get(unit, 1)))
    assert sorted(stated) == sorted(real.items())


TRUE = {"command": ["true"]}
REFUSALS = {
    "script": ("/work", {"script": "#" * (5 << 20)}, "limit of 4 MB"),
    "directives": ("/work", {"script": "#SBATCH -J x\n" * 30_000}, "100,000 characters"),
    "argument": ("/work", {"command": ["x" * 128_001]}, "128,000 bytes"),
    "variable": ("/work", TRUE | {"env": {"X" * 128_001: ""}}, "128,000 bytes"),
    "tasks": ("/work", TRUE | {"array": "1," * 70_000 + "1"}, "128,000 bytes"),
    "health": ("/work", TRUE | {"name": "s", "service": {"health": "x" * 128_001}}, "128,000"),
    "arguments": ("/work", {"command": ["x" * 100_000] * 42}, "together pass the limit of 4 MB"),
    "items": ("/work", TRUE | {"after": ["w1"] * 100_001}, "<= 100000"),
    "owner": ("/work", TRUE | {"owner": "x" * 201}, "200 characters"),
    "array": ("/work", {"script": "#SBATCH --array=1-2000000\ntrue"}, "1,000,000 tasks"),
    "time": ("/work", {"script": "#SBATCH --time=999999999-0\ntrue"}, "asks for too much"),
    "requests": ("/work/bulk", [TRUE] * 10_001, "10,000 requests"),
    "body": ("/tokens", {"name": "x" * (4 << 20)}, "limit of 4 MB"),
    "token": ("/tokens", {"name": "x" * 101, "role": "viewer"}, "up to 100"),
    "ranges": ("/resume", {"nodes": ["n"] * 10_001}, "<= 10000"),
    "hosts": ("/resume", {"nodes": ["n[1-999999999]"]}, "100,000 hosts"),
    "configuration": ("/clusters", {"name": "big", "setup": "x" * (1 << 20)}, "limit of 1 MB"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_request_past_a_limit_is_refused(server, case):
    path, body, message = REFUSALS[case]
    response = server.request(f"/api/v1{path}", "POST", json.dumps(body))
    assert response.status in (400, 413) and message in json.load(response)["detail"]


@pytest.mark.parametrize(
    ("path", "limit"), [("work", "256 MB"), ("lookup", "32 MB"), ("uploads", "102,400 MB")]
)
def test_a_body_that_is_too_large_is_refused_before_it_is_sent(server, path, limit):
    response = server.request(f"/api/v1/{path}", "POST", b"", **{"Content-Length": str(1 << 40)})
    assert response.status == 413 and limit in json.load(response)["detail"]


def test_a_long_url_or_header_is_refused_but_many_short_ones_are_not(server):
    with pytest.raises(Invalid, match="limit of 64 KB"):
        server.client.jobs(user=["someone"] * 100_000)
    assert server.request("/healthz", Cookie="x" * (20 << 20)).status == 431

    def head(size):
        return b"GET /healthz HTTP/1.1\r\nx: ".ljust(size - 4, b"x") + b"\r\n\r\n"

    address = urlsplit(server.url)
    with socket.create_connection((address.hostname, address.port), timeout=60) as link:
        answers, statuses = link.makefile("rb"), []
        for size in (LARGEST_HEAD, LARGEST_HEAD, LARGEST_HEAD + 1):
            link.sendall(head(size))
            statuses.append(answers.readline().split()[1])
            headers = b"".join(iter(answers.readline, b"\r\n"))
            answers.read(int(re.search(rb"content-length: (\d+)", headers)[1]))
    assert statuses == [b"200", b"200", b"431"]


def test_inputs_that_are_too_large_are_refused_before_any_is_sent(server, tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(101 << 30)
    with pytest.raises(Invalid, match="limit of 100 GB"):
        server.client.upload([tmp_path / "sparse"])


def test_too_many_inputs_are_refused_on_both_sides(server, tmp_path, monkeypatch):
    for module in ("client.archives", "control.work.uploads"):
        monkeypatch.setattr(f"qherd.{module}.MOST_INPUTS", 2)
    with tarfile.open(tmp_path / "inputs.tar", "w") as archive:
        for name in "abc":
            (tmp_path / name).touch()
            archive.add(tmp_path / name, name)
    with pytest.raises(Invalid, match="files and directories"):
        server.client.upload([tmp_path])
    with pytest.raises(Invalid, match="files and directories"):
        uploads._check_archive(tmp_path / "inputs.tar")


def test_work_past_the_limit_is_refused_until_some_has_ended(qherd):
    lowered = "import qherd.control.work.intake as intake\nintake.MOST_UNFINISHED = 1\n"
    (qherd.cwd / "sitecustomize.py").write_text(lowered)
    qherd.env["PYTHONPATH"] = str(qherd.cwd)
    client = qherd.start()
    first = client.submit(["sleep", "600"])
    with pytest.raises(QherdError, match="limit of 1 "):
        client.submit(["true"])
    client.cancel(first)
    client.wait(first)
    assert client.submit(["true"]).id == "w2"


def test_ranges_in_the_configuration_share_one_limit():
    inventory = Inventory(ClusterSettings(hosts=tuple(f"r{n}n[1-60000]" for n in range(5000))))
    inventory.load()
    assert "limit of 100,000 hosts" in inventory.error
    with pytest.raises(Invalid, match="up to 64 letters"):
        parse_settings(f"[clusters.{'x' * 65}]")
