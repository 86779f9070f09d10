"""Reaching PostgreSQL, and the lease by which one server at a time leads on it."""
# ruff: noqa: F811

import contextlib

import pytest

from qherd.config import parse_settings
from qherd.config.store import store_settings
from qherd.model.errors import Invalid
from qherd.store import tables
from qherd.store.database import StoreError, writing
from qherd.store.postgres import Lease, LedByAnother
from qherd.store.reader import Reader
from tests.labs.daemons import until
from tests.labs.postgres import PASSWORD, postgres, postgres_url  # noqa: F401
from tests.labs.relay import Relay
from tests.test_store import event, write


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:se@cret@h/d",
        "postgresql://u:cret/x@h/d",
        "postgresql://u:cret%zz@h/d",
        "postgresql://u:cret/d",
        "postgresql://h/d?password=se&cret",
        "postgresql://u:se cret@[h/d",
        "postgresql://u:cret%ff@h/d",
        "mysql://u:cret@h/d",
        "host=h password=cret",
    ],
)
def test_a_faulty_url_is_refused_without_being_quoted(url):
    with pytest.raises(Invalid, match=r"store\.url: write it as") as refusal:
        parse_settings(f"store.url = '{url}'")
    assert "cret" not in str(refusal.value) and refusal.value.__context__ is None


@pytest.fixture
def lease(postgres_url):
    def new(url=postgres_url, length="10m", **options):
        losses = []
        made = Lease(store_settings({"url": url, "lease": length}), losses.append, **options)
        made.losses = losses
        stack.callback(made.release)
        return made

    with contextlib.ExitStack() as stack:
        yield new


def taken_over(lease):
    def attempt():
        with contextlib.suppress(LedByAnother):
            return lease().acquire()

    return until(attempt)


def test_one_leads_until_it_lets_go(lease):
    (first := lease()).acquire()
    with pytest.raises(LedByAnother, match=r"process \d+ on .* leads on the PostgreSQL database"):
        lease().acquire()
    first.release()
    write(taken_over(lease), events=[event(1)])
    assert first.losses == []


def test_what_cannot_be_used_is_named_without_the_password(lease, postgres, postgres_url):
    causes = {
        postgres_url.replace("s3cret", "s3cret2"): "password authentication failed",
        postgres.url("absent"): '"absent" does not exist',
        postgres.new_database("ENCODING LATIN1"): "ENCODING UTF8",
    }
    for url, cause in causes.items():
        with pytest.raises(StoreError, match=cause) as refusal:
            lease(url).acquire()
        assert PASSWORD[:6] not in f"{refusal.value} {store_settings({'url': url})!r}"


def test_a_dropped_connection_is_replaced(lease, postgres):
    engine = (leader := lease()).acquire()
    end = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'qherd'"
    postgres.sql(end)
    write(engine, events=[event(1)])
    with pytest.raises(StoreError), writing(engine) as connection:
        postgres.sql(end)
        connection.execute(tables.events.delete())
    assert Reader(engine).event_range() == (1, 1) and leader.losses == []


def test_a_write_that_hangs_ends_the_lead(lease):
    engine = (leader := lease(longest_write=0)).acquire()
    with writing(engine):
        until(lambda: not leader.check())
    assert leader.losses == ["a write hangs"]


def test_a_commit_in_doubt_ends_the_lead(lease, postgres):
    engine = (leader := lease()).acquire()
    with pytest.raises(StoreError), writing(engine) as connection:
        pid = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()
        postgres.sql(f"SELECT pg_terminate_backend({pid}, 60000)")
    assert leader.losses == ["it is not known whether a change was stored"]
    with pytest.raises(StoreError, match="no longer leads"):
        write(engine, events=[event(1)])


def test_a_leader_that_has_not_noticed_its_loss_stores_nothing(lease, postgres, postgres_url):
    with contextlib.closing(Relay(postgres.port)) as relay:
        old = lease(postgres_url.replace(str(postgres.port), str(relay.port)))
        engine = old.acquire()
        engine.dispose()
        relay.go_silent()
        until(lambda: not relay._peers)
        with pytest.raises(StoreError), writing(engine) as left_open:
            postgres.sql(
                "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory'"
            )
            successor = taken_over(lease)
            left_open.execute(tables.events.delete())
        assert old.losses == []
        with pytest.raises(StoreError, match="no longer leads"):
            write(engine, events=[event(1)])
        assert old.losses == ["another server has taken over"]
        assert Reader(successor).event_range() == (1, 0)


def test_a_leader_that_is_cut_off_gives_up_before_another_can_lead(lease, postgres, postgres_url):
    with contextlib.closing(Relay(postgres.port)) as relay:
        old = lease(postgres_url.replace(str(postgres.port), str(relay.port)), "4s")
        old.acquire()
        relay.go_silent()
        taken_over(lease)
        assert old.check() == 0 and old.losses == ["the lease could not be renewed in time"]
