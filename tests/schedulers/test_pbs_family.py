"""What the PBS and Torque adapters share, and the site settings that only they have."""

import asyncio
import contextlib
import json
import secrets

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qherd.config import ClusterSettings
from qherd.control.clusters.scheduler_backend import SchedulerBackend
from qherd.model.command import Reply
from qherd.model.errors import Invalid, SchedulerError
from qherd.model.job import ENDED, Job, JobState
from qherd.model.observation import Scope
from qherd.model.request import Action, Verdict
from qherd.model.units import now
from qherd.schedulers.pbs import Pbs
from qherd.schedulers.torque import Torque
from qherd.transport.ssh import SshChannel
from tests.conftest import lab_directory
from tests.labs.daemons import until
from tests.schedulers.pbs_replies import (
    NOW,
    TABLE_HEADING,
    adapter,
    answer,
    indexed,
    native_states,
    observe,
    qsub_line,
    queue_states,
    submission,
    table_row,
)
from tests.sites import pbs, torque

both = pytest.mark.parametrize("kind", [Pbs, Torque])


@pytest.mark.parametrize(
    ("kind", "folder", "listing"),
    [
        (Pbs, "pbspro/qstat-f/", "full"),
        (Pbs, "pbspro/qstat-a/", "light"),
        (Torque, "torque/qstat-x/", "full"),
        (Torque, "torque/qstat-a/", "light"),
    ],
)
def test_job_samples_give_the_indexed_counts(kind, folder, listing):
    for text, count, states in indexed(folder):
        jobs = observe(adapter(kind, listing=listing), jobs=text).jobs
        assert (len(jobs), native_states(jobs)) == (count, states)


@pytest.mark.parametrize(
    ("kind", "folder"), [(Pbs, "pbspro/qstat-Qf-json/"), (Torque, "torque/qstat-Qf/")]
)
def test_queue_samples_give_the_indexed_counts(kind, folder):
    for text, count, states in indexed(folder):
        queues = observe(adapter(kind), queues=text).queues
        assert (len(queues), queue_states(queues)) == (count, states)


@both
def test_an_empty_listing_with_a_complaint_is_a_failure(kind):
    with pytest.raises(SchedulerError, match="End of File"):
        observe(adapter(kind), jobs=Reply(0, b"", b"qstat: End of File\n"))


@both
def test_nodes_are_unknown_where_forbidden_but_never_silently_empty(kind):
    assert observe(adapter(kind), pbsnodes=Reply(1, b"", b"Unauthorized Request")).nodes is None
    assert observe(adapter(kind), pbsnodes=Reply(1, b"", b"Server has no node list")).nodes == []
    with pytest.raises(SchedulerError, match="pbsnodes printed nothing"):
        observe(adapter(kind), pbsnodes="")


@both
def test_others_are_hidden_until_one_is_seen(kind):
    scheduler = adapter(kind, listing="light")
    answer(scheduler.survey(), jobs="Server: head\n    query_other_jobs = False\n\n")
    assert observe(scheduler).others_hidden
    assert not observe(scheduler, jobs=TABLE_HEADING + table_row("1.h", user="bob")).others_hidden


@both
@given(st.sampled_from(["jobs", "queues", "pbsnodes", "showq"]), st.binary() | st.text())
def test_noise_is_refused_or_harmless(kind, key, noise):
    for listing in ("full", "light"):
        with contextlib.suppress(SchedulerError):
            assert observe(adapter(kind, listing=listing), **{key: noise}).jobs == []


@both
@given(st.text(), st.text(), st.lists(st.text(), max_size=2))
def test_directives_never_raise(kind, first, second, native):
    options = kind.directives(f"#PBS -l {first}\n#PBS {second}", native)
    assert options.time is None or options.time > 0


@both
def test_a_cut_id_is_restored_from_evidence_or_never_acted_on(kind):
    scheduler = adapter(kind, listing="light")
    rows = ["1234567.head.example.org", "7654321[3].other.example.org", "7.h"]
    table = TABLE_HEADING + "".join(map(table_row, rows))
    restored, cut, short = observe(scheduler, jobs=table).jobs
    assert [restored.id, cut.id, short.id] == [rows[0], rows[1][:22], rows[2]]
    query = scheduler.act(Action.CANCEL, [restored.id, cut.id, cut.parent, short.id])
    assert [command.argv for command in query.commands] == [("qdel", rows[0], rows[2])]
    assert answer(query, qdel="").keys() == {cut.id, cut.parent}
    assert not scheduler.outcomes([cut], now()).commands
    assert not adapter(kind, listing="light").act(Action.CANCEL, [cut.id]).commands
    assert [job.id for job in observe(scheduler, jobs=table, qselect=rows[1]).jobs] == rows


@both
def test_a_cut_user_is_this_one_only_if_the_job_is(kind):
    user = "a_rather_long_name"
    table = TABLE_HEADING + table_row("1.h", user=user) + table_row("2.h", user=f"{user}2")
    jobs = observe(adapter(kind, user, listing="light"), jobs=table, qselect="1.h\n").jobs
    assert [job.user for job in jobs] == [user, user[:11]]


@given(st.lists(st.from_regex(r"[!-~]([ -~]{0,14}[!-~])?", fullmatch=True), min_size=1, max_size=3))
def test_a_table_keeps_odd_names_and_passes_only_if_cut_between_rows(names):
    text = TABLE_HEADING + "".join(table_row(f"{i}.h", name=name) for i, name in enumerate(names))
    for length in range(2, len(text) + 1):
        scheduler = adapter(Torque, listing="light")
        if whole_rows := text[length - 1] == "\n" and text.count("\n", len(TABLE_HEADING), length):
            jobs = observe(scheduler, jobs=text[:length]).jobs
            assert [job.name for job in jobs] == names[:whole_rows]
        else:
            with pytest.raises(SchedulerError):
                observe(scheduler, jobs=text[:length])


@both
def test_only_job_ids_are_acted_on_and_ranges_task_by_task(kind):
    scheduler = adapter(kind)
    part = scheduler.part_id("7[].h", "1-2,5")
    query = scheduler.act(Action.CANCEL, ["all", "-p", part])
    assert [command.argv for command in query.commands] == [("qdel", "7[1].h", "7[2].h", "7[5].h")]
    complaints = answer(query, qdel=Reply(153, b"", b"qdel: nonexistent job id: 7[2].h.org\n"))
    assert (complaints.keys(), complaints[part]) == ({"all", "-p", part}, "nonexistent job id")


@pytest.mark.parametrize(
    ("reply", "verdict", "job"),
    [
        (Reply(0, b"Welcome to Cluster 5\n1.5\n10.0.0.1\n55.head\n"), Verdict.ACCEPTED, "55.head"),
        (Reply(0, b"55\n"), Verdict.ACCEPTED, "55"),
        (Reply(0, b"quota:\n55\n"), Verdict.UNCLEAR, None),
        (Reply(0, b"1.head\n2.head\n"), Verdict.UNCLEAR, None),
        (Reply(137, b"", b"Killed"), Verdict.UNCLEAR, None),
        (Reply(183, b"", b"qsub: submit error (End of File)"), Verdict.UNCLEAR, None),
        (Reply(1, b"", b"qsub: Maximum number of jobs already in queue"), Verdict.FULL, None),
    ],
)
def test_receipts(reply, verdict, job):
    receipt = adapter(Torque).read_receipt(reply)
    assert (receipt.verdict, receipt.job) == (verdict, job)


@both
def test_the_scripts_own_settings_are_kept(kind):
    script = "#PBS -N own -v A=1 -W depend=afterany:9.h"
    line = qsub_line(adapter(kind), script, script_name="a b", after=("1.h",), env={"B": "secret"})
    assert line.removeprefix("-d /home/ann ") == "-W depend=afterok:1.h,afterany:9.h -V"
    assert qsub_line(adapter(kind), script_name="caf\u00e9 2.sh").startswith("-N caf__2.sh")
    with pytest.raises(Invalid, match="sets HOME itself"):
        qsub_line(adapter(kind), env={"HOME": "/elsewhere"})


class Cluster:
    """A backend, driven from ordinary functions."""

    def __init__(self, site, backend, run):
        self.site, self.backend, self.run = site, backend, run

    def prepare(self, script, options=None, **fields):
        token, directory = secrets.token_hex(16), str(self.site.home)
        return submission(script, options, token=token, directory=directory, **fields)

    def submit(self, *arguments, **fields):
        [receipt] = self.run(self.backend.submit([self.prepare(*arguments, **fields)]))
        assert receipt.verdict is Verdict.ACCEPTED, receipt
        return receipt.job

    def listed(self):
        return {job.id: job for job in self.run(self.backend.observe(Scope.OWN_JOBS)).jobs}

    def looked_up(self, job_id):
        """What is on record about a job, once it is no longer listed."""
        until(lambda: job_id not in self.listed())
        user = self.run(self.backend.connect()).user
        job = Job(cluster="site", id=job_id, name="job", user=user, state=JobState.RUNNING)
        return self.run(self.backend.outcomes([job]))


@contextlib.contextmanager
def connected(sites, listing="full", **options):
    with sites.running(**options) as site, lab_directory() as sockets, asyncio.Runner() as runner:
        settings = ClusterSettings(**site.settings, listing=listing)
        channel = SshChannel("site", settings, sockets)
        try:
            yield Cluster(site, SchedulerBackend("site", settings, channel), runner.run)
        finally:
            runner.run(channel.close())


@pytest.mark.parametrize(
    ("sites", "listing", "options", "outcome"),
    [
        (pbs, "full", {}, [("failed", 3)]),
        (pbs, "full", {"history": False}, []),
        (pbs, "light", {}, [("failed", 3)]),
        (torque, "full", {"keep_completed": 0, "showq": "maui"}, [("failed", 3)]),
        (torque, "full", {"keep_completed": 0, "missing": ["tracejob", "showq"]}, []),
        (torque, "light", {}, [("failed", 3)]),
        (torque, "light", {"forbid_full": True}, [("failed", 3)]),
    ],
)
def test_each_kind_of_site_runs_a_job_and_tells_what_it_can(sites, listing, options, outcome):
    with connected(sites, listing, **options) as cluster:
        job_id = cluster.submit("#PBS -h\nexit 3\n")
        assert cluster.listed()[job_id].state == "held"
        assert cluster.run(cluster.backend.act(Action.RELEASE, [job_id])) == {}
        assert [(job.state, job.exit_code) for job in cluster.looked_up(job_id)] == outcome


@pytest.mark.parametrize(
    ("sites", "values"),
    [(pbs, ["a,b=c", "", "x\ny"]), (pbs, ["it's", '"$(x)"', "a\\b"]), (torque, ["a,'b\"", ""])],
)
def test_variables_arrive_exactly(sites, values):
    env = {f"V{i}": value for i, value in enumerate(values)}
    with connected(sites) as cluster:
        cluster.submit("".join(f'printf "%s|" "${name}"\n' for name in env), env=env)
        until(lambda: all(job.state in ENDED for job in cluster.listed().values()))
        assert (cluster.site.home / "job.sh.o1").read_text() == "".join(f"{v}|" for v in values)


@pytest.mark.parametrize("sites", [pbs, torque])
def test_a_lost_receipt_is_found_by_its_token_even_after_the_end(sites):
    with connected(sites) as cluster:
        sent = [cluster.prepare("true\n"), cluster.prepare("#PBS -h\n", {"array": "1-2"})]
        receipts = cluster.run(cluster.backend.submit(sent))
        until(lambda: all(job.parent or job.state in ENDED for job in cluster.listed().values()))
        for saved in cluster.site.home.glob(".qherd/staging/*/.status"):
            saved.unlink()
        assert cluster.run(cluster.backend.settle([s.token for s in sent], now())) == receipts


@both
@pytest.mark.parametrize(
    ("others_shown", "before", "after", "fails"),
    [("True", 3, 3, True), ("True", 0, 1, False), ("True", 1, 0, False), ("False", 3, 3, False)],
)
def test_an_empty_listing_is_checked_against_the_queues_counts(
    kind, others_shown, before, after, fails
):
    def queues(count):
        facts = {"queue_type": "E", "total_jobs": count, "state_count": f"Held:0 Running:{count}"}
        text = "Queue: batch\n" + "".join(f"    {k} = {v}\n" for k, v in facts.items()) + "\n"
        return Reply(0, (json.dumps({"Queue": {"batch": facts}}) if kind is Pbs else text).encode())

    scheduler = adapter(kind)
    answer(scheduler.survey(), jobs=f"Server: head\n    query_other_jobs = {others_shown}\n\n")
    query = scheduler.observe(Scope.EVERYTHING, NOW)
    counts = [queues(before), queues(after)]
    replies = [
        counts.pop(0) if "-Qf" in command.argv else Reply(0 if command.required else 127, b"")
        for command in query.commands
    ]
    if fails:
        with pytest.raises(SchedulerError, match="listed no jobs, but counts 3 in the queue batch"):
            query.parse(replies)
    else:
        assert query.parse(replies).jobs == []
