"""Backing up, restoring and moving a store, as users do it."""
# ruff: noqa: F811

import re
import subprocess
import sys

import pytest

from qherd.model.event import State
from tests.conftest import require_programs, running_qherd, write_program
from tests.labs.daemons import until
from tests.labs.postgres import postgres, postgres_url  # noqa: F401
from tests.manual import ROOT, blocks


def test_a_backup_is_private_and_replaces_nothing(qherd):
    qherd.client.wait(qherd.client.submit(["true"]))
    assert "Saved" in qherd.run("backup", "copy").stdout
    file, link = qherd.cwd / "copy", qherd.cwd / "link"
    link.symlink_to("nowhere")
    whole = file.read_bytes()
    for name in ("copy", "link", "."):
        assert "exists already" in qherd.run("backup", name, status=2).stderr
    assert "cannot write no/copy" in qherd.run("backup", "no/copy", status=2).stderr
    assert "already running" in qherd.run("restore", "copy", status=75).stderr
    qherd.run("stop")
    assert "is not empty" in qherd.run("restore", "copy", status=1).stderr
    assert "the store itself" in qherd.run("restore", qherd.home.database, status=1).stderr
    assert file.read_bytes() == whole and file.stat().st_mode & 0o777 == 0o600
    assert set(qherd.cwd.iterdir()) == {file, link} and not any(qherd.home.scratch().iterdir())


@pytest.mark.parametrize("old_store", ["sqlite", "postgresql"])
def test_an_old_backup_repeats_no_job(qherd, slurm, sshd, postgres_url, tmp_path, old_store):
    stores = [{}, {"url": postgres_url}][:: 1 if old_store == "sqlite" else -1]
    node = write_program(tmp_path / "node", f"echo x >> {tmp_path}/calls")
    source = {
        "watch": "lab",
        "policy": {"kind": "load", "min": 1, "max": 1},
        "infrastructure": {"kind": "command", "start": [node], "stop": [node]},
    }
    lab = sshd.settings | {"interval": "500ms", "max_jobs": 2}
    tables = {"clusters": {"lab": lab}, "sources": {"burst": source}}
    qherd.configure(store=stores[0], **tables)
    client = qherd.start()
    gate = f"until [ -e {tmp_path}/go ]; do sleep 0.1; done; exit 1"
    retried = client.submit(["sh", "-c", gate], retries=1)
    service = client.start_service("web", ["sleep", "600"])
    waiting = client.submit(["true"])
    until((tmp_path / "calls").exists)
    assert client.show(waiting.id).state == "waiting"
    client.backup(tmp_path / "backup")
    (tmp_path / "go").touch()
    client.stop_service("web")
    client.wait([retried, waiting, later := client.submit(["true"])])
    position, jobs = client.server().seq, slurm.states().keys()
    client.stop()

    with running_qherd() as new:
        new.configure(store=stores[1], **tables)
        said = new.run("restore", tmp_path / "backup").stdout
        assert f"`qherd decide`: {waiting.id}\n" in said and "Paused sources: burst" in said
        client = new.start()
        ends = client.wait([retried, waiting, service])
        assert [end.state for end in ends] == ["failed", "unsettled", "gone"]
        assert not client.release(waiting)[0].ok
        new.wait_polls(3)
        assert slurm.states().keys() == jobs and (tmp_path / "calls").read_text() == "x\n"
        assert client.sources()[0].paused == "restored from a backup"

        assert client.events(after=0)[0].seq == 1
        assert isinstance(next(client.follow(after=position)), State)
        assert int(client.submit(["true"]).id[1:]) > int(later.id[1:])
        new.run("decide", waiting.id, "--resubmit")
        assert client.wait(waiting)[0].state == "completed"


def test_a_store_moves_to_postgresql_with_its_work_under_way(qherd, postgres, postgres_url):
    client, go = qherd.start(), qherd.cwd / "go"
    running = client.submit(
        ["sh", "-c", f"until [ -e {go} ]; do sleep 0.1; done; exit 1"], retries=1
    )
    waiting = client.submit(["true"], after_any=[running.id])
    events = client.events(after=0)
    client.stop()
    qherd.configure(store={"url": postgres.url("absent")})
    assert "does not exist" in qherd.run("restore", qherd.home.database, status=1).stderr
    qherd.configure(store={"url": postgres_url})
    assert (
        "Restored into the PostgreSQL database" in qherd.run("restore", qherd.home.database).stdout
    )
    assert not qherd.home.database.exists()
    qherd.start()
    go.touch()
    ends = client.wait([running, waiting])
    assert [(end.state, end.work.attempt) for end in ends] == [("failed", 2), ("completed", 1)]
    moved = client.events(after=0)
    assert moved[: len(events)] == events and moved[-1].seq == len(moved)
    assert client.submit(["true"]).id == "w3"


def test_the_systemd_unit_is_valid(tmp_path):
    require_programs("systemd-analyze")
    [unit] = blocks((ROOT / "docs/store.md").read_text(), "ini")
    (file := tmp_path / "qherd.service").write_text(
        re.sub(r"(?<=ExecStart=)\S+", sys.executable, unit)
    )
    done = subprocess.run(["systemd-analyze", "verify", file], capture_output=True, text=True)
    assert (done.returncode, re.findall(r".*qherd\.service.*", done.stderr)) == (0, [])
