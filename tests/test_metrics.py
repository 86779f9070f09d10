"""The metrics of a real Slurm, as Prometheus's own tools see them."""

import json
import re
import subprocess
from datetime import timedelta
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from qherd.cache.census import take_census
from qherd.cache.snapshot import Snapshot
from qherd.control.metrics import is_current
from qherd.control.metrics.families import FAMILIES, Scrape
from qherd.model.cluster import Cluster, ClusterStatus, Node, NodeStatus
from qherd.model.job import Job, JobState
from qherd.model.units import now
from tests.conftest import require_programs, write_program
from tests.labs.daemons import until
from tests.labs.receiver import running_receiver
from tests.manual import PAGES, blocks
from tests.reports import process, report
from tests.test_watch import counting

EXAMPLES = Path(__file__).parents[1] / "examples"
RULES = EXAMPLES / "prometheus-rules.yml"
PAGE = PAGES["metrics.md"].read_text()
PANELS = json.loads((EXAMPLES / "grafana-dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


class Scraped:
    def __init__(self, qherd, token=None):
        connection = HTTPConnection(urlsplit(qherd.url).netloc, timeout=60)
        connection.request(
            "GET", "/metrics", headers={"Authorization": f"Bearer {token or qherd.token}"}
        )
        with connection.getresponse() as response:
            self.status, self.text = response.status, response.read().decode()
            self.type = response.getheader("content-type")
        connection.close()
        families = text_string_to_metric_families(self.text) if self.status == 200 else ()
        self.samples = [sample for family in families for sample in family.samples]

    def having(self, **labels):
        return [sample for sample in self.samples if labels.items() <= sample.labels.items()]

    def names(self, **labels):
        return {sample.name.removeprefix("qherd_") for sample in self.having(**labels)}

    def __call__(self, name, cluster="lab", **labels):
        labels |= {"cluster": cluster} if cluster is not None else {}
        [value] = [s.value for s in self.having(**labels) if s.name == f"qherd_{name}"] or [None]
        return value


def promtool(*args, text=None):
    require_programs("promtool")
    done = subprocess.run(["promtool", *args], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_accepts_the_rules_the_dashboards_queries_and_the_manuals_example(tmp_path):
    cases = EXAMPLES / "prometheus-rules.test.yml"
    promtool("check", "rules", RULES)
    promtool("test", "rules", cases)
    tested = set(re.findall(r"alertname: (\w+)", cases.read_text()))
    assert tested == set(re.findall(r"alert: (\w+)", RULES.read_text()))
    rules = [{"record": f"panel{n}", "expr": query} for n, query in enumerate(QUERIES)]
    (tmp_path / RULES.name).write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    (tmp_path / "qherd.token").write_text("x")
    (tmp_path / "prometheus.yml").write_text(blocks(PAGE, "yaml")[0])
    promtool("check", "config", tmp_path / "prometheus.yml")


def test_the_manual_names_every_metric():
    rows = re.findall(r"^\| (?:`(\w+_)`)?[^|]*\|[^|]*\|(.*)", PAGE, re.MULTILINE)
    described = {stem + word for stem, cell in rows for word in re.findall(r"`(\w+)`", cell)}
    assert FAMILIES.keys() - described == set()


def test_the_figures_agree_with_slurm_and_every_metric_exists(qherd, slurm, sshd):
    slurm.wait_for(slurm.sbatch("-n3", "--gres=gpu:1", "-J", "telltale"), "RUNNING")
    slurm.sbatch("--hold", "--array=1-50")
    infrastructure = {"kind": "command", "start": ["true"], "stop": ["true"]}
    source = {"watch": "lab", "policy": {"kind": "load", "max": 1}, "dry_run": True}
    with running_receiver() as receiver:
        rule = {"events": "job.started", "notify": f"json://{receiver.address}/a", "window": "1ms"}
        qherd.configure(
            clusters={
                "lab": sshd.settings | {"interval": "1s"},
                "own": sshd.settings | {"scope": "mine"},
                "farm": {"scheduler": "none", "aliens": True, "heartbeat": "1h"},
            },
            sources={"burst": source | {"infrastructure": infrastructure, "node": {"cpus": 2}}},
            alerts={"mine": rule},
        )
        client = qherd.start()
        client.clusters()
        qherd.wait_state(client.submit(["sleep", "300"], cluster="local").id, "running")
        until(lambda: client.alerts()[0].deliveries[0].delivered)
    for _ in range(3):
        client.heartbeat(report(process(7)), cluster="farm")
    until(lambda: client.sources()[0].wanted is not None)
    qherd.wait_status("ok", "own")
    metric = until(lambda: (found := Scraped(qherd))("cluster_current") and found)

    assert metric.type == "text/plain; version=0.0.4; charset=utf-8"
    promtool("check", "metrics", text=metric.text)
    assert FAMILIES.keys() - metric.names() == set()
    named = re.findall(r"\b(?:qherd|process)_\w+", RULES.read_text() + " ".join(QUERIES))
    assert named and set(named) <= {sample.name for sample in metric.samples}
    for name, selector in re.findall(
        r"\b(qherd_\w+)\{(.*?)\}", RULES.read_text() + " ".join(QUERIES)
    ):
        labels = next(sample.labels for sample in metric.samples if sample.name == name)
        assert set(re.findall(r"(\w+)=", selector)) <= labels.keys()
    assert "telltale" not in metric.text and '"n1"' not in metric.text

    assert [metric("jobs", whose="mine", state=state) for state in ("running", "held")] == [1, 50]
    assert metric("jobs", whose="others", state="running") == 0
    for line in slurm.run("sinfo", "-ho", "%R %a %C").splitlines():
        queue, availability, cpus = line.split()
        _, idle, _, total = map(int, cpus.split("/"))
        figures = [metric(f"queue_{name}", queue=queue) for name in ("up", "idle_cpus", "cpus")]
        assert figures == [availability == "up", idle, total]
    assert metric("queue_waiting_jobs", queue="batch") == 50
    assert [metric(name) for name in ("cpus", "used_cpus", "gpus", "used_gpus")] == [32, 3, 4, 1]
    assert (metric("nodes", status="up"), metric("aliens", "farm")) == (2, 1)
    assert metric("nodes", "farm", status="up") == metric("probed_nodes", "farm") == 1
    assert metric("work", "local", state="running") == 1
    assert metric("class_running_jobs", "local", **{"class": "normal"}) == 1
    assert metric("alert_deliveries_total", None, rule="mine", target="json") == 1

    # What is not known is absent.
    assert metric("aliens") is metric("aliens", "local") is metric("jobs", "farm") is None
    assert metric("jobs", "own", whose="mine", state="held") == 50
    assert not metric.having(cluster="own", whose="others")
    assert metric("queue_waiting_jobs", "own", queue="batch") is None

    limited = Scraped(qherd, client.add_token("grafana", "viewer", clusters=["farm"]).secret)
    assert {sample.labels.get("cluster") for sample in limited.samples} == {"farm", None}
    assert not limited.having(rule="mine") and Scraped(qherd, "wrong").status == 401


def test_scrapes_ask_no_scheduler(qherd, slurm, sshd, tmp_path):
    squeue, calls = counting(tmp_path, "squeue")
    qherd.watch(sshd, interval="1h", commands={"squeue": squeue})
    qherd.wait_status("ok")
    before = calls()
    assert all(Scraped(qherd)("cluster_current") for _ in range(30))
    assert calls() == before


def test_a_cluster_in_trouble_keeps_only_its_status_and_holds_up_no_scrape(qherd, slurm, sshd):
    hung, broken, waiting = (qherd.cwd / name for name in ("hung", "broken", "waiting"))
    squeue = write_program(
        qherd.cwd / "squeue",
        f"while [ -e {hung} ]; do touch {waiting}; sleep 0.1; done\n"
        f'[ ! -e {broken} ] && exec squeue "$@"',
    )
    hung.touch()
    qherd.watch(sshd, interval="300ms", timeout="1h", commands={"squeue": squeue})
    until(waiting.exists)
    assert Scraped(qherd)("cluster_current") == 0 and Scraped(qherd)("cluster_age_seconds") is None
    hung.unlink()
    until(lambda: Scraped(qherd)("queue_up", queue="batch"))
    listed_at = qherd.cluster().all_observed_at
    until(lambda: qherd.cluster().all_observed_at > listed_at + timedelta(seconds=2))

    broken.touch()
    until(lambda: "overdue" not in (qherd.cluster().error or "overdue"))
    metric = Scraped(qherd)
    assert metric.names(cluster="lab") == {
        *"cluster_status cluster_current cluster_age_seconds cluster_all_jobs_age_seconds".split(),
        *"polls_total poll_attempts_total poll_interval_seconds ssh_logins_total work".split(),
    }
    assert (metric("cluster_status", status="stale"), metric("cluster_current")) == (1, 0)
    assert metric("work", state="running") is None
    assert metric("poll_attempts_total") > metric("polls_total")
    broken.unlink()
    until(lambda: Scraped(qherd)("queue_up", queue="batch"))


@pytest.mark.parametrize(("age", "expected"), [(190, True), (191, False)])
def test_an_old_listing_of_everyones_jobs_is_not_current(age, expected):
    at = now()
    cluster = Cluster(name="lab", status=ClusterStatus.OK, interval=60, observed_at=at)
    assert is_current(replace(cluster, all_observed_at=at - timedelta(seconds=age)), at) is expected


def test_hidden_jobs_and_unstated_sizes_are_unknown():
    snapshot = Snapshot(
        Cluster(name="lab", user="me", all_observed_at=now()),
        jobs={"1": Job(cluster="lab", id="1", name="", user="me", state=JobState.HELD, tasks=9)},
        nodes={"n": Node(cluster="lab", name="n", status=NodeStatus.UP, cpus=4)},
        others_hidden=True,
    )
    census = take_census(snapshot)
    assert (census.own[JobState.HELD], census.others, census.capacity) == (9, None, {})


def test_a_queues_name_stays_a_label():
    scrape, name = Scrape(), 'a"} 1\nqherd_forged{x="\\'
    scrape.add("queue_up", 1, "lab", name)
    first = next(text_string_to_metric_families(scrape.text().decode()))
    assert [sample.labels["queue"] for sample in first.samples] == [name]
    promtool("check", "metrics", text=scrape.text().decode())
