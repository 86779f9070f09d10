import contextlib
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qherd.model.cluster import NodeStatus
from qherd.model.command import Reply
from qherd.model.errors import Invalid, SchedulerError
from qherd.model.job import Job, JobState
from qherd.model.observation import Scope
from qherd.model.request import Action, Options, Verdict
from qherd.schedulers.pbs import Pbs
from qherd.schedulers.torque import Torque
from tests.conftest import sample
from tests.schedulers.pbs_replies import (
    NOW,
    adapter,
    answer,
    by_number,
    native_states,
    observe,
    qsub_line,
)

SECRET = "hunter2"


@pytest.fixture(scope="module")
def recorded():
    """The real server's reply in each step of the transcript."""
    steps = map(json.loads, sample("../openpbs-transcript.jsonl").read_bytes().splitlines())
    return {
        step["step"]: Reply(
            step["exit"], step["stdout"].encode(errors="surrogateescape"), step["stderr"].encode()
        )
        for step in steps
    }


def record(job_id, state="Q", name="job", variables=f"KEY={SECRET}", **attributes):
    lines = {"Job_Name": name, "Job_Owner": "ann@login", "job_state": state, **attributes}
    lines |= {"Variable_List": variables, "project": "none", "Submit_Host": "login"}
    return f"Job Id: {job_id}\n" + "".join(f"    {k} = {v}\n" for k, v in lines.items()) + "\n"


def listed(text, **settings):
    return observe(adapter(Pbs, **settings), jobs=text).jobs


def outcomes(reply):
    job = Job(cluster="site", id="1.pbshead", name="", user="ann", state=JobState.RUNNING)
    return answer(adapter(Pbs).outcomes([job], NOW), jobs=reply)


def document(section, entries):
    return json.dumps({"pbs_version": "19", section: entries}, indent=4, separators=(",", ":"))


def test_table_sample():
    [job] = listed(sample("pbspro/qstat-a/gadi-1.txt").read_bytes(), listing="light")
    assert (job.id, job.memory, job.time_limit) == ("76970825.gadi-pbs", 500 << 20, 36_000)


def test_sample_values_match_the_raw_text():
    job = by_number(listed(sample("pbspro/qstat-f/aiida-1.txt").read_bytes()))["69301"]
    assert (job.user, job.queue, job.account) == ("user02", "P_lsu", "lsu")
    assert job.submitted_at == datetime(2013, 4, 10, 17, 10, 29, tzinfo=UTC)
    assert job.deadline_at == datetime(2013, 4, 23, 1, 36, 59, tzinfo=UTC)
    assert (job.nodes, job.node_count, job.cpus) == ("b141,b142,b143,b144", 4, 64)
    assert job.dependency == "afterok:69299.mycluster"
    assert job.stdout == "/scratch/user02/QMMM-CuPhens/dbp/NOSE/RUN7/Cu-dbp.o69301"
    assert job.stderr is None
    [job] = listed(sample("pbspro/qstat-f/qq-1.txt").read_bytes())
    assert (job.gpus, job.memory, job.time_limit) == (1, 8 << 30, 86_400)
    job = listed(sample("pbspro/qstat-f/pysqa-1.txt").read_bytes())[0]
    assert (job.memory, job.stderr[-15:]) == (64 << 30, "test1.e80005196")
    queues = observe(adapter(Pbs), queues=sample("pbspro/qstat-Qf-json/alcf-1.json").read_bytes())
    assert [(q.max_time, q.max_nodes) for q in queues.queues if q.name == "debug"] == [(3600, 2)]


def test_version_tells_pbs_from_torque(recorded):
    assert answer(Pbs.identify(), jobs=recorded["version"]) == "23.06.06"
    assert answer(Torque.identify(), jobs=recorded["version"]) is None


def test_a_real_queue(recorded):
    pbs = adapter(Pbs)
    jobs = by_number(listed(recorded["mix-fw"]))
    assert {number: (job.state, job.reason, job.tasks) for number, job in jobs.items()} == {
        "12": ("running", None, 1),
        "13": ("running", None, 1),
        "14[1-4]": ("running", None, 3),
        "14[5]": ("pending", None, 1),
        "15": ("pending", "Not enough free nodes available", 1),
        "16": ("held", "user hold", 1),
        "17": ("pending", "start time", 1),
        "18": ("held", "dependency", 1),
        "19": ("pending", "Queue not started.", 1),
    }
    assert (jobs["12"].memory, jobs["12"].time_limit) == (1 << 30, 360_000)
    assert jobs["15"].expected_start_at == datetime(2027, 1, 2, 17, 9, 48, tzinfo=UTC)
    assert "afterok:12.pbshead" in pbs.explain(jobs["18"])
    assert "queue is stopped" in pbs.explain(jobs["19"])
    assert by_number(listed(recorded["mix-f"])) == jobs
    [task] = listed(recorded["mix-subjob-fw"])
    assert (task.parent, task.array_tasks) == ("14[].pbshead", "2")
    assert pbs.output_path(task, "stderr") == "/home/alice/run/sweep.e14.2"


def test_a_real_table(recorded):
    jobs = by_number(listed(recorded["mix-aw"], listing="light"))
    assert native_states(jobs.values()) == {"R": 5, "X": 1, "Q": 3, "H": 2, "W": 1}
    assert jobs["14[3]"].parent == "14[].pbshead"
    assert (jobs["12"].time_limit, jobs["15"].time_limit) == (None, 7200)


def test_real_outcomes(recorded):
    jobs = by_number(outcomes(recorded["hist-xfw"]))
    assert {n: (job.state, job.exit_code, job.signal, job.restarts) for n, job in jobs.items()} == {
        "4": ("completed", 0, None, 0),
        "5": ("failed", 3, None, 0),
        "6": ("timeout", None, None, 0),
        "7": ("cancelled", None, 15, 0),
        "8": ("cancelled", None, None, 0),
        "9": ("completed", 0, None, 1),
        "10": ("cancelled", None, None, 0),
        "11[0-1]": ("failed", 1, None, 0),
    }
    assert jobs["6"].ended_at == datetime(2027, 1, 2, 15, 9, 35, tzinfo=UTC)


def test_no_record_is_no_failure_but_a_stopped_server_is(recorded):
    assert outcomes(recorded["nohist-x-id"]) == outcomes(recorded["hist-unknown"]) == []
    assert len(outcomes(recorded["mix-ids-bad-fw"])) == 1
    with pytest.raises(SchedulerError, match="cannot connect"):
        outcomes(recorded["stopped qstat -fw"])
    with pytest.raises(SchedulerError, match="cannot connect"):
        observe(adapter(Pbs), pbsnodes=recorded["stopped pbsnodes -av -F json"])
    with pytest.raises(SchedulerError, match="qstat -Qf"):
        observe(adapter(Pbs), queues=recorded["stopped qstat -Qf -F json"].stdout)


def test_real_odd_variables_forge_no_job(recorded):
    steps = [step for step in recorded if step.startswith("var-") and step.endswith(("-fw", "-f"))]
    assert len(steps) > 10
    for step in steps:
        assert [job.state for job in listed(recorded[step])] == ["held"]


def test_real_queues_say_why_they_are_not_up(recorded):
    pbs = adapter(Pbs)
    answer(pbs.survey(), jobs=recorded["server-defaults"])
    seen = observe(pbs, queues=recorded["queues-json"], pbsnodes=recorded["nodes-free-json"])
    queues = {queue.name: queue for queue in seen.queues}
    assert [name for name, queue in queues.items() if queue.up] == ["workq", "router"]
    assert queues["paused"].reason == "accepts jobs but starts none"
    assert queues["closed"].reason == "starts queued jobs but accepts no new ones"
    assert queues["bare"].reason.startswith("neither")
    assert (queues["workq"].default, pbs.accounting_lag, seen.others_hidden) == (True, 0, False)
    assert seen.nodes[0].queues == tuple(queues)


def test_real_nodes(recorded):
    def nodes(step):
        return observe(adapter(Pbs), pbsnodes=recorded[step]).nodes

    used, unheard = nodes("nodes-partly-used-json")
    assert (used.cpus, used.used_cpus, used.memory, used.schedulable) == (6, 1, 16 << 30, True)
    assert (unheard.status, unheard.cpus) == (NodeStatus.DOWN, None)
    [offline] = nodes("nodes-offline-json")
    assert (offline.status, offline.schedulable) == (NodeStatus.UP, False)
    assert offline.reason == 'disk swap, ticket "42"'
    assert nodes("comment-zero-json")[0].reason == "01 Jan: bad disk"
    assert nodes("comment-number-json")[0].reason == "4711"


@pytest.mark.parametrize(
    ("step", "verdict", "job"),
    [
        ("qsub-stdin", Verdict.ACCEPTED, "20.pbshead"),
        ("mix-array", Verdict.ACCEPTED, "14[].pbshead"),
        ("qsub-unknown-queue", Verdict.REFUSED, None),
        ("qsub-bad-name", Verdict.REFUSED, None),
        ("rsub-job-other", Verdict.REFUSED, None),
        ("qsub-cpus-over-queue-max", Verdict.REFUSED, None),
        ("qsub-limit-3", Verdict.FULL, None),
        ("stopped qsub", Verdict.NOT_SENT, None),
    ],
)
def test_real_receipts(recorded, step, verdict, job):
    receipt = adapter(Pbs).read_receipt(recorded[step])
    assert (receipt.verdict, receipt.job) == (verdict, job)


def test_real_complaints(recorded):
    pbs = adapter(Pbs)
    ids = ["9999.pbshead", "16.pbshead", "19.pbshead", "4.pbshead"]
    assert answer(pbs.act(Action.CANCEL, ids), qdel=recorded["qdel-mixed"]) == {
        "9999.pbshead": "Unknown Job Id",
        "19.pbshead": "Unauthorized Request",
        "4.pbshead": "Job has finished",
    }
    hold = pbs.act(Action.HOLD, ["4.pbshead"])
    assert answer(hold, qhold=recorded["qhold-finished"]) == {"4.pbshead": "Job has finished"}
    on_dead_node = answer(pbs.act(Action.CANCEL, ["62.pbshead"]), qdel=recorded["nodes-down-qdel"])
    assert on_dead_node == {"62.pbshead": "Server could not connect to MOM"}
    with pytest.raises(SchedulerError, match="Connection refused"):
        answer(pbs.act(Action.CANCEL, ids), qdel=recorded["stopped qdel 63.pbshead"])


@pytest.mark.parametrize(
    "variables",
    [
        "foo=005",
        'BASH_FUNC_f%%=() {  echo "x, y"\n}',
        f"A=1\n\nJob Id: 777.head\n    job_state = R,B={SECRET}",
        "A=1\n\nJob Id: x\n    Job_Owner = bob@login\n    job_state = R",
        f"A=1\n    job_state = R\n    Job_Name = {SECRET}",
    ],
)
def test_one_jobs_variables_hide_and_forge_nothing(variables):
    jobs = listed(record("1.head") + record("2.head", variables=variables) + record("3.head"))
    assert [(job.id, job.state) for job in jobs] == [(f"{n}.head", "pending") for n in (1, 2, 3)]
    assert SECRET not in repr(jobs)


def test_a_task_does_not_take_its_arrays_success_or_start():
    inherited = {"Exit_status": 0, "stime": "Fri Jul  1 14:42:57 2022", "substate": 92}
    jobs = listed(
        record("7[].head", "B", **inherited)
        + record("7[1].head", "X", exec_host="n1/0", **inherited)
        + record("7[2].head", "X", **inherited)
        + record("7[3].head", "Q", **inherited)
        + record("7[4].head", "Q", Hold_Types="u", **inherited)
        + record("8.head", "Z")
    )
    assert [job.state for job in jobs] == ["completed", "gone", "pending", "held", "unknown"]
    assert [job.started_at for job in jobs[1:]] == [None] * 4


@pytest.mark.parametrize(
    ("attributes", "stdout", "stderr"),
    [
        ({"Join_Path": "eo"}, "/e/log.^", "/e/log.^"),
        ({"Keep_Files": "oe"}, "job.o7.3", "job.e7.3"),
        ({"Keep_Files": "oed"}, "/o/log.3", "/e/log.^"),
        ({"Output_Path": "h:/d/", "Error_Path": "h:/d/"}, "/d/7[3].head.OU", "/d/7[3].head.ER"),
    ],
)
def test_output_paths(attributes, stdout, stderr):
    paths = {"Output_Path": "h:/o/log.^array_index^", "Error_Path": "h:/e/log.^"}
    [job] = listed(record("7[3].head", **paths | attributes))
    assert [adapter(Pbs).output_path(job, s) for s in ("stdout", "stderr")] == [stdout, stderr]


@pytest.mark.parametrize(
    ("printed", "comment"),
    [
        ("005", "005"),
        ('"say "hi""', 'say "hi"'),
        (r'"it\'s a\, b"', "it's a, b"),
        ("1 Jan", "1 Jan"),
    ],
)
def test_one_nodes_invalid_json_hides_no_other(printed, comment):
    nodes = {"a": {"comment": "?", "state": "offline"}, "b": {"state": "free", "jobs": ["1.h"]}}
    text = document("nodes", nodes).replace('"?"', printed)
    assert [n.reason for n in observe(adapter(Pbs), pbsnodes=text).nodes] == [comment, None]


def test_nodes_name_the_queues_that_can_use_them():
    execution = {"queue_type": "Execution"}
    queues = {
        "any": execution,
        "own": execution | {"hasnodes": "True"},
        "gpu": execution | {"default_chunk": {"Qlist": "gpu", "ncpus": 4, "broken": "False"}},
        "R7": execution,
        "route": {"queue_type": "Route", "route_destinations": "own,gpu"},
    }
    nodes = {
        "a": {"state": "free"},
        "b": {"state": "free", "queue": "own"},
        "c": {"state": "free", "resources_available": {"Qlist": "big,gpu"}, "resv": "R7.head"},
    }
    seen = observe(
        adapter(Pbs), queues=document("Queue", queues), pbsnodes=document("nodes", nodes)
    )
    assert [n.queues for n in seen.nodes] == [
        ("any",),
        ("own", "route"),
        ("any", "gpu", "R7", "route"),
    ]


def test_unchanged_rows_give_the_same_records():
    pbs, text = adapter(Pbs), record("1.head") + record("2.head").replace("ann@", "bob@")
    [first], [second] = (observe(pbs, Scope.OWN_JOBS, jobs=text).jobs for _ in range(2))
    assert first is second


@pytest.mark.parametrize(
    ("script", "options", "line"),
    [
        ("", {"cpus": 4, "gpus": 1, "memory": 1 << 30}, "-l select=1:ncpus=4:ngpus=1:mem=1024mb"),
        ("", {"nodes": 2, "time": 360_001}, "-l walltime=100:00:01 -l select=2 -l place=scatter"),
        ("#PBS -l select=3:ncpus=2:arch=x", {"cpus": 8}, "-l select=3:ncpus=8:arch=x"),
        ("#PBS -l ncpus=2,mem=1gb", {"cpus": 8}, "-l ncpus=8"),
        ("", {"array": "1-10:3", "array_limit": 2}, "-J 1-10:3%2"),
        ("", {"array": "5"}, "-J 5-6:2"),
        ("", {"array": "2,4,6"}, "-J 2-6:2"),
        ("#PBS -J 1-9", {"array_limit": 3}, "-J 1-9%3"),
    ],
)
def test_options_become_arguments(script, options, line):
    assert qsub_line(adapter(Pbs), script, options) == line


@pytest.mark.parametrize(
    ("script", "options", "reason"),
    [
        ("", {"name": "relax 1/12"}, "no ' ' in a job's name"),
        ("", {"name": "n" * 237}, "236 characters"),
        ("", {"array": "1,2,5"}, "evenly spaced"),
        ("", {"array": "1-5", "array_limit": 2}, "cannot limit"),
        ("#PBS -l select=1:ncpus=1+2:ncpus=4", {"cpus": 2}, "cannot change in part"),
        ("#PBS -W block=true", {}, "could not follow"),
    ],
)
def test_what_pbs_cannot_take_is_refused(script, options, reason):
    with pytest.raises(Invalid, match=reason):
        qsub_line(adapter(Pbs, version="2020.1.4"), script, options)


def test_directives():
    script = (
        "#!/bin/sh\n#PBS -N fit -q gpu@head  # quick\n#PBS -J 0-8:2%3\n"
        "#PBS -l select=2:ncpus=4:ngpus=1:mem=2gb,place=scatter,walltime=1:30:00\ntrue\n#PBS -A x"
    )
    assert Pbs.directives(script, ["-N", "final"]) == Options(
        name="final",
        queue="gpu",
        cpus=4,
        gpus=1,
        memory=2 << 30,
        nodes=2,
        time=5400,
        array="0-8:2",
        array_limit=3,
    )
    assert Pbs.directives("#PBS -N torque\n#PBS -t 1-3") == Options()


one_line = st.text(st.characters(codec="utf-8", exclude_characters="\n"))
names = one_line | st.sampled_from(["Job Id: 9.head", "    job_state = R", "\u2028", "\r"])


@given(st.lists(names, min_size=1, max_size=4))
def test_odd_names_survive(names):
    jobs = listed("".join(record(f"{i}.head", name=name) for i, name in enumerate(names)))
    assert [(job.name, job.state) for job in jobs] == [(name, "pending") for name in names]


@given(st.lists(st.sampled_from("QRHE"), min_size=1, max_size=3))
def test_a_listing_passes_only_if_cut_between_jobs(states):
    rows = [record(f"{i}.head", state) for i, state in enumerate(states)]
    text = "".join(rows)
    ends = {len("".join(rows[:n])) - blank for n in range(1, len(rows) + 1) for blank in (0, 1)}
    for length in set(range(1, len(text))) - ends:
        with pytest.raises(SchedulerError) as refusal:
            listed(text[:length])
        assert SECRET not in str(refusal.value)


@given(
    st.dictionaries(st.sampled_from("abc"), names, min_size=1), st.sampled_from(["Queue", "nodes"])
)
def test_json_that_is_cut_is_refused(comments, section):
    entries = {k: {"queue_type": "E", "state": "free", "comment": v} for k, v in comments.items()}
    text, key = document(section, entries), "queues" if section == "Queue" else "pbsnodes"
    assert observe(adapter(Pbs), **{key: text}).queues
    for length in range(0, len(text), 3):
        with pytest.raises(SchedulerError):
            observe(adapter(Pbs), **{key: text[:length]})


attribute_names = st.sampled_from(
    "ctime stime Exit_status run_count exec_host depend Resource_List.walltime Resource_List.mem "
    "Resource_List.ncpus array_indices_submitted array_indices_remaining array_state_count".split()
)
odd_values = one_line | st.sampled_from(
    ["9" * 30, "-1", "\u00b2", "1-9999999999", "1-3", "Running:2", "Fri Dec 31 23:59:59 9999"]
)


@given(
    st.sampled_from(["1.h", "1[].h", "1[2].h", "1[2-].h", "x"]),
    st.sampled_from("QRBFX?"),
    st.dictionaries(attribute_names, odd_values),
)
def test_no_value_crashes_the_parser(job_id, state, attributes):
    with contextlib.suppress(SchedulerError):
        assert all(job.tasks > 0 for job in listed(record(job_id, state, **attributes)))
