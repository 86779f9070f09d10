"""Slurm's answers that the lab's one version and set-up do not give."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qherd.config import ClusterSettings
from qherd.model.command import Reply
from qherd.model.errors import SchedulerError
from qherd.model.job import Job, JobState
from qherd.model.observation import Scope
from qherd.model.request import Options
from qherd.schedulers.slurm import Slurm, machines, values
from tests.conftest import sample

NOW = datetime.fromtimestamp(1_800_000_000, UTC)
ROW = {
    "JobArrayID": "7",
    "JobID": "7",
    "State": "RUNNING",
    "UserName": "me",
    "SubmitTime": "1799990000",
    "StartTime": "1799990010",
    "EndTime": "1800000000",
    "TimeLimit": "1-00:00:00",
    "NodeList": "n[1-2]",
    "NumNodes": "2",
}
TEXT = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]))


def adapter():
    return Slurm("c", "me", "22.05.8", ClusterSettings())


def squeue(query, rows):
    """Prints what the command's own format asks for."""
    layout = query.commands[0].argv[4].removeprefix("--Format=")
    columns = [column.split(":0", 1) for column in layout.split(",")]
    lines = [{name: "JOBID" for name, _ in columns}, *(ROW | row for row in rows)]
    return "".join(
        "".join(line.get(name, "N/A") + end for name, end in columns) + "\n" for line in lines
    ).encode()


def listed(*rows, now=NOW):
    query = adapter().observe(Scope.OWN_JOBS, now)
    return query.parse([Reply(0, squeue(query, rows))]).jobs


@given(st.lists(TEXT, max_size=5))
def test_any_name_survives(names):
    jobs = listed(
        *(
            {"JobArrayID": str(n), "Name": name, "Comment": name, "WorkDir": name}
            for n, name in enumerate(names)
        )
    )
    assert [(job.id, job.name, job.user) for job in jobs] == [
        (str(n), name, "me") for n, name in enumerate(names)
    ]


def test_an_answer_that_is_empty_or_cut_inside_a_row_fails_the_poll():
    rows = [{}, {"JobArrayID": "8"}]
    for length in range(len(squeue(adapter().observe(Scope.OWN_JOBS, NOW), rows))):
        query = adapter().observe(Scope.OWN_JOBS, NOW)
        if not (cut := squeue(query, rows)[:length]).endswith(b";\n"):
            with pytest.raises(SchedulerError, match="squeue printed"):
                query.parse([Reply(0, cut)])
    assert listed() == []


def test_an_answer_may_come_in_pieces_that_end_anywhere():
    rows = [{"Name": ";\n"}, {"JobArrayID": "8_[1-9]", "State": "PENDING", "Comment": "é"}]
    expected = listed(*rows)
    for size in range(1, 700, 7):
        query = adapter().observe(Scope.OWN_JOBS, NOW)
        whole = squeue(query, rows)
        *pieces, rest = (whole[start : start + size] for start in range(0, len(whole), size))
        for piece in pieces:
            query.digest(piece)
        assert query.parse([Reply(0, rest)]).jobs == expected


def test_a_node_whose_load_alone_changed_is_not_parsed_again():
    def row(load, reason):
        line = f"NodeName=n CPUTot=8 CPULoad={load} FreeMem={load} State=IDLE Reason={reason}\n"
        [found] = machines.node_rows(line.encode())
        return found

    assert row(1, "hot") == row(2, "hot")
    assert machines.parse_node("c", row(1, "a CPULoad=99")).reason == "a CPULoad=99"


@pytest.mark.parametrize(
    ("row", "gpus"),
    [
        ({"tres-per-node": "gpu:2"}, 4),
        ({"tres-per-node": "gres:gpu:a100:2,gres:nic:1"}, 4),
        ({"tres-per-node": "gres/gpu:1g.5gb:3"}, 6),
        ({"tres-per-node": "gres/gpu:2080ti"}, 2),
        ({"tres-per-job": "gres/gpu=3"}, 3),
        ({"tres-per-task": "cpu=2,gres/gpu=1", "NumTasks": "8"}, 8),
        ({"tres-alloc": "cpu=4,gres/gpu=5,gres/gpu:a100=5", "tres-per-node": "gres/gpu:1"}, 5),
        ({"tres-per-node": "gres/gpumem:10G"}, 0),
    ],
)
def test_gpus_in_each_versions_spelling(row, gpus):
    assert listed(row)[0].gpus == gpus


@pytest.mark.parametrize(
    ("word", "status", "end"),
    [
        ("FAILED", "768", ("failed", 3, None)),
        ("FAILED", "3:0", ("failed", 3, None)),
        ("FAILED", "139", ("failed", None, 11)),
        ("TIMEOUT", "0", ("timeout", None, None)),
        ("OUT_OF_MEMORY", "253", ("failed", None, None)),
        ("SOMETHING_NEW", "0", ("unknown", None, None)),
    ],
)
def test_ends(word, status, end):
    [job] = listed({"State": word, "exit_code": status})
    assert (job.state, job.exit_code, job.signal, job.native_state) == (*end, word)


@pytest.mark.parametrize("word", ["NODE_FAIL", "PREEMPTED"])
def test_an_end_that_slurm_may_requeue_is_not_final_at_first(word):
    assert listed({"State": word})[0].state == "finishing"
    assert listed({"State": word}, now=NOW + timedelta(minutes=2))[0].state == "failed"


def test_the_accounting_joins_attempts_but_not_jobs_that_shared_an_id():
    slurm = adapter()
    slurm.accounting_lag = 1
    query = slurm.outcomes(listed({}), NOW)
    separator = query.commands[0].argv[4].removeprefix("--delimiter=")
    attempts = [("COMPLETED", 100), ("NODE_FAIL", 200), ("CANCELLED by 0", 300)]
    rows = [
        ["JobID"] * 13,
        *(
            ["7", "7", word, "0:0", f"{at}", f"{at}", f"{at}", "me", "q", "n1", "", "/", "a|b\n"]
            for word, at in attempts
        ),
    ]
    text = "".join(separator.join(row) + f"{separator}\n" for row in rows).encode()
    jobs = query.parse([Reply(0, text)])
    assert [(job.state, job.restarts, job.name) for job in jobs] == [
        ("completed", 0, "a|b\n"),
        ("cancelled", 1, "a|b\n"),
    ]
    with pytest.raises(SchedulerError):
        query.parse([Reply(0, text[:-20])])


@pytest.mark.parametrize(
    ("state", "health"),
    [
        ("MIXED+DRAIN", ("up", False)),
        ("IDLE*", ("down", False)),
        ("MIXED+CLOUD+NOT_RESPONDING", ("down", False)),
        ("IDLE+CLOUD+POWERED_DOWN", ("defined", True)),
        ("IDLE+POWER", ("defined", True)),
        ("FUTURE", ("defined", False)),
        ("IDLE+RESERVED", ("up", False)),
    ],
)
def test_node_states_and_long_names(state, health):
    name = "a-node-name-of-25-letters"
    node = machines.parse_node(
        "c",
        f"NodeName={name} CPUTot=8 AllocMem=0 State={state} Reason=x State=IDLE [root@1]".encode(),
    )
    assert (node.name, node.status, node.schedulable, node.reason) == (
        name,
        *health,
        "x State=IDLE",
    )
    assert (node.used_memory, node.memory) == (0, None)


@pytest.mark.parametrize("name", ["sckyzo-1.txt", "sckyzo-2.txt"])
def test_recorded_nodes_of_newer_versions(name):
    rows = machines.node_rows(sample(f"slurm/scontrol-show-node/{name}").read_bytes())
    nodes = [machines.parse_node("c", row) for row in rows]
    assert Counter(node.native_state for node in nodes) == {
        "IDLE+DYNAMIC_NORM": 15,
        "MIXED+DYNAMIC_NORM": 5,
    }
    assert all(node.schedulable and node.cpus and node.memory and node.queues for node in nodes)


def test_recorded_partitions():
    queues = machines.parse_partitions(
        "c", sample("slurm/scontrol-show-partition/ood-1.txt").read_text()
    )
    assert Counter(queue.up for queue in queues) == {True: 14, False: 1}
    assert (queues[0].name, queues[0].default, queues[0].max_time) == ("batch", True, 7 * 86_400)


def test_directives_stop_at_the_first_command():
    script = "#!/bin/sh\n#SBATCH -N2 -c 4 --mem-per-cpu 1G # why\n\n#SBATCH -a 1-9:2%3 -t 1-12\ntrue\n#SBATCH -p late\n"
    assert Slurm.directives(script, ["--gres=gpu:a100:2"]) == Options(
        nodes=2, cpus=4, memory=4 << 30, gpus=2, array="1-9:2", array_limit=3, time=36 * 3600
    )
    assert [values.limit_seconds(text) for text in ("90", "1:30", "UNLIMITED")] == [5400, 90, None]


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("/w/o-%A_%3a.%x%%", "/w/o-7_002.run%"),
        ("%N/%u", "/w/n1/me"),
        ("/w/slurm-9.out", "/w/slurm-7_2.out"),
        ("/w/\\%j", "/w/%j"),
    ],
)
def test_output_paths(pattern, path):
    task = {"id": "7_2", "parent": "7", "array_tasks": "2", "serial": "9", "nodes": "n[1-2]"}
    job = Job(
        cluster="c",
        name="run",
        user="me",
        state=JobState.RUNNING,
        workdir="/w",
        stdout=pattern,
        **task,
    )
    assert adapter().output_path(job, "stdout") == path


@pytest.mark.parametrize(
    ("status", "said", "verdict"),
    [
        (
            1,
            "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation",
            "unclear",
        ),
        (1, "sbatch: error: Transport endpoint is not connected", "unclear"),
        (137, "", "unclear"),
        (0, "Submitted batch job 1\nSubmitted batch job 2", "unclear"),
        (1, "sbatch: error: Unable to contact slurm controller (connect failure)", "not_sent"),
        (1, "sbatch: error: QOSMaxSubmitJobPerUserLimit", "full"),
        (1, "sbatch: error: QOSMaxWallDurationPerJobLimit", "refused"),
    ],
)
def test_receipts(status, said, verdict):
    assert adapter().read_receipt(Reply(status, b"", said.encode())).verdict == verdict
