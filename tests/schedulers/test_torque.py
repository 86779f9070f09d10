import contextlib
from collections import Counter
from datetime import UTC, datetime, timedelta
from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qherd.model.cluster import NodeStatus
from qherd.model.command import Reply
from qherd.model.errors import Invalid, SchedulerError
from qherd.model.job import Job, JobState
from qherd.model.request import Options
from qherd.schedulers.pbs import Pbs
from qherd.schedulers.torque import Torque, showq
from tests.conftest import sample
from tests.schedulers.pbs_replies import (
    NOW,
    TABLE_HEADING,
    adapter,
    answer,
    by_number,
    indexed,
    native_states,
    observe,
    qsub_line,
    table_row,
)

SECRET = "hunter2"


def element(tag, **children):
    return f"<{tag}>{''.join(f'<{k}>{v}</{k}>' for k, v in children.items())}</{tag}>"


def record(job_id, state="Q", name="job", variables=f"KEY={SECRET}", **attributes):
    known = {"Job_Id": job_id, "Job_Name": name, "Job_Owner": "ann@login", "job_state": state}
    return element("Job", **known, Variable_List=variables, **attributes)


def data(*records):
    return f"<Data>{''.join(records)}</Data>"


def listed(text, **settings):
    return observe(adapter(Torque, **settings), jobs=text).jobs


def view(active="", idle="", blocked=""):
    sections = {"ACTIVE": active, "IDLE": idle, "BLOCKED": blocked}
    body = "".join(f"{title} JOBS------\nJOBNAME\n\n{rows}\n" for title, rows in sections.items())
    return f"{body}\nTotal Jobs: 3   Active Jobs: 1   Idle Jobs: 1   Blocked Jobs: 1\n"


def test_node_samples_give_the_indexed_counts():
    for text, count, states in indexed("torque/pbsnodes-x/"):
        if count:
            nodes = observe(adapter(Torque), pbsnodes=text).nodes
            assert (len(nodes), native_states(nodes)) == (count, states)
        else:
            with pytest.raises(SchedulerError, match="Unknown node"):
                observe(adapter(Torque), pbsnodes=text)


def test_showq_samples_give_the_indexed_counts():
    sections = Counter()
    for text, count, states in indexed("torque/showq/"):
        entries = showq.parse(text.decode(), NOW).values()
        assert (len(entries), Counter(entry.state for entry in entries)) == (count, states)
        sections.update(entry.section for entry in entries)
    assert sections == {"active": 64, "idle": 61, "blocked": 6}


def test_sample_values_match_the_raw_text():
    jobs = by_number(listed(sample("torque/qstat-x/aws-1.xml").read_bytes()))
    job = jobs["150"]
    assert (job.user, job.nodes, job.cpus) == ("centos", "ip-10-0-1-95,ip-10-0-1-168", 2)
    assert (job.submitted_at.timestamp(), job.deadline_at.timestamp()) == (1562156356, 1562159957)
    assert (job.stdout, job.workdir) == ("/home/centos/STDIN.o150", "/home/centos")
    assert (jobs["149"].memory, jobs["152"].cpus, jobs["152"].node_count) == (None, 8, 3)
    assert jobs["166[2]"].parent == "166[].ip-10-0-0-196.eu-west-1.compute.internal"

    text = sample("torque/pbsnodes-x/qhost-1.xml").read_bytes()
    free, down, full, offline, _ = observe(adapter(Torque), pbsnodes=text).nodes
    assert (free.cpus, free.used_cpus, free.memory) == (12, 0, 24660000 << 10)
    assert (down.status, full.used_cpus, offline.schedulable) == (NodeStatus.DOWN, 12, False)

    job = listed(sample("torque/qstat-a/fireworks-1.txt").read_bytes(), listing="light")[0]
    assert (job.user, job.cpus, job.time_limit) == ("u0001", 8, 240 * 3600)

    then = datetime(2014, 9, 12, 13, 10, tzinfo=UTC)
    entry = showq.parse(sample("torque/showq/vsc-1.txt").read_text(), then)["20031802"]
    assert timedelta(seconds=entry.seconds) == timedelta(12, hours=11, minutes=15, seconds=13)
    assert entry.since == datetime(2014, 9, 10, 0, 35, 55, tzinfo=UTC)


@pytest.mark.parametrize("said", [b"Version: 6.1.3\nCommit: 1\n", b"version: 6.1.3\n"])
def test_version_tells_torque_from_pbs(said):
    assert answer(Torque.identify(), jobs=Reply(0, b"", said)) == "6.1.3"
    assert answer(Pbs.identify(), jobs=Reply(0, b"", said)) is None


def test_every_letter_has_a_state_and_is_kept():
    jobs = listed(data(*(record(f"{i}.h", c, exec_host="n/0") for i, c in enumerate("CEHQRTWSZ"))))
    assert {job.native_state: job.state for job in jobs} == {
        "C": "gone",
        "E": "finishing",
        "H": "held",
        "Q": "pending",
        "R": "running",
        "T": "pending",
        "W": "pending",
        "S": "suspended",
        "Z": "unknown",
    }


@pytest.mark.parametrize(
    ("status", "used", "outcome"),
    [
        (0, "00:00:09", ("completed", 0, None)),
        (3, "00:00:09", ("failed", 3, None)),
        (-11, "00:01:02", ("timeout", None, None)),
        (-2, "00:00:00", ("failed", None, None)),
        (271, "00:00:09", ("cancelled", None, 15)),
        (271, "00:01:02", ("timeout", None, 15)),
        (267, "00:00:09", ("failed", None, 11)),
    ],
)
def test_exit_statuses(status, used, outcome):
    resources = {
        "resources_used": f"<walltime>{used}</walltime>",
        "Resource_List": "<walltime>00:01:00</walltime>",
    }
    [job] = listed(data(record("1.h", "C", exit_status=status, start_time=100, **resources)))
    assert (job.state, job.exit_code, job.signal) == outcome


def test_resources_and_arrays():
    asked = "<nodes>2:ppn=9:gpus=1:skylake+n7</nodes><pmem>1mw</pmem>"
    job, array = listed(
        data(record("1.h", Resource_List=asked), record("2[].h", job_array_request="1-5,9%2"))
    )
    assert (job.cpus, job.gpus, job.node_count, job.memory) == (19, 2, 3, 19 * 8 << 20)
    assert (array.id, array.parent, array.tasks) == ("2[1-5,9].h", "2[].h", 6)


def test_nodes():
    queues = "".join(
        f"Queue: {name}\n    queue_type = Execution\n    {tie}\n\n"
        for name, tie in [("g", "resources_default.neednodes = gpu"), ("h", "acl_hosts = x,\n\tb")]
    )
    gpus = "gpu[1]=gpu_state=Exclusive;gpu_mode=Default,gpu[0]=gpu_state=Unallocated"
    jobs = "18-26/5[4].h,0,3/6.h, 7/8.h"
    text = data(
        element(
            "Node", name="a", state="free", properties="x,gpu", jobs=jobs, gpus=2, gpu_status=gpus
        ),
        element("Node", name="b", state="down", status="message=ERROR: disk,full,state=free"),
        element("Node", name="c", state="free", power_state="Hibernate"),
    )
    a, b, c = observe(adapter(Torque), queues=queues, pbsnodes=text).nodes
    assert (a.queues, a.used_cpus, a.gpus, a.used_gpus) == (("g",), 12, 2, 1)
    assert (b.queues, b.status, b.reason) == (("h",), NodeStatus.DOWN, "ERROR: disk,full")
    assert (c.status, c.schedulable) == (NodeStatus.DEFINED, False)


def test_showq_adds_times_and_reasons_that_stay_steady():
    torque = adapter(Torque, listing="light")
    table = TABLE_HEADING + table_row("1.h", "R") + table_row("2.h") + table_row("3.h")

    def poll(later, left):
        shown = view(
            f"1   ann Running 4 {left}  Wed Dec 31 23:50:00",
            "2   ann    Idle 4 1:00:00  Fri Jan  2 11:00:00",
            "3   ann    Idle 4 1:00:00  Thu Feb 29 08:00:00",
        )
        return observe(torque, now=NOW + timedelta(seconds=later), jobs=table, showq=shown).jobs

    running, idle, blocked = first = poll(0, "-00:05:00")
    assert running.started_at == datetime(2025, 12, 31, 23, 50, tzinfo=UTC)
    assert running.deadline_at == NOW - timedelta(minutes=5)
    assert (idle.reason, idle.submitted_at) == ("idle", datetime(2026, 1, 2, 11, tzinfo=UTC))
    assert (blocked.reason, blocked.submitted_at.year) == ("blocked (Idle)", 2024)
    assert "limit" in torque.explain(blocked)
    assert poll(63, "-00:06:01") == first


@pytest.mark.parametrize("reply", [Reply(127, b""), Reply(1, b"", b"ERROR"), Reply(0, b"usage")])
def test_jobs_list_without_showq(reply):
    [job] = observe(adapter(Torque), jobs=data(record("1.h")), showq=reply).jobs
    assert (job.state, job.reason) == ("pending", None)


def test_showq_that_is_cut_is_not_used():
    text = view("1   ann Running 4 2:00:00  Wed Dec 31 23:50:00")
    assert [n for n in range(len(text) + 1) if showq.parse(text[:n], NOW)] == [len(text)]


@pytest.mark.parametrize(
    ("entries", "outcome"),
    [
        (
            ["S    Job Run at request of x", "S    Exit_status=3 resources_used.cput=0"],
            ("failed", 3),
        ),
        ([f"A    user=ann ctime=50\n{' ' * 26}end=99 Exit_status=0"], ("completed", 0)),
        (["S    Job deleted at request of ann", "S    dequeuing from batch"], ("cancelled", None)),
        (["S    Job Queued at request of ann, job name = Exit_status=0"], None),
        (["S    Exit_status=0", "S    Job Run at request of x"], None),
    ],
)
def test_forgotten_jobs_are_traced(entries, outcome):
    job = Job(cluster="site", id="7.h", name="job", user="ann", state=JobState.RUNNING)
    trace = "\nJob: 7.h\n\n" + "".join(f"01/02/2026 11:00:00  {entry}\n" for entry in entries)
    unknown = Reply(153, b"", b"qstat: Unknown Job Id Error 7.h\n")
    found = answer(adapter(Torque).outcomes([job], NOW), jobs=unknown, tracejob=trace)
    assert [(job.state, job.exit_code) for job in found] == ([outcome] if outcome else [])


def test_documents_may_be_several_or_none():
    header = '<?xml version="1.0"?>\n'
    assert len(listed(f"{header}{data(record('1.h'))}\n{header}{data(record('2.h'))}\n")) == 2
    assert listed("") == listed(header + data()) == []


@pytest.mark.parametrize(
    "text", ["usage: qstat", "<Data><Node></Node></Data>", data("<Job></Job>"), "<Other></Other>"]
)
def test_other_shapes_are_refused(text):
    with pytest.raises(SchedulerError, match="qstat printed"):
        listed(text)


def test_raw_markup_in_a_variable_forges_no_job():
    forged = f"A=</Job>{record('9.h')[:-6].replace('</Variable_List>', '')}<comment>{SECRET}"
    jobs = listed(data(record("1.h", variables=forged), record("2.h")))
    assert [(job.id, job.comment) for job in jobs] == [("1.h", None), ("2.h", None)]


def test_output_paths_expand_the_jobs_variables():
    [job] = listed(
        data(record("7.h", Output_Path="h:/o/${PBS_JOBNAME}.$PBS_JOBID", Join_Path="oe"))
    )
    assert adapter(Torque).output_path(job, "stderr") == "/o/job.7.h"


@pytest.mark.parametrize(
    ("script", "options", "line"),
    [
        (
            "",
            {"nodes": 2, "cpus": 4, "gpus": 1, "memory": 1 << 20},
            "-l nodes=2:ppn=4:gpus=1 -l mem=2mb",
        ),
        ("#PBS -l nodes=3:ppn=2:fast", {"cpus": 8, "gpus": 1}, "-l nodes=3:ppn=8:gpus=1:fast"),
        ("#PBS -l nodes=fast", {"nodes": 2}, "-l nodes=2:fast"),
        ("", {"array": "1-7:3,8", "array_limit": 2}, "-t 1,4,7-8%2"),
        ("", {"array": "5"}, "-t 5-5"),
    ],
)
def test_options_become_arguments(script, options, line):
    assert qsub_line(adapter(Torque), script, options) == f"-d /home/ann {line}"


def test_only_a_named_directory_overrides_the_scripts():
    assert qsub_line(adapter(Torque), "#PBS -d /own") == ""
    assert qsub_line(adapter(Torque), "#PBS -d /own", chdir=".") == "-d /home/ann"


def test_arrays_have_their_own_dependencies():
    line = qsub_line(adapter(Torque), after=("1.h", "2[].h"), after_any=("3[].h",))
    assert line.endswith("-W depend=afterok:1.h,afterokarray:2[].h,afteranyarray:3[].h")


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"env": {"A": "1\n2"}}, "a newline"),
        ({"env": {"A": " 1"}}, "a leading space"),
        ({"env": {"A": "1,2"}}, "a comma"),
        ({"directory": "/a,b"}, "its comma"),
        ({"options": {"name": "a b"}}, "job's name"),
    ],
)
def test_what_torque_would_alter_is_refused(fields, reason):
    with pytest.raises(Invalid, match=reason):
        qsub_line(adapter(Torque, version="4.2.4"), **fields)


def test_directives():
    script = "#PBS -l nodes=2:ppn=4:gpus=1,mem=8gb\n#PBS -t 1-5,9%2 -d /work -A lab"
    assert Torque.directives(script) == Options(
        account="lab", cpus=4, gpus=1, memory=4 << 30, nodes=2, array="1-5,9", array_limit=2
    )


odd_text = st.text(st.characters(codec="utf-8", exclude_characters="\x0e"))
names = odd_text | st.sampled_from(["</Job><Job><Job_Id>9.h</Job_Id>", "a&amp;b", "</Data>"])


@given(st.lists(names, min_size=1, max_size=4), st.booleans())
def test_odd_names_survive(names, escaped):
    """Some releases escape values; others only put the byte 14 for `<`."""
    names = names if escaped else [name.replace(";", "") for name in names]
    spelled = [escape(name) if escaped else name.replace("<", "\x0e") for name in names]
    jobs = listed(data(*(record(f"{i}.h", name=name) for i, name in enumerate(spelled))))
    assert [job.name for job in jobs] == names


@settings(max_examples=20)
@given(st.lists(names.map(escape), min_size=1, max_size=3))
def test_xml_that_is_cut_is_refused(names):
    jobs = data(*(record(f"{i}.h", name=name) for i, name in enumerate(names)))
    nodes = data(*(element("Node", name="n", state="free", note=name) for name in names))
    for key, text in (("jobs", jobs), ("pbsnodes", nodes)):
        for length in range(key == "jobs", len(text)):
            with pytest.raises(SchedulerError) as refusal:
                observe(adapter(Torque), **{key: text[:length]})
            assert SECRET not in str(refusal.value)


@given(st.lists(st.booleans(), min_size=1, max_size=3))
def test_queues_pass_only_if_cut_between_two(started):
    block = "Queue: q{}\n    queue_type = Execution\n    enabled = True\n    started = {}\n\n"
    text = "".join(block.format(*queue) for queue in enumerate(started))
    for length in range(len(text)):
        with contextlib.suppress(SchedulerError):
            queues = observe(adapter(Torque), queues=text[:length]).queues
            assert text[length:].lstrip("\n")[:6] in ("", "Queue:")
            assert [queue.up for queue in queues] == started[: len(queues)]


attribute_names = st.sampled_from(
    "ctime start_time exit_status start_count exec_host depend job_array_request".split()
)
odd_values = odd_text | st.sampled_from(["9" * 30, "9" * 12, "-1", "\u00b2", "1-3", "1700000000"])


@given(
    st.sampled_from(["1.h", "1[].h", "1[2].h", ""]),
    st.sampled_from("QRC?"),
    st.dictionaries(attribute_names, odd_values),
    st.dictionaries(st.sampled_from(["nodes", "walltime", "pmem", "procs"]), odd_values),
)
def test_no_value_crashes_the_parser(job_id, state, attributes, resources):
    text = record(job_id, state, **attributes)[:-6] + element("Resource_List", **resources)
    with contextlib.suppress(SchedulerError):
        assert len(listed(data(f"{text}</Job>"))) == 1
