"""The store's functions, on SQLite and on a real PostgreSQL."""

import asyncio
import contextlib
import pkgutil
import random
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib import import_module

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec.json import encode
from msgspec.structs import replace
from sqlalchemy import select
from sqlalchemy.event import listen

import qherd.store
from qherd.config import Retention
from qherd.config.store import store_settings
from qherd.control.journal import Journal
from qherd.model.change import Change
from qherd.model.cluster import Cluster, Node, NodeStatus, Queue, QueueSample
from qherd.model.event import Event
from qherd.model.job import Job, JobState
from qherd.model.machine import Heartbeat, Machine
from qherd.model.request import Options, Request
from qherd.model.source import Source
from qherd.model.work import Order, Work, WorkState
from qherd.store import tables, writer
from qherd.store.access import audit_entries
from qherd.store.database import StoreError, open_database, transaction, writing
from qherd.store.postgres import Lease
from qherd.store.reader import Page, Reader
from tests.labs.postgres import postgres  # noqa: F401

KINDS = ["sqlite", "postgresql"]
AT = datetime(2027, 1, 1, tzinfo=UTC)
LAB = Cluster(name="lab")
WIDE = "".join(map(chr, random.Random(1).sample(range(0x10000, 0x20000), 120)))
AWKWARD = ["a\0b", "a", "", "'; --%s ?", "é🐑", WIDE, random.Random(1).randbytes(5000).hex()]


@pytest.fixture
def new_store(request, tmp_path):
    def new(kind):
        if kind == "sqlite":
            engine = open_database(tmp_path / f"{len(list(tmp_path.iterdir()))}.db")
            stack.callback(engine.dispose)
            return engine
        url = request.getfixturevalue("postgres").new_database()
        lease = Lease(store_settings({"url": url, "lease": "10m"}), print)
        stack.callback(lease.release)
        return lease.acquire()

    with contextlib.ExitStack() as stack:
        yield new


@pytest.fixture(params=KINDS)
def engine(request, new_store):
    return new_store(request.param)


@pytest.fixture
def reader(engine):
    return Reader(engine)


def write(engine, **change):
    change = Change(**change)
    writer.write(engine, change, [encode(event) for event in change.events], AT)


def job(id, minutes=0, **fields):
    fields = {"cluster": "lab", "user": "ann", "state": JobState.COMPLETED, **fields}
    at = AT + timedelta(minutes=minutes)
    return Job(id=str(id), name="j", submitted_at=at, ended_at=at, **fields)


def order(number, **fields):
    work = Work(id=f"w{number}", name="w", created_at=AT, **{"owner": "ann", **fields})
    return Order(work=work, request=Request(env={"KEY": "private-value"}), needs=Options())


def event(seq, kind="job.ended", cluster="lab", days=0):
    return Event(seq=seq, at=AT + timedelta(days=days), kind=kind, cluster=cluster, subject="1")


def sample(minutes, queue="batch"):
    counts = dict.fromkeys(("running", "queued", "idle_cpus", "idle_gpus"), 1)
    at = AT + timedelta(minutes=minutes)
    return QueueSample(at=at, cluster="lab", queue=queue, up=True, **counts)


def ids(records):
    return [record.id for record in records]


def metadata():
    for module in pkgutil.iter_modules(qherd.store.__path__):
        import_module(f"qherd.store.{module.name}")
    return tables.metadata


def contents(engine):
    with transaction(engine) as connection:
        found = {n: set(connection.execute(select(t))) for n, t in metadata().tables.items()}
    return found | {"counters": {row for row in found["counters"] if row.name != "epoch"}}


def test_the_migrations_make_the_schema(engine):
    with transaction(engine) as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata()) == []


def test_records_are_saved_replaced_removed_and_forgotten(engine, reader):
    queue, node = (
        Queue(cluster="lab", name="q", up=True),
        Node(cluster="lab", name="n", status=NodeStatus.UP),
    )
    machine = Machine(
        cluster="lab",
        name="n",
        status=None,
        heartbeat=Heartbeat(heard_at=AT, count=1, size=1, largest_size=1),
    )
    jobs = [job(number) for number in range(12_000)]
    write(engine, cluster=Cluster(name="other"), saved=[job(1, cluster="other")])
    write(engine, cluster=LAB, saved=[*jobs, queue, node], machines=[machine])
    assert set(reader.records("lab", Job)) == set(jobs)
    found = [reader.records("lab", kind) for kind in (Cluster, Queue, Node, Machine)]
    assert found == [[LAB], [queue], [node], [machine]]

    removed = [("node", "n"), *(("job", one.id) for one in jobs)]
    write(engine, cluster=LAB, removed=removed, saved=[job(1, 5), job(1, 6)])
    assert (reader.records("lab", Job), reader.records("lab", Node)) == ([job(1, 6)], [])
    assert reader.records("lab", Machine) == [machine]
    write(engine, removed_machines=[("lab", "n")])
    assert reader.records("lab", Machine) == []
    write(engine, cluster=LAB, forget=True)
    assert [len(reader.records(name, Job)) for name in ("lab", "other")] == [0, 1]


def test_any_text_is_kept_and_found(engine, reader):
    jobs = {text: job(text, user=text, queue=text, parent=f"p{text}") for text in AWKWARD}
    orders = [order(n, key=text, owner=text, job=text) for n, text in enumerate(AWKWARD, 1)]
    write(engine, cluster=LAB, saved=[*jobs.values()], ended=[*jobs.values()], orders=orders)
    assert set(reader.records("lab", Job)) == set(jobs.values())
    for text, one in zip(AWKWARD, orders, strict=True):
        assert reader.ended_jobs(Page(), accounts={"lab": text}, queue=[text]) == [jobs[text]]
        assert reader.ended_parts("lab", text) == reader.ended_parts("lab", f"p{text}") != []
        assert reader.work_with("key", [text], owner=[text], job=[text]) == [one.work]
    write(engine, cluster=LAB, removed=[("job", text) for text in AWKWARD])
    assert reader.records("lab", Job) == []


def test_the_audit_log_is_searched_for_any_name(engine):
    with transaction(engine) as connection:
        assert audit_entries(connection, Page(2**53, 2**53), AWKWARD, None) == []


def test_events_are_read_in_order_and_a_number_is_never_used_twice(engine, reader):
    def read(after, limit=2**53, through=2**53, **filters):
        return [e[0] for e in reader.events(after=after, through=through, limit=limit, **filters)]

    assert reader.event_range() == (1, 0)
    events = [event(1), event(2, "user.left", None), event(3, cluster="other"), event(4)]
    write(engine, events=events)
    assert reader.event_range() == (1, 4)
    assert reader.events(after=1, through=2, limit=9) == [(2, "user.left", None, encode(events[1]))]
    assert (read(0, 2), read(None, 2), read(2**53), read(None, 0)) == ([1, 2], [3, 4], [], [])
    assert (read(0, kinds=["job.ended"]), read(0, clusters=["lab"])) == ([1, 3, 4], [1, 4])
    with pytest.raises(StoreError) as refusal:
        write(engine, orders=[order(1)], events=[event(5), event(4)])
    assert (
        reader.event_range() == (1, 4) and reader.orders() == [] and "\n" not in str(refusal.value)
    )


def test_history_is_filtered_and_paged_alike(engine, reader):
    def history(page=Page(), accounts=None, **filters):  # noqa: B008
        return ids(reader.ended_jobs(page, accounts=accounts, **filters))

    write(engine, ended=[job(name) for name in "aBb_"])
    others = [job(1, 1, user="bob"), job(2, 2, cluster="other"), job(3, 3, state=JobState.FAILED)]
    write(engine, ended=[*others, replace(others[2], exit_code=4)])
    assert history() == [found for n in range(7) for found in history(Page(1, n))] == [*"321ba_B"]
    assert (
        history(Page(2**53, 2**53)) == history(accounts={}) == history(accounts={"lab": None}) == []
    )
    assert history(accounts={"lab": "bob", "other": "ann"}) == ["2", "1"]
    assert (
        history(since=AT + timedelta(minutes=2), cluster=["lab"])
        == history(state=["failed"])
        == ["3"]
    )
    parts = [job("9_2", 1, parent="9"), job("9_1", 1, parent="9"), job("9_1", 0, parent="9")]
    write(engine, ended=parts)
    assert reader.ended_parts("lab", "9") == parts[::-1]
    assert [found.exit_code for found in reader.ended_parts("lab", "3")] == [4]


def test_pages_of_several_users_are_those_of_the_whole_list(engine, reader):
    chance = random.Random(0)
    users = chance.choices(["ann", "bob", "cy", "di"], [20, 5, 1, 5], k=200)
    write(engine, ended=[job(n, chance.randrange(30), user=user) for n, user in enumerate(users)])
    everyones = reader.ended_jobs(Page(), accounts=None)
    wanted = [one for one in everyones if one.user != "di"]
    for limit, offset in ((0, 0), (1, 0), (7, 3), (30, 100), (2**53, 2**53), (500, 0)):
        page = reader.ended_jobs(Page(limit, offset), accounts=None, user=["ann", "bob", "cy"])
        assert page == wanted[offset : offset + limit]


def test_sqlite_reads_a_page_without_going_through_the_rest(new_store):
    engine, rows, steps = new_store("sqlite"), range(1, 5000), []
    reader, page = Reader(engine), Page(5)
    done = {"cluster": "lab", "state": WorkState.FAILED, "ended_at": AT}
    write(engine, orders=[order(n, cluster="lab", job=str(n)) for n in rows])
    write(
        engine,
        ended=[job(n, n // 2000, user="ab"[n % 2], queue="q") for n in rows],
        orders=[order(n, job=str(n), key=str(n), **done) for n in rows],
        events=list(map(event, rows)),
        samples=list(map(sample, rows)),
    )
    write(engine, ended=[job(f"{n}_1", n, user="ab"[n % 2], parent=f"p{n}") for n in range(40)])
    engine.dispose()
    listen(engine, "connect", lambda raw, _: raw.set_progress_handler(lambda: steps.append(1), 1))
    lab, history = {"cluster": ["lab"]}, partial(reader.ended_jobs, page, accounts=None)
    for ask in (
        partial(history, accounts={"lab": "a"}, **lab),
        partial(history, accounts={"lab": "a"}, owner="nobody"),
        partial(history, accounts={"lab": "a"}, owner="ann"),
        partial(history, queue=["q"], state=["completed", "failed"], **lab),
        partial(history, user=["a", "b"], **lab),
        partial(history, user=["x", "y"]),
        partial(reader.ended_parts, "lab", "7"),
        partial(reader.events, after=None, through=9999, limit=5, clusters=["lab"]),
        partial(reader.queue_samples, page, None, **lab),
        partial(reader.work, page, **lab),
        partial(reader.work, page, state=["running", "pending"], **lab),
        partial(reader.work_with, "job", ["7"], owner=["ann"], **lab),
        partial(reader.work_with, "key", ["7"]),
        partial(reader.work, page, kind=["service"], **lab),
        reader.orders,
        partial(write, engine, ended=[job(7)], orders=[replace(order(9), seen=job(8))]),
    ):
        steps.clear()
        ask()
        assert 0 < len(steps) < len(rows), ask


def test_an_ended_job_is_known_by_the_work_that_made_it(engine, reader):
    def made(number, owner, seen, **fields):
        work = order(number, owner=owner, cluster="lab", job=seen.parent or seen.id, **fields)
        return replace(work, seen=seen)

    def owned(owner):
        found = reader.ended_jobs(Page(), accounts=None, owner=owner)
        return sorted((job.id, (job.ended_at - AT).seconds // 60) for job in found)

    task = job("2_1", parent="2")
    write(engine, orders=[made(1, "one", job(1)), made(2, "two", task)])
    write(engine, ended=[job(1), task, job(1, cluster="other"), job(3), job(3, 60)])
    write(engine, orders=[made(1, "one", job(1), ended_at=AT)])
    # A better record of the first, then another's job with the same id.
    write(engine, ended=[job(1, exit_code=0), job(1, 90)])
    # It learns its job's id only after that has ended.
    write(engine, orders=[made(3, "two", job(3, 61))])
    assert (owned("one"), owned("two")) == ([("1", 0)], [("2_1", 0), ("3", 60)])


def test_samples_and_sources(engine, reader):
    samples = [sample(0), sample(1), sample(1, "gpu")]
    sources = [Source(name=name, settings={}) for name in "ab"]
    write(engine, samples=samples, sources=sources)
    write(engine, sources=[replace(sources[1], serial=2)], removed_sources=["a"])
    assert reader.queue_samples(Page(), None) == samples[::-1]
    assert reader.queue_samples(Page(), samples[1].at, queue=["batch"]) == [samples[1]]
    assert reader.sources() == [replace(sources[1], serial=2)]


def test_work_is_found_and_loses_its_private_side_when_it_ends(engine, reader):
    assert reader.last_work_number() == 0
    orders = [
        order(1, key="k"),
        order(2, key="k", owner="bob"),
        order(2**40, cluster="lab", job="7"),
    ]
    write(engine, orders=orders)
    assert (reader.orders(), reader.last_work_number()) == (orders, 2**40)
    assert (
        ids(reader.work_with("number", range(70_000)))
        == ids(reader.work(Page(5, 1)))
        == ["w2", "w1"]
    )
    assert reader.work_with("job", ["7"], cluster=["lab"], owner=["ann"]) == [orders[2].work]
    with pytest.raises(StoreError) as refusal:
        write(engine, orders=[order(3, key="k")])
    assert "private" not in str(refusal.value)
    write(engine, orders=[order(n, state=WorkState.FAILED, ended_at=AT) for n in (1, 2, 2**40)])
    assert reader.orders() == [] and len(reader.work(Page(), state=["failed"])) == 3
    assert writer.erase_traces(engine) and "private-value" not in str(contents(engine))


def test_a_long_read_only_delays_the_erasing(new_store, tmp_path):
    def has_traces():
        return any(b"private-value" in file.read_bytes() for file in tmp_path.iterdir())

    async def scenario():
        journal = Journal(engine := new_store("sqlite"))
        await journal.commit(Change(orders=[order(1)]), print)
        with transaction(engine) as connection:
            connection.execute(select(tables.work)).all()
            await journal.commit(Change(orders=[order(1, ended_at=AT)]), print)
            await journal.erase_traces()
            assert has_traces()
        await journal.commit(Change(), print)
        assert not has_traces()

    asyncio.run(scenario())


def test_upsert_keeps_the_last_of_a_key(engine):
    rows = [{"mark": mark, "body": body} for body in (b"1", b"2") for mark in AWKWARD]
    with writing(engine) as connection:
        writer.upsert(connection, tables.homes, rows)
        writer.upsert(connection, tables.homes, [])
        assert list(connection.scalars(select(tables.homes.c.body))) == [b"2"] * len(AWKWARD)


def test_pruning_goes_in_bounded_steps_and_keeps_the_newest(engine, reader, monkeypatch):
    monkeypatch.setattr(writer, "PRUNED_AT_ONCE", 10)
    monkeypatch.setattr(writer, "MOST_EVENTS", 30)
    write(
        engine,
        # The clock was stepped back after the 26th.
        events=[event(n, days=2 * (n == 26)) for n in range(1, 41)],
        ended=[*map(job, range(25)), job("new", 3000)],
        samples=[sample(0), sample(3000)],
        orders=[order(1), order(2, ended_at=AT), order(3, ended_at=AT)],
    )
    writer.prune(engine, Retention(), AT)
    assert reader.event_range() == (11, 40)
    steps = writer.pruning(engine, Retention(), AT + timedelta(days=8))
    assert [reader.event_range()[0] for _ in steps] == [21, 26]
    steps = writer.pruning(engine, Retention(), AT + timedelta(days=91))
    counts = [len(reader.ended_jobs(Page(), accounts=None)) for _ in steps]
    assert sorted(set(counts)) == [1, 6, 16, 26] and reader.event_range() == (40, 40)
    assert reader.queue_samples(Page(), None) == [sample(3000)]
    assert ids(reader.work(Page())) == ["w3", "w1"]


def test_the_file_levels_off(new_store, tmp_path):
    engine, sizes = new_store("sqlite"), []
    for week in range(8):
        numbers, days = range(week * 3000 + 1, week * 3000 + 3001), week * 100
        write(
            engine,
            ended=[job(n, days * 1440) for n in numbers],
            events=[event(n, days=days) for n in numbers],
        )
        writer.prune(engine, Retention(), AT + timedelta(days=days))
        writer.erase_traces(engine)
        sizes.append(sum(file.stat().st_size for file in tmp_path.iterdir()))
    assert sizes[-1] < 1.05 * sizes[2]


def test_a_subscriber_learns_that_what_it_needs_was_just_pruned(engine):
    write(engine, events=[event(1), event(2), event(3)])
    journal = Journal(engine)
    writer.prune(engine, Retention(), AT + timedelta(days=8))
    assert [entry[0] for entry in asyncio.run(journal.read(0))] == [3]
    assert not journal.can_resume(0) and journal.can_resume(2)
