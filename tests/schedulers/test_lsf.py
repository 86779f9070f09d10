"""The LSF adapter on recordings from real sites, and on generated answers."""

import contextlib
import json
from collections import Counter
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qherd.config import ClusterSettings
from qherd.model.command import Reply
from qherd.model.errors import Invalid, SchedulerError
from qherd.model.observation import Scope
from qherd.model.request import Action, Options, Verdict
from qherd.schedulers.lsf import Lsf, history
from tests.conftest import sample
from tests.sites.driver import submission

NOW = datetime(2026, 1, 2, tzinfo=UTC)
NAMES = st.text(st.characters(codec="utf-8"))
QUEUES = b"QUEUE_NAME PRIO STATUS MAX NJOBS PJOBS\nnormal 30 Open:Active - 120 15\n"
HOSTS = b"HOST_NAME STATUS JL/U MAX NJOBS\nn1 ok - 64 16\n"
HISTORY = (
    b"\nJob <7[2]>, Job Name <fit[2]>, User <ann>, Command <sh>\n"
    b"Wed Dec 31 23:00:00: Submitted from host <login>, to Queue <nor\n"
    b"                     mal>;\n"
    b"Wed Dec 31 23:01:00: Dispatched to <n1>;\n"
    b"Thu Jan  1 00:01:00: Exited with exit code 140. The CPU time used is 9 seconds;\n"
    b"Thu Jan  1 00:01:00: Completed <exit>; TERM_RUNLIMIT: out of time;\n\n"
    b"Summary of time in seconds spent in various states by  Thu Jan  1 00:01:00\n"
    b"  PEND     RUN      TOTAL\n"
    b"  60       3600     3660\n"
)


def adapter(version="10.1.0.14"):
    return Lsf("farm", "ann", version, ClusterSettings())


def listing(*rows):
    usual = {"JOBINDEX": "0", "STAT": "PEND", "USER": "ann"}
    records = [{"JOBID": str(n), **usual, **row} for n, row in enumerate(rows, 1)]
    answer = {"COMMAND": "bjobs", "JOBS": len(rows), "RECORDS": records}
    return json.dumps(answer, indent=2, ensure_ascii=False).encode() + b"\n"


def observe(jobs=None, queues=QUEUES, hosts=HOSTS, gpus=b"bad field name"):
    answers = (queues, hosts, gpus, listing() if jobs is None else jobs)
    replies = [each if isinstance(each, Reply) else Reply(0, each) for each in answers]
    return adapter().observe(Scope.EVERYTHING, NOW).parse(replies)


def one(**fields):
    [job] = observe(listing(fields)).jobs
    return job


def logged(text):
    return history.parse_outcomes("farm", NOW.date(), Reply(0, text))


def recorded(name):
    return sample(f"lsf/{name}").read_bytes()


def arguments(**fields):
    return adapter().submit_command(submission(**fields), "/s/job.sh").argv


def values_of(flag, argv):
    return [argv[i + 1] for i, word in enumerate(argv) if word == flag]


def test_a_recorded_listing():
    jobs = observe(recorded("bjobs-json/mkwind-1.json")).jobs
    states = Counter(job.native_state for job in jobs)
    assert states == {"DONE": 1, "EXIT": 1, "PEND": 2, "PSUSP": 1, "RUN": 3}
    assert (jobs[0].started_at, jobs[0].gpus, jobs[0].queue) == (None, None, "pbatch")
    assert jobs[-1].started_at == datetime(2025, 9, 13, 15, 20, tzinfo=UTC)


def test_a_recorded_job_is_read_only_with_its_id():
    answer = recorded("bjobs-json/buildtest-1.json")
    with pytest.raises(SchedulerError):
        observe(answer)
    [job] = observe(answer.replace(b'"STAT"', b'"JOBID":"5","STAT"')).jobs
    assert (job.state, job.account, job.nodes) == ("held", "GEN014ECPCI", None)
    assert job.submitted_at == datetime(2025, 5, 28, 12, 45, tzinfo=UTC)
    assert adapter().output_path(job, "stderr") == "hold_job.err"


@pytest.mark.parametrize("status", [0, 255])
def test_the_recorded_message_for_no_jobs(status):
    assert observe(Reply(status, b"", recorded("bjobs-o/datadog-2.txt"))).jobs == []


def test_recorded_queues_and_hosts():
    seen = observe(queues=recorded("bqueues/ibmk8s-1.txt"), hosts=recorded("bhosts/ibmk8s-1.txt"))
    assert Counter(queue.native_state for queue in seen.queues) == {
        "Open:Active": 3,
        "Open:Inact": 1,
    }
    assert [(queue.up, queue.running) for queue in seen.queues[2:]] == [(True, None), (False, None)]
    assert [(node.native_state, node.cpus, node.schedulable) for node in seen.nodes] == [
        ("closed", 0, False),
        *[("ok", None, True)] * 3,
    ]


@pytest.mark.parametrize(
    "reply",
    [
        Reply(0, b""),
        Reply(0, b"", b"LSF is processing your request. Please wait ...\n"),
        Reply(255, listing(), b"LSF is down. Please wait ...\n"),
        Reply(0, b"JOBID USER STAT\n7 ann RUN\n"),
        Reply(0, listing({}).replace(b'"JOBS": 1', b'"JOBS": 2')),
        Reply(0, listing().replace(b"bjobs", b"bhosts")),
    ],
)
def test_silence_or_another_shape_is_not_an_empty_queue(reply):
    with pytest.raises(SchedulerError, match="bjobs"):
        observe(reply)


def test_several_hosts_no_host_and_a_name_with_spaces():
    answer = listing({"STAT": "RUN", "EXEC_HOST": "16*n1:n2:n2"}, {"JOB_NAME": "a b | c"})
    running, waiting = observe(b"Cannot connect to LSF. Please wait ...\n" + answer).jobs
    assert (running.nodes, running.node_count) == ("n1,n2", 2)
    assert (waiting.nodes, waiting.name) == (None, "a b | c")


def test_a_byte_that_is_not_utf8_hides_no_job():
    answer = listing({"JOB_NAME": "caf?"}, {"JOB_NAME": "café"}).replace(b"?", b"\xe9")
    assert [job.name for job in observe(answer).jobs] == ["caf\ufffd", "café"]


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("Dec 31 23:40", (2025, 12, 31, 23, 40)),
        ("Jan  1 05:07 L", (2026, 1, 1, 5, 7)),
        ("Feb 29 01:00", (2024, 2, 29, 1, 0)),
        ("Mar  5 14:19:07 2019 X", (2019, 3, 5, 14, 19, 7)),
    ],
)
def test_dates(text, parts):
    assert one(SUBMIT_TIME=text).submitted_at == datetime(*parts, tzinfo=UTC)


@pytest.mark.parametrize("limit", ["90.0", "90.0/hostA", "01:30:00"])
def test_a_deadline_in_the_next_year(limit):
    job = one(STAT="RUN", START_TIME="Dec 31 23:00", RUNTIMELIMIT=limit)
    assert job.deadline_at == datetime(2026, 1, 1, 0, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("word", "reason", "state"),
    [
        ("EXIT", "", "failed"),
        ("EXIT", "TERM_MEMLIMIT: too much memory", "failed"),
        ("EXIT", "job killed after reaching LSF run time limit", "timeout"),
        ("EXIT", "TERM_FORCE_ADMIN", "cancelled"),
        ("EXIT", "TERM_REQUEUE_OWNER: job killed and requeued by owner", "pending"),
        ("SSUSP", "", "suspended"),
        ("ZOMBI", "", "unknown"),
        ("NOVEL", "", "unknown"),
    ],
)
def test_states(word, reason, state):
    job = one(STAT=word, EXIT_REASON=reason)
    assert (job.state, job.native_state) == (state, word)


def test_the_zombie_of_a_requeued_job_does_not_hide_it():
    [job] = observe(listing({"STAT": "RUN"}, {"JOBID": "1", "STAT": "ZOMBI"})).jobs
    assert job.state == "running"


def test_host_health():
    words = ("closed_Full", "closed_Adm", "unreach", "closed_Power")
    table = "HOST_NAME STATUS\n" + "".join(f"n{i} {word}\n" for i, word in enumerate(words))
    assert [(node.status, node.schedulable) for node in observe(hosts=table.encode()).nodes] == [
        ("up", True),
        ("up", False),
        ("down", False),
        ("defined", False),
    ]


def test_a_history_across_the_new_year():
    [job] = logged(HISTORY)
    assert (job.id, job.name, job.queue) == ("7[2]", "fit", "normal")
    assert (job.state, job.exit_code) == ("timeout", 140)
    assert (job.ended_at - job.started_at).total_seconds() == 3600


@given(st.lists(NAMES | st.just('"},{"JOBID":"9","STAT":"DONE'), max_size=5))
def test_odd_names_survive_and_forge_no_row(names):
    jobs = observe(listing(*({"JOB_NAME": name} for name in names))).jobs
    assert [job.name for job in jobs] == names


@given(st.lists(NAMES | st.just("\nNo job found"), max_size=3), st.data())
def test_a_cut_listing_is_never_accepted(names, data):
    answer = listing(*({"JOB_NAME": name} for name in names))
    with pytest.raises(SchedulerError):
        observe(answer[: data.draw(st.integers(0, len(answer) - 2))])


@pytest.mark.parametrize(
    ("parse", "answer"),
    [
        (lambda cut: observe(queues=cut), QUEUES),
        (lambda cut: observe(hosts=cut), HOSTS),
        (logged, HISTORY),
    ],
)
def test_text_that_is_cut_within_a_record_is_never_accepted(parse, answer):
    for length in range(len(answer)):
        with pytest.raises(SchedulerError):
            parse(answer[:length])


@given(st.data(), st.binary(max_size=9) | st.text('0123456789:."{}[], \n').map(str.encode))
def test_damage_raises_nothing_but_a_scheduler_error(data, noise):
    running = {"STAT": "RUN", "START_TIME": "Jan  1 05:07:00 2026", "RUNTIMELIMIT": "10.0"}
    parsers = {
        listing(running | {"MEMLIMIT": "4 G"}): lambda text: observe(text).jobs,
        QUEUES: lambda text: observe(queues=text).queues,
        HOSTS: lambda text: observe(hosts=text).nodes,
        HISTORY: logged,
    }
    for answer, parse in parsers.items():
        place = data.draw(st.integers(0, len(answer)))
        with contextlib.suppress(SchedulerError):
            assert len(parse(answer[:place] + noise + answer[place + 3 :])) <= 2


def test_detection_and_the_oldest_release():
    said = Reply(0, b"", b"IBM Platform LSF 9.1.3.0 build 213132, Jul 04 2014\n")
    version = Lsf.identify().parse([Reply(127, b""), said])
    with pytest.raises(SchedulerError, match=r"10\.1 or later, and this is 9\.1\.3\.0"):
        adapter(version).survey()


def test_directives():
    script = (
        '#BSUB -J "fit[1-9:2]%3" -q short\n#BSUB -n 8 -W 1:30 -gpu num=2:mode=shared\n'
        '#BSUB -R "span[ptile=4] rusage[mem=4GB]"\n'
    )
    assert Lsf.directives(script, ["-q", "long"]) == Options(
        name="fit",
        queue="long",
        cpus=4,
        nodes=2,
        gpus=2,
        memory=4 << 30,
        time=5400,
        array="1-9:2",
        array_limit=3,
    )


def test_options_keep_the_rest_of_what_the_script_says():
    script = (
        '#BSUB -J "fit[1-9]%3" -w "done(3)" -gpu mode=shared -oo mine\n'
        '#BSUB -R "select[avx] rusage[mem=1:tmp=5] span[hosts=1]"\n'
    )
    options = {"name": "new", "cpus": 4, "nodes": 2, "memory": 1 << 30, "gpus": 2}
    argv = arguments(script=script, options=options, after_any=("8",))
    assert [values_of(flag, argv) for flag in ("-J", "-n", "-gpu", "-w", "-o", "-R")] == [
        ["new[1-9]%3"],
        ["8"],
        ["num=2:mode=shared"],
        ["ended(8) && (done(3))"],
        [],
        ["select[avx] rusage[tmp=5]", "span[ptile=4]", "rusage[mem=1024MB/host]"],
    ]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"options": {"name": "a[1]"}}, "square brackets"),
        ({"options": {"array": "0-3"}}, "from 1"),
        ({"env": {"LSB_JOBID": "1"}}, "sets LSB_JOBID"),
        ({"native": ("-K",)}, "--wait"),
        ({"script": "#BSUB -cwd /x\n", "chdir": "/a%J", "directory": "/a%J"}, "%"),
    ],
)
def test_what_cannot_be_taken_exactly_is_refused(fields, reason):
    with pytest.raises(Invalid, match=reason):
        arguments(**fields)


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (Reply(0, b"Memory is 5 GB\nJob <12> is submitted to queue <a>.\n"), Verdict.ACCEPTED),
        (Reply(0, b""), Verdict.UNCLEAR),
        (Reply(255, b"", b"Communication time out. Job not submitted."), Verdict.UNCLEAR),
        (Reply(255, b"", b"Pending job threshold reached. Job not submitted."), Verdict.FULL),
        (Reply(255, b"", b"x: No such queue. Job not submitted."), Verdict.REFUSED),
    ],
)
def test_receipts(reply, verdict):
    receipt = adapter().read_receipt(reply)
    assert (receipt.verdict, receipt.job) == (verdict, "12" if verdict == "accepted" else None)


def test_job_zero_which_means_all_jobs_is_never_acted_on():
    with pytest.raises(Invalid):
        adapter().act(Action.CANCEL, ["0"])
