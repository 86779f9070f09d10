"""Backing up, restoring and moving a store."""
# ruff: noqa: F811

import re
import subprocess
import sys
import threading

import pytest

from qherd.model.errors import Conflict, Invalid
from qherd.model.event import State
from qherd.model.source import Source
from qherd.store import backup
from qherd.store.database import StoreError, open_database, transaction, writing
from qherd.store.reader import Reader
from tests.conftest import require_programs, running_qherd, write_program
from tests.labs.daemons import until
from tests.labs.postgres import postgres, postgres_url  # noqa: F401
from tests.manual import ROOT, blocks
from tests.test_store import (  # noqa: F401
    AT,
    AWKWARD,
    KINDS,
    LAB,
    contents,
    engine,
    event,
    job,
    metadata,
    new_store,
    order,
    sample,
    write,
)


@pytest.mark.parametrize("target", KINDS)
def test_a_backup_made_under_writes_is_whole_and_restores_anywhere(
    engine, new_store, target, tmp_path
):
    def keep_writing():
        for number in range(1, 100_000):
            write(engine, orders=[order(number)], events=[event(number)], ended=[job(number)])
            if done.is_set():
                return

    jobs = [job(text, user=text) for text in (*AWKWARD, *map(str, range(3000)))]
    write(
        engine,
        cluster=LAB,
        saved=jobs,
        samples=[sample(0)],
        sources=[Source(name="a", settings={})],
    )
    done, writes = threading.Event(), threading.Thread(target=keep_writing)
    writes.start()
    until(Reader(engine).last_work_number)
    backup.back_up(engine, tmp_path / "busy")
    done.set()
    writes.join()
    backup.back_up(engine, tmp_path / "still")

    backup.restore(tmp_path / "busy", tmp_path / "scratch1", busy := new_store(target), id)
    assert len({len(contents(busy)[name]) for name in ("work", "events", "ended_jobs")}) == 1
    with pytest.raises(Conflict, match="is not empty"):
        backup.restore(tmp_path / "still", tmp_path / "scratch2", busy, id)
    backup.restore(tmp_path / "still", tmp_path / "scratch2", still := new_store(target), id)
    assert contents(still) == contents(engine)
    with pytest.raises(StoreError, match="is a backup"):
        open_database(tmp_path / "still")


@pytest.mark.parametrize("target", KINDS)
def test_a_backup_holds_every_table_and_index(engine, new_store, target, tmp_path):
    def indexes(store):
        listed = "name, sql FROM sqlite_master" if target == "sqlite" else "* FROM pg_indexes"
        with transaction(store) as connection:
            return set(connection.exec_driver_sql(f"SELECT {listed}"))

    values = {int: 2**31 - 1, float: AT.timestamp() + 1e-6, bytes: b"\0\xff", str: "é'%s"}
    with writing(engine) as connection:
        for table in metadata().sorted_tables:
            kinds = (getattr(column.type, "impl", column.type).python_type for column in table.c)
            connection.execute(table.insert().values([values[kind] for kind in kinds]))
    backup.back_up(engine, tmp_path / "backup")
    before = indexes(restored := new_store(target))
    backup.restore(tmp_path / "backup", tmp_path / "scratch", restored, id)
    assert contents(restored) == contents(engine) and all(contents(restored).values())
    assert indexes(restored) == before


def test_what_is_not_a_whole_backup_restores_nothing(new_store, tmp_path):
    write(engine := new_store("sqlite"), ended=list(map(job, range(1000))))
    backup.back_up(engine, file := tmp_path / "backup")
    whole, target = file.read_bytes(), new_store("sqlite")
    for content in (b"", b"text\n" * 100, whole[: len(whole) // 2], whole[:-8192] + bytes(8192)):
        file.write_bytes(content)
        with pytest.raises(Invalid, match="is not a whole backup"):
            backup.restore(file, tmp_path / "scratch", target, id)
    assert contents(target)["ended_jobs"] == set()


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
    until(lambda: sum(bool(work.job) for work in client.work()) == 2)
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
