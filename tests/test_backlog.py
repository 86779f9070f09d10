"""Much waiting work, of which the dispatcher looks only at the front, and large arrays."""

import asyncio
import contextlib
from collections import Counter

from qherd import Request
from qherd.cache import job_diff
from qherd.control.service import Service
from qherd.control.work.dependencies import Dependencies
from qherd.control.work.placing import Placing
from qherd.control.work.router import Router
from qherd.home import Home
from qherd.model.observation import Scope
from qherd.model.principal import Principal, Role
from qherd.store.database import open_database
from tests.labs.daemons import until

SLEEP = ("sleep", "600")
ANN = Principal(name="ann", role=Role.ADMINISTRATOR)


@contextlib.asynccontextmanager
async def service_in(root, config):
    home = Home(root)
    home.config_file.write_text(config)
    home.state.mkdir()
    service = Service(home, open_database(home.database), asyncio.Event())
    try:
        yield service
    finally:
        await service.journal.close()


def test_a_window_is_shared_exactly_among_long_lines_and_the_rest_say_why(qherd):
    qherd.configure(clusters={"local": {"cpus": 1, "max_jobs": 60}})
    client = qherd.start()
    crowd = [Request(command=SLEEP, class_="low", owner=f"user{n}") for n in range(300)]
    terms = [("normal", "ann"), ("high", "bo")]
    works = client.submit_many(
        [Request(command=SLEEP, class_=c, owner=o) for c, o in terms for _ in range(200)] + crowd
    )
    sent = [work for work in works if work.job]
    assert Counter(work.class_ for work in sent) == {"low": 9, "normal": 17, "high": 34}
    assert [work.id for work in sent if work.owner == "bo"] == [w.id for w in works[200:234]]
    reasons = Counter(work.reason for work in works if not work.job)
    assert sorted(reasons.values()) == [1, len(works) - 61]
    assert all("max_jobs of 60" in reason for reason in reasons)

    client.hold(works[399])
    assert client.release(works[399])[0].ok
    until(lambda: client.show(works[399].id).work.reason == works[398].reason)


def test_a_pass_looks_at_no_more_work_when_more_is_waiting(tmp_path, monkeypatch):
    looks = Counter()

    def counting(owner, method):
        real = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda *args: looks.update([method]) or real(*args))

    async def looks_of_a_pass(service, more):
        ledger = service.ledger
        firsts = await service.intake.accept(ANN, [Request(command=("true",))] * more)
        await service.intake.accept(
            ANN, [Request(command=("true",), after=(w.id,)) for w in firsts]
        )
        for _ in range(2):
            looks.clear()
            placing = Placing(service.fleet, ledger, service.references)
            await placing.clear()
            assert [turn.order.work.id for turn in placing.turns({})["local"]] == ["w1", "w2"]
        assert sum(not order.work.reason for order in ledger.orders.values()) == 2
        return dict(looks)

    async def main():
        async with service_in(tmp_path, "[clusters.local]\nmax_jobs = 2") as service:
            await service.fleet.start()
            try:
                assert await looks_of_a_pass(service, 600) == await looks_of_a_pass(service, 1500)
            finally:
                await service.fleet.close(False)

    counting(Router, "route")
    counting(Dependencies, "clear")
    asyncio.run(main())


def test_a_task_that_is_folded_away_keeps_its_own_record_and_output(tmp_path, monkeypatch):
    command = ("sh", "-c", "echo task $QHERD_TASK_ID; exit $((QHERD_TASK_ID % 2))")

    async def main():
        async with service_in(tmp_path, "[clusters.local]\ncpus = 2") as service, service.running():
            await service.intake.accept(ANN, [Request(command=command, array="1-16")])
            async with asyncio.timeout(120):
                while not (end := (await service.await_change(["w1"], 60))[0]).ended:
                    pass
            assert end.work.states == {"failed": 8, "completed": 8}
            poller = service.fleet.poller("local")
            await poller.refresh(Scope.EVERYTHING)
            assert len(poller.snapshot.jobs) < 16
            for task in range(1, 17):
                [job] = await service.references.parts(f"local:1_{task}")
                output = await service.logs.read(job.ref, "stdout", 0)
                assert (job.exit_code, output.data) == (task % 2, b"task %d\n" % task)

    monkeypatch.setattr(job_diff, "ENDED_TASKS_SHOWN", 4)
    asyncio.run(main())


def test_a_chain_that_waits_in_qherd_moves_on_link_by_link(qherd):
    qherd.configure(clusters={"local": {"max_jobs": 1}})
    client = qherd.start()
    gated = client.submit(
        ["sh", "-c", "until [ -e go ]; do sleep 0.05; done"], chdir=str(qherd.cwd)
    )
    chain = [client.submit(["true"], cluster="local")]
    for command in ("true", "false", "true", "true"):
        chain.append(client.submit([command], after=(chain[-1].id,)))
    assert chain[-1].reason == f"it depends on {chain[-2].id}"
    (qherd.cwd / "go").touch()
    ends = [end.state for end in client.wait([gated, *chain], timeout=120)]
    assert ends == ["completed"] * 3 + ["failed"] + ["cancelled"] * 2
