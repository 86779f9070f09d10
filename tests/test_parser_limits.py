"""Inputs that `python -m tests.fuzz` once made a parser crash on, or take quadratic time for.

The long ones are long enough that quadratic time would run into the tests' own time limit.
"""

import pytest

from qherd.config import ClusterSettings
from qherd.machines import hosts
from qherd.model.command import Reply
from qherd.model.errors import Invalid, SchedulerError
from qherd.model.job import JobState
from qherd.model.request import Action
from qherd.model.tasks import LARGEST_SET, count_tasks, task_set
from qherd.schedulers import SCHEDULERS, gridengine, lsf, pbs, pbs_family, slurm, torque

DIGITS, LONG = "9" * 5000, 2_000_000


def adapter(name, version="23.11"):
    return SCHEDULERS[name]("c", "me", version, ClusterSettings())


@pytest.mark.parametrize("tasks", ["1-999999999", DIGITS], ids=["many", "long"])
def test_a_set_of_tasks_that_would_not_fit_in_memory_is_refused(tasks):
    with pytest.raises(Invalid, match="tasks"):
        task_set(tasks)
    assert slurm.values.split_id(f"7_[{tasks}]") is None
    assert slurm.values.split_id(f"7_{tasks}") is None


def test_slurms_largest_array_is_within_the_limit():
    assert count_tasks("0-4000000") < LARGEST_SET


def test_digits_beside_a_range_of_hosts_are_no_part_of_it():
    assert hosts.expand("n1[8-11]") == ["n18", "n19", "n110", "n111"]
    assert hosts.expand("n[08-100]")[::46] == ["n08", "n54", "n100"]
    names = hosts.expand(f"{'3' * 39}7[2-27]")
    assert len(names) == 26 and hosts.fold(names).count("-") == 2


@pytest.mark.parametrize("text", ["n[3-1]", "n[1-003]", "n[12]" * 40_000], ids=range(3))
def test_a_range_that_names_no_hosts_is_refused(text):
    with pytest.raises(Invalid, match="not a host name"):
        hosts.expand(text)


def test_an_endless_exit_status_is_unknown():
    assert slurm.values.exit_status(f"{DIGITS}:0", JobState.FAILED) == (None, None)


@pytest.mark.parametrize("task", ["-1", DIGITS], ids=["negative", "long"])
def test_a_task_number_that_is_none_fails_the_poll(task):
    row = f"Job Id: 2[{task}].s\n    Job_Owner = me@h\n    job_state = Q\n"
    with pytest.raises(SchedulerError, match="id is not one"):
        pbs.jobs.parse_row("c", row.encode())
    row = f"<Job_Id>2[{task}].s</Job_Id><Job_Owner>me@h</Job_Owner><job_state>Q</job_state>"
    with pytest.raises(SchedulerError, match="id is not one"):
        torque.jobs.parse_row("c", row.encode())


def test_an_endless_job_number_fails_the_poll():
    row = f"<JB_job_number>{DIGITS}</JB_job_number><JB_owner>me</JB_owner><state>r</state>"
    with pytest.raises(SchedulerError, match="qstat printed something unexpected"):
        gridengine.jobs.parse_row("c", gridengine.site.Site(), row.encode())


def test_json_that_is_nested_without_end_fails_the_poll():
    with pytest.raises(SchedulerError, match="bjobs printed something unexpected"):
        lsf.values.records("bjobs", Reply(0, b'{"RECORDS":' + b"[" * LONG))


def test_an_endless_version_is_no_obstacle():
    assert adapter("lsf", f"{DIGITS}.1").survey().commands
    assert lsf.Lsf.identify().parse([Reply(0, b"IBM " + b"LSF" * LONG)]) is None


def test_long_runs_of_one_character_are_read_in_linear_time():
    gap, word = " " * LONG, "a" * LONG
    refusal = Reply(1, b"", f"qdel: no{gap}way 1.s".encode())
    assert adapter("pbs").act(Action.CANCEL, ["1.s"]).parse([refusal]) == {"1.s": f"no{gap}way"}
    blocks = pbs_family.machines.read_blocks(f"Queue: q\n    a = b{gap}c  \n    d = \n", "Queue")
    assert blocks == {"q": {"a": f"b{gap}c", "d": ""}}
    with pytest.raises(SchedulerError, match="qacct"):
        gridengine.accounting.parse_records(Reply(0, f"owner{gap}".encode()))
    survey = Reply(0, f"{word} flush_time=00:01:00".encode())
    assert gridengine.site.parse_survey(survey).accounting_lag == 75
    assert gridengine.values.assignments(f"{word} a=1") == {"a": "1"}


@pytest.mark.parametrize(
    ("name", "prefix"),
    {
        "slurm": "#SBATCH",
        "pbs": "#PBS",
        "torque": "#PBS",
        "gridengine": "#$",
        "lsf": "#BSUB",
    }.items(),
)
def test_too_many_directives_are_refused(name, prefix):
    for script, native in (
        (f"{prefix} -N {'a' * LONG}\n", []),
        (f"{prefix} \n" * 5001, []),
        ("", ["-V"] * 5001),
    ):
        with pytest.raises(Invalid, match="exceed the limit"):
            SCHEDULERS[name].directives(script, native)
