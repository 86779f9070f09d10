"""The Grid Engine adapter on recordings from real sites, and on generated answers."""

import contextlib
import re
from collections import Counter
from datetime import UTC, datetime
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qherd.config import ClusterSettings
from qherd.model.command import Reply
from qherd.model.errors import Invalid, SchedulerError
from qherd.model.job import Job, JobState
from qherd.model.observation import Scope
from qherd.model.request import Action, Options, Verdict
from qherd.schedulers.gridengine import GridEngine, details
from tests.conftest import sample
from tests.sites.driver import submission

NOW = datetime(2026, 3, 1, tzinfo=UTC)
NAMES = st.text(st.characters(codec="utf-8"), min_size=1).filter(lambda name: "%lt;" not in name)


def at(*parts):
    return datetime(*parts, tzinfo=UTC)


def adapter(user="ann"):
    return GridEngine("grid", user, "8.1.9", ClusterSettings())


def xml(root, body=""):
    return f"<?xml version='1.0'?>\n<{root} xmlns:xsd=\"schema\">\n{body}</{root}>\n".encode()


def elements(**fields):
    return "".join(f"<{tag}>{value}</{tag}>\n" for tag, value in fields.items())


def row(number=1, name="job", state="qw", **more):
    name = escape(name, {'"': "&quot;", "'": "&apos;"}).replace("&lt;", "%lt;")
    fields = elements(JB_job_number=number, JB_name=name, JB_owner="ann", state=state, **more)
    return f'<job_list state="pending">\n{fields}</job_list>\n'


def listing(*rows):
    return xml("job_info", elements(queue_info="", job_info="".join(rows)))


def described(number, **fields):
    job = elements(element=elements(JB_job_number=number, **fields))
    return xml("detailed_job_info", elements(djob_info=job))


def host(name, state="", **facts):
    values = "".join(f"<hostvalue name='{k}'>{v}</hostvalue>" for k, v in facts.items())
    letters = f"<queuevalue qname='a.q' name='state_string'>{state}</queuevalue>"
    return f"<host name='{name}'>{values}<queue name='a.q'>{letters}</queue></host>\n"


def record(**fields):
    usual = {
        "owner": "ann",
        "jobnumber": 1,
        "taskid": "undefined",
        "qsub_time": "Sun Feb  1 10:00:00 2026",
        "start_time": "Sun Feb  1 10:01:00 2026",
        "failed": 0,
        "exit_status": 0,
        "ru_wallclock": "60s",
    }
    return "=" * 62 + "\n" + "".join(f"{k:12} {v}\n" for k, v in (usual | fields).items())


QUEUES = xml("job_info", elements(cluster_queue_summary=elements(name="a.q", total=8)))
HOSTS = xml("qhost", host("n1", num_proc=8))


def observe(jobs=None, about=b"", queues=QUEUES, hosts=HOSTS, scheduler=None):
    answers = (listing() if jobs is None else jobs, about, queues, hosts)
    query = (scheduler or adapter()).observe(Scope.EVERYTHING, NOW)
    return query.parse([Reply(0, answer) for answer in answers])


def known(number=1, state=JobState.PENDING, **fields):
    return Job(cluster="grid", id=str(number), name="job", user="ann", state=state, **fields)


def outcomes(text, *jobs):
    return adapter().outcomes(jobs or [known()], NOW).parse([Reply(0, text.encode())])


def recorded(name):
    return sample(f"gridengine/{name}").read_bytes()


def recorded_jobs(name):
    return {job.id: job for job in observe(recorded(name)).jobs}


def recorded_outcomes(name, **fields):
    text = recorded(f"qacct/{name}.txt").decode()
    return outcomes(text, *(known(n, **fields) for n in re.findall(r"jobnumber +(\d+)", text)))


@pytest.mark.parametrize(
    ("name", "states", "numbers"),
    [
        ("qstat-xml/aiida-1.xml", {"hqw": 1, "qw": 1, "r": 1}, 3),
        ("qstat-xml/aws-2.xml", {}, 0),
        ("qstat-xml/pysqa-1.xml", {"Eqw": 1, "qw": 1, "r": 1}, 3),
        ("qstat-f-xml/gogridengine-1.xml", {"r": 9}, 9),
        ("qstat-f-xml/gogridengine-2.xml", {"dr": 11, "r": 761}, 772),
        ("qstat-f-xml/ood-1.xml", {"hqw": 1, "qw": 2, "r": 1}, 4),
        ("qstat-f-xml/starcluster-1.xml", {"qw": 20, "r": 3}, 23),
        # These two have a row for each slot of a parallel job.
        ("qstat-xml/aws-1.xml", {"hqw": 1, "hr": 3, "qw": 1, "r": 2, "s": 1}, 6),
        ("qstat-f-xml/aws-1.xml", {"hqw": 1, "qw": 3, "r": 2}, 4),
    ],
)
def test_recorded_listings(name, states, numbers):
    jobs = recorded_jobs(name).values()
    assert Counter(job.native_state for job in jobs) == states
    assert len({job.parent or job.id for job in jobs}) == numbers


def test_recorded_times_slots_and_hosts():
    jobs = recorded_jobs("qstat-xml/pysqa-1.xml")
    running = jobs["2836045"]
    assert (running.queue, running.nodes, running.cpus) == ("rpa.64g", "cmmc182.bc.rzg.mpg.de", 20)
    assert running.started_at == at(2018, 12, 18, 12, 3, 7)
    assert jobs["2836046"].started_at is None
    assert jobs["2967274"].submitted_at == at(2019, 2, 8, 17, 48, 4)
    tasks = recorded_jobs("qstat-f-xml/ood-1.xml")["1046.1-10:2"]
    assert (tasks.parent, tasks.tasks, tasks.time_limit) == ("1046", 5, 360)
    assert tasks.queue == "general.q"


def test_recorded_hosts():
    nodes = observe(hosts=recorded("qhost-xml/starcluster-1.xml")).nodes
    assert [(node.status, node.cpus) for node in nodes] == [("up", 1)] * 3
    assert (nodes[0].name, nodes[0].memory) == ("ip-10-196-142-180.ec2.internal", 1825361101)


def test_recorded_details():
    [son] = details.parse_details(Reply(0, recorded("qstat-j-xml/ood-1.xml"))).values()
    assert (son.submitted_at.timestamp(), son.account) == (1541444183, "xjzhou_prj")
    raw = recorded("qstat-j-xml/ood-2.xml")
    [univa] = details.parse_details(Reply(0, raw)).values()
    assert f"<JB_submission_time>{univa.submitted_at.timestamp():.0f}".encode() in raw
    assert f"<JB_cwd>{univa.workdir}<".encode() in raw
    assert f"<PN_path>{univa.stdout}<".encode() in raw


@pytest.mark.parametrize(
    ("name", "ends", "first_end"),
    [
        ("mkwind-1", {("completed", 0): 2, ("failed", 1): 1}, at(2024, 11, 18, 13, 51, 25)),
        ("ocs-1", {("completed", 0): 2}, at(2024, 9, 27, 7, 42, 8)),
        ("ood-1", {("failed", 137): 1}, at(2018, 10, 25, 13, 22, 30)),
        ("starcluster-1", {("completed", 0): 18}, at(2010, 7, 15, 18, 19, 41)),
    ],
)
def test_recorded_accounting(name, ends, first_end):
    jobs = recorded_outcomes(name)
    assert Counter((job.state, job.exit_code) for job in jobs) == ends
    assert jobs[0].ended_at == first_end


def test_a_recorded_kill_just_past_the_limit_is_a_timeout():
    assert recorded_outcomes("ood-1", time_limit=360)[0].state is JobState.TIMEOUT


@pytest.mark.parametrize(
    ("letters", "state"),
    [
        ("hr", "running"),
        ("Rt", "running"),
        ("Rq", "pending"),
        ("hRwq", "held"),
        ("Eqw", "held"),
        ("tS", "suspended"),
        ("dr", "finishing"),
        ("Pr", "unknown"),
    ],
)
def test_state_letters_combine(letters, state):
    [job] = observe(listing(row(state=letters))).jobs
    assert (job.state, job.native_state) == (state, letters)


@pytest.mark.parametrize("wrong", [b"", b"\n", b"usage: qstat\n", QUEUES, described(1)])
def test_another_kind_of_answer_is_not_an_empty_queue(wrong):
    with pytest.raises(SchedulerError, match="qstat printed"):
        observe(wrong)


def test_no_environment_reaches_a_job_or_a_message():
    answer = described(1, JB_cwd="/w", JB_env_list=elements(VA_value="hunter2"))
    [job] = observe(listing(row()), answer).jobs
    assert job.workdir == "/w"
    assert "hunter2" not in repr(job)
    for parse in (lambda: observe(answer), lambda: details.parse_details(Reply(0, answer[:-9]))):
        with pytest.raises(SchedulerError) as raised:
            parse()
        assert "hunter2" not in str(raised.value)


def test_details_are_remembered_and_never_fail_a_poll():
    scheduler = adapter()
    observe(listing(row()), described(1, JB_cwd="/w"), scheduler=scheduler)
    jobs = observe(listing(row(), row(2, state="Eqw")), b"<?xml", scheduler=scheduler).jobs
    assert [(job.workdir, job.reason) for job in jobs] == [("/w", None), (None, "error state")]


def test_another_users_error_is_asked_about_at_the_next_poll():
    scheduler, stuck = adapter("bob"), listing(row(7, state="Eqw"))
    observe(stuck, scheduler=scheduler)
    assert scheduler.observe(Scope.EVERYTHING, NOW).commands[1].argv[-1] == "7"
    [job] = observe(stuck, described(7, QIM_message="no home"), scheduler=scheduler).jobs
    assert job.reason == "no home"


def test_a_byte_that_is_not_utf8_hides_no_job():
    answer = listing(row(1, "café"), row(2, "caf?")).replace(b"caf?", b"caf\xe9")
    assert [job.name for job in observe(answer).jobs] == ["café", "caf\ufffd"]


def test_a_row_whose_priority_drifts_is_not_parsed_again():
    scheduler = adapter()
    first, second = (observe(listing(row(JAT_prio=p)), scheduler=scheduler) for p in (0.5, 0.6))
    assert first.jobs[0] is second.jobs[0]


def test_host_and_queue_health():
    hosts = host("busy", "a") + host("lost", "au") + host("off", "d") + host("new", arch_string="-")
    seen = observe(hosts=xml("qhost", hosts))
    assert [(node.status, node.schedulable) for node in seen.nodes] == [
        ("up", True),
        ("down", False),
        ("up", False),
        ("defined", False),
    ]
    assert seen.queues[0].up
    assert not observe(hosts=xml("qhost", host("lost", "au") + host("off", "d"))).queues[0].up


@pytest.mark.parametrize(
    ("fields", "state", "code"),
    [
        ({"failed": "26  : opening input/output file", "start_time": "-/-"}, "failed", None),
        ({"failed": "37 : limit", "exit_status": 137}, "timeout", 137),
        ({"failed": "37 : limit", "exit_status": 137, "category": "-l h_rt=999"}, "failed", 137),
        ({"failed": 100, "exit_status": 137, "deleted_by": "ann@login"}, "cancelled", 137),
        ({"failed": "25  : rescheduling"}, "pending", None),
    ],
)
def test_a_failure_code_overrules_the_exit_status(fields, state, code):
    [job] = outcomes(record(**fields))
    assert (job.state, job.exit_code) == (state, code)


def test_a_rerun_has_one_outcome_and_a_reused_id_has_its_own():
    older = record(owner="bob", qsub_time="Sun Jan  1 10:00:00 2017", exit_status=9)
    rerun = record(failed=25) + record(qsub_time="Sun Feb  1 10:30:00 2026")
    jobs = outcomes(older + rerun + record(pe_taskid="1.n1", exit_status=1))
    assert [(job.user, job.state, job.restarts) for job in jobs] == [
        ("bob", "failed", 0),
        ("ann", "completed", 1),
    ]


def test_an_earlier_failure_to_start_does_not_end_a_job_that_ran():
    assert not outcomes(record(failed=26, start_time="-/-"), known(state=JobState.RUNNING))


def test_a_token_is_found_in_a_recorded_submit_line():
    ended = record(jobnumber=5, submit_cmd="qsub -terse /home/ann/staging/ab12/job.sh")
    replies = [Reply(0, b""), Reply(0, ended.encode())]
    assert adapter().find(["ab12", "cd34"], NOW).parse(replies) == {"ab12": "5"}


@given(st.lists(NAMES | st.just(row(99)), min_size=1, max_size=5))
def test_odd_names_survive_and_forge_no_row(names):
    answer = listing(*(row(number, name) for number, name in enumerate(names, 1)))
    assert [job.name for job in observe(answer).jobs] == names


@given(st.lists(NAMES, max_size=3), st.data())
def test_a_cut_document_is_never_accepted(names, data):
    jobs = listing(*(row(number, name) for number, name in enumerate(names, 1)))
    for kind, answer in {"jobs": jobs, "queues": QUEUES, "hosts": HOSTS}.items():
        line_ends = [found.end() for found in re.finditer(b"\n", answer)][:-1]
        cut = data.draw(st.integers(0, len(answer) - 2) | st.sampled_from(line_ends))
        with pytest.raises(SchedulerError):
            observe(**{kind: answer[:cut]})


def test_cut_details_are_never_accepted():
    answer = described(1, JB_cwd="/work")
    for cut in range(1, len(answer) - 1):
        with pytest.raises(SchedulerError):
            details.parse_details(Reply(0, answer[:cut]))


def test_a_cut_record_never_changes_an_outcome():
    text = record(failed=100, exit_status=137)
    for cut in range(text.index("60s") + 1):
        with pytest.raises(SchedulerError):
            outcomes(text[:cut])


@given(st.data(), st.binary(max_size=12) | st.text("0123456789:-.<>/ \n").map(str.encode))
def test_damage_raises_nothing_but_a_scheduler_error(data, noise):
    def damaged(answer):
        start = data.draw(st.integers(0, len(answer)))
        return answer[:start] + noise + answer[start + data.draw(st.integers(0, 12)) :]

    jobs = listing(row(state="r", tasks="1-9:2", slots=4, JAT_start_time="2026-02-01T10:00:00"))
    about = described(1, JB_submission_time=1769940000)
    for kind, answer in {"jobs": jobs, "about": about, "queues": QUEUES, "hosts": HOSTS}.items():
        with contextlib.suppress(SchedulerError):
            assert len(observe(**{kind: damaged(answer)}).jobs) <= 1
    with contextlib.suppress(SchedulerError):
        assert len(outcomes(damaged(record().encode()).decode(errors="replace"))) <= 1


@pytest.mark.parametrize(
    ("first_line", "version"),
    [
        ("SGE 8.1.9", "8.1.9"),
        ("OGS/GE 2011.11p1", "2011.11p1"),
        ("AGE 2023.1.0 (8.8.0)", "2023.1.0"),
        ("OCS 9.0.0", "9.0.0"),
        ("qstat: invalid option -- 'h'", None),
    ],
)
def test_detection(first_line, version):
    assert GridEngine.identify().parse([Reply(0, f"{first_line}\nusage:\n".encode())]) == version


def test_directives_count_anywhere_and_native_arguments_win():
    script = (
        "#$ -N a -q x.q@n1\ndate\n#$ -pe smp 4 -l h_rt=1::,h_vmem=2G\n#$ -t 1-9:2 -tc 2 # why\n"
    )
    assert GridEngine.directives(script, ["-N", "b"]) == Options(
        name="b", queue="x.q", cpus=4, memory=8 << 30, time=3600, array="1-9:2", array_limit=2
    )


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"options": {"name": "relax 1/12"}}, "try 'relax_1_12'"),
        ({"options": {"name": "1st"}}, "digit"),
        ({"options": {"array": "0-3"}}, "from 1"),
        ({"options": {"array": "1-3,7"}}, "evenly spaced"),
        ({"options": {"gpus": 1}}, "GPUs"),
        ({"options": {"nodes": 2}}, "parallel environment"),
        ({"after": ("4",)}, "even if they failed"),
        ({"after_any": ("4.1",)}, "whole array"),
        ({"env": {"TMPDIR": "/x"}}, "sets TMPDIR"),
        ({"env": {"LD_PRELOAD": "/x"}}, "root's jobs"),
        ({"env": {"LONG": "x" * 10_000}}, "cut LONG short"),
        ({"script": "#$ -sync y\n"}, "--wait"),
    ],
)
def test_what_cannot_be_taken_exactly_is_refused(fields, reason):
    with pytest.raises(Invalid, match=reason):
        adapter("root").submit_command(submission(**fields), "/s/job.sh")


def test_a_default_name_and_a_list_of_tasks_are_mapped():
    asked = submission(script_name="1 é.sh", options={"array": "2,4,6"})
    line = " ".join(adapter().submit_command(asked, "/s/job.sh").argv)
    assert "-N _1__.sh " in line
    assert "-t 2-6:2 " in line


@pytest.mark.parametrize(
    ("reply", "verdict", "job"),
    [
        (Reply(0, b"Welcome to cluster 5\n12.1-9:2\n"), Verdict.ACCEPTED, "12"),
        (Reply(0, b'Your job 12 ("a") has been submitted\n'), Verdict.ACCEPTED, "12"),
        (Reply(0, b"5\n12\n"), Verdict.UNCLEAR, None),
        (Reply(1, b"", b"failed receiving gdi request response"), Verdict.UNCLEAR, None),
        (Reply(1, b"", b"commlib error: select (Connection refused)"), Verdict.NOT_SENT, None),
        (Reply(1, b"", b'Unable to run job: unknown resource "x"'), Verdict.REFUSED, None),
    ],
)
def test_receipts(reply, verdict, job):
    receipt = adapter().read_receipt(reply)
    assert (receipt.verdict, receipt.job) == (verdict, job)


def test_a_word_that_would_name_many_jobs_is_never_acted_on():
    with pytest.raises(Invalid):
        adapter().act(Action.CANCEL, ["*"])
