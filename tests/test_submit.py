"""Submitting to a real Slurm over a real sshd."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from qherd import Request
from qherd.model.errors import Invalid
from tests.conftest import write_program
from tests.labs.daemons import until

SBATCH = shutil.which("sbatch")


def field(slurm, job, name):
    return slurm.run("squeue", "-ht", "all", "-j", job, "-O", f"{name}:0").removesuffix("\n")


def test_wait_prints_the_output_and_exits_as_the_job_did(qherd, sshd):
    qherd.watch(sshd, interval=None)
    assert qherd.run("submit", "-c", "lab", "--wait", "--", "echo", "hi").stdout == "hi\n"
    assert (
        "w2 failed; exit 3"
        in qherd.run("submit", "--wait", "--", "sh", "-c", "exit 3", status=3).stderr
    )
    work = qherd.json("work")[0]
    assert (work["id"], work["kind"], work["state"], work["exit_code"]) == (
        "w2",
        "job",
        "failed",
        3,
    )
    qherd.run("wait", "w1")
    qherd.run("wait", "w1", "w2", status=1)


def test_a_script_keeps_its_lines_and_options_override_them(qherd, slurm, sshd):
    qherd.watch(sshd)
    (qherd.cwd / "job.sh").write_bytes(
        b"#!/bin/sh\r\n#SBATCH --comment='my own' -p debug\r\n#SBATCH -t 5 -c 3 -H\r\n"
        b"#SBATCH -o out-%x-%j.txt -e err.txt\r\n# caf\xe9\r\necho $X; echo oops >&2\r\n"
    )
    options = [
        "--time=7m",
        "--memory=1.5G",
        "--gpus=2",
        "-A",
        "proj",
        "-e",
        "X=a,b c",
        "--native",
        "--nice=5",
    ]
    plan = qherd.run("submit", "--dry-run", *options, "job.sh").stdout
    assert "--time=7" in plan and "#SBATCH -t 5" in plan and qherd.json("work") == []
    job = qherd.json("submit", *options, "job.sh")["job"]
    names = ("Name", "Comment", "Partition", "TimeLimit", "NumCPUs", "MinMemory", "Account", "Nice")
    assert [field(slurm, job, name) for name in names] == [
        *("job.sh", "my own", "debug", "7:00", "3", "1.50G", "proj", "5")
    ]
    assert qherd.client.show("w1").work.directory == field(slurm, job, "WorkDir") == str(sshd.home)
    assert "has written nothing" in qherd.run("logs", "w1", status=1).stderr
    qherd.run("release", "w1")
    assert qherd.run("logs", "-f", "w1").stdout == "a,b c\n"
    assert qherd.run("logs", "--stderr", "w1").stdout == "oops\n"
    assert (sshd.home / f"out-job.sh-{job}.txt").exists()
    assert (sshd.home / ".qherd/staging").stat().st_mode & 0o077 == 0


def test_directories_and_remote_scripts_with_odd_names(qherd, sshd):
    odd = "-a 'b\" $(touch pwned)\nc%j"
    (sshd.home / "base" / odd).mkdir(parents=True)
    (sshd.home / "base" / odd / "-run it.sh").write_text('#!/bin/sh\nprintf %s "$PWD $CALLERS"\n')
    qherd.watch(sshd, workdir="~/base")
    script = f"lab:{odd}/-run it.sh"
    assert (
        qherd.run("submit", "--wait", script, env={"CALLERS": "x"}).stdout == f"{sshd.home}/base "
    )
    work = qherd.json("submit", "--wait", "--chdir=~", "--", "pwd")
    assert qherd.run("logs", work["id"]).stdout == f"{sshd.home}\n"
    (sshd.home / "base" / odd).rename(sshd.home / "base" / odd[:-2])
    assert (
        qherd.run("submit", "--wait", f"--chdir={odd[:-2]}", "--", "pwd").stdout
        == f"{sshd.home}/base/{odd[:-2]}\n"
    )
    assert "nowhere" in qherd.run("submit", "--chdir=nowhere", "--", "true", status=1).stderr
    assert "has no file" in qherd.run("submit", "lab:missing.sh", status=1).stderr
    assert not list(sshd.home.rglob("pwned"))


def test_a_refusal_shows_the_schedulers_words_and_stops_no_other(qherd, slurm, sshd):
    client = qherd.watch(sshd)
    assert (
        "Invalid partition name" in qherd.run("submit", "-q", "nope", "--", "true", status=1).stderr
    )
    works = client.submit_many(
        [Request(command=("true",), queue=q) for q in ("maint", "nope", "maint")]
    )
    assert [(work.state == "refused", bool(work.job)) for work in works] == [
        (False, True),
        (True, False),
        (False, True),
    ]
    with pytest.raises(Invalid, match=r"request 2: .*--wait"):
        client.submit_many(
            [Request(command=("true",)), Request(script="#!/bin/sh\n#SBATCH --wait\n")]
        )
    assert len(client.work()) == 4


@pytest.mark.parametrize(
    "wrapper",
    [
        'echo Welcome to Cluster 5; echo "--> Verifying /home1/03872/u...OK"; {} "$@"; echo 12345',
        'echo 777; {} --parsable "$@"; echo 888',
        '{} "$@" >/dev/null',
        '{} "$@" >&2; exit 1',
        '{} "$@" >/dev/null; echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1',
        '{} "$@" >/dev/null; echo "quota check failed" >&2; exit 1',
    ],
)
def test_the_id_is_right_whatever_a_wrapper_says(qherd, slurm, sshd, tmp_path, wrapper):
    client = qherd.watch(
        sshd, commands={"sbatch": write_program(tmp_path / "sbatch", wrapper.format(SBATCH))}
    )
    before = slurm.states().keys()
    work = client.submit(["true"], queue="maint")
    assert slurm.states().keys() - before == {work.job}


def test_a_key_makes_repeats_one_job(qherd, slurm, sshd):
    client = qherd.watch(sshd)
    before = slurm.states().keys()
    with ThreadPoolExecutor(8) as pool:
        works = list(pool.map(lambda _: client.submit(["true"], key="once"), range(8)))
    client.wait(works[0])
    qherd.kill()
    qherd.start()
    again = qherd.json("submit", "--key", "once", "--", "true")
    assert {work.id for work in works} == {again["id"]} and slurm.states().keys() - before == {
        again["job"]
    }


def test_retries_rerun_only_what_failed(qherd, sshd):
    client = qherd.watch(sshd, interval="300ms")
    flaky = 'echo x >> runs$QHERD_TASK_ID; [ "$QHERD_TASK_ID" = 1 ] || [ $(wc -l < runs$QHERD_TASK_ID) = 2 ]'
    works = [
        client.submit(["sh", "-c", flaky], retries=5),
        client.submit(["sh", "-c", flaky], retries=5, array="1-3"),
        client.submit(["sh", "-c", "echo x >> never; false"], retries=1),
    ]
    follower = client.submit(["true"], after=works[0])
    ends = client.wait([*works, follower])
    assert [(end.state, end.work.attempt) for end in ends] == [
        *(("completed", 2), ("completed", 2), ("failed", 2), ("completed", 1))
    ]
    assert ends[1].work.states == {"completed": 3}
    runs = [
        (sshd.home / name).read_text().count("x") for name in ("runs", "runs1", "runs2", "never")
    ]
    assert runs == [2, 1, 2, 2]


def test_actions_report_each_job_and_take_one_call(qherd, slurm, sshd, tmp_path):
    calls = tmp_path / "calls"
    scancel = write_program(
        tmp_path / "scancel", f'echo x >> {calls}; [ -e {tmp_path}/deaf ] || exec scancel "$@"'
    )
    qherd.watch(sshd, interval=None, commands={"scancel": scancel})
    ended = slurm.wait_for(slurm.sbatch(script="true"), "COMPLETED")
    refs = [f"lab:{job}" for job in (slurm.sbatch("-H"), slurm.sbatch("-H"), ended, "999999")]
    results = qherd.json("cancel", *refs, "w99", "nonsense", status=1)
    assert [result["ok"] for result in results] == [True, True, False, False, False, False]
    assert "already completed" in results[2]["detail"] and calls.read_text() == "x\n"
    assert qherd.json("show", refs[0])["state"] == "cancelled"

    (tmp_path / "deaf").touch()
    survivor = slurm.sbatch("-H")
    assert "it is still held" in qherd.run("cancel", f"lab:{survivor}", status=1).stderr


def test_a_filter_shows_its_matches_and_asks(qherd, slurm, sshd):
    client = qherd.watch(sshd, max_jobs=2)
    names = ("keep", "drop-1", "drop-2", "drop-3")
    works = client.submit_many(
        [Request(command=("true",), name=name, queue="maint") for name in names]
    )
    assert "max_jobs of 2" in works[3].reason
    declined = qherd.run("cancel", "--name", "drop-*", input="n\n", status=1)
    assert all(name in declined.stderr for name in names[1:]) and "keep" not in declined.stderr
    assert "Cancel these 3?" in declined.stderr
    qherd.run("cancel", "--name", "drop-*", status=1)
    assert len(client.work(state="active")) == 4
    qherd.run("cancel", "--name", "drop-*", input="y\n")
    assert [work.state for work in client.work()] == ["cancelled"] * 3 + ["pending"]
    assert "filter" in qherd.run("cancel", status=2).stderr


def test_followers_of_a_log_share_their_reads(qherd, slurm, sshd):
    client = qherd.watch(sshd, interval="1h")
    job = slurm.sbatch(
        script=f"seq 2000000; until [ -e {sshd.home}/go ]; do sleep 0.1; done; echo end"
    )
    expected = subprocess.check_output(["seq", "2000000"])
    path = slurm.work / f"slurm-{job}.out"
    until(lambda: path.exists() and path.stat().st_size == len(expected))
    assert b"".join(client.logs(f"lab:{job}")) == expected
    sessions = sshd.logged("Starting session")
    with ThreadPoolExecutor(20) as pool:
        tails = set(pool.map(lambda _: client.read_output(f"lab:{job}", -8).data, range(100)))
    assert tails == {b"2000000\n"} and sshd.logged("Starting session") - sessions < 10
    follower = client.logs(f"lab:{job}", follow=True, offset=-8)
    assert next(follower) == b"2000000\n"
    (sshd.home / "go").touch()
    slurm.wait_for(job, "COMPLETED")
    client.poll("lab")
    assert b"".join(follower) == b"end\n"


def test_inputs_go_first_and_outputs_come_back(qherd, sshd):
    qherd.watch(sshd)
    odd = "-a b'$(c)\n\\n.bin"
    (qherd.cwd / "data/deep").mkdir(parents=True)
    (qherd.cwd / "data/deep" / odd).write_bytes(payload := os.urandom(5 << 20))
    write_program(qherd.cwd / "tool", 'mkdir -p out; cp data/deep/* out/; cat note > "-sum mary"')
    (qherd.cwd / "note").write_text("first")
    submit = [
        "submit",
        "--input=data",
        "--input=tool",
        "--input=note",
        "--output=out",
        "--output=-sum mary",
    ]
    qherd.run(*submit, "--", "./tool")
    assert (qherd.cwd / "out" / odd).read_bytes() == payload

    (qherd.cwd / "note").write_text("second")
    assert "different note" in qherd.run(*submit, "--", "./tool", status=1).stderr
    assert (sshd.home / "note").read_text() == "first"
    assert (
        "left no lost"
        in qherd.run(*submit, "--overwrite", "--output=lost", "--", "./tool", status=1).stderr
    )
    assert [(qherd.cwd / name).read_text() for name in ("-sum mary", "-sum mary.~1~")] == [
        "second",
        "first",
    ]
    assert (
        not list(sshd.home.glob(".qherd-upload*")) and len(list((qherd.cwd / "out").iterdir())) == 1
    )
    assert "not a readable" in qherd.run("submit", "--input=nothing", "--", "true", status=2).stderr
    assert (
        "inside the working" in qherd.run("submit", "--output=../x", "--", "true", status=2).stderr
    )


def test_work_goes_where_there_is_room_and_waits_while_nothing_is_up(
    qherd, slurm, sshd, start_slurm, start_sshd
):
    spare = start_slurm()
    other = start_sshd(env={"SLURM_CONF": spare.conf})
    qherd.configure(
        defaults={"interval": "300ms"}, clusters={"lab": sshd.settings, "spare": other.settings}
    )
    slurm.wait_for(slurm.sbatch("-N2", "--exclusive"), "RUNNING")
    client = qherd.start()
    assert "which cluster?" in qherd.run("submit", "--", "true", status=2).stderr
    work = qherd.json("submit", "-c", "any", "--", "true")
    assert work["cluster"] == "spare" and "spare/batch has room now" in work["route"]
    assert (
        "has no node with 99 CPUs"
        in qherd.run("submit", "-c", "any", "--cpus=99", "--", "true", status=2).stderr
    )
    assert (
        client.submit(["true"], cluster="spare", queues=["debug", "batch"], time="1h").queue
        == "batch"
    )

    held = client.submit(["true"], cluster=["lab", "spare"], queue="maint")
    assert (held.state, held.reason) == ("waiting", "lab/maint is not up; spare/maint is not up")
    spare.run("scontrol", "update", "PartitionName=maint", "State=UP")
    [end] = client.wait(held)
    assert (end.state, end.work.cluster) == ("completed", "spare")


def test_a_sites_submit_limit_feeds_jobs_in_as_room_appears(qherd, start_slurm, start_sshd):
    slurm = start_slurm(accounting=True, AccountingStorageEnforce="limits")
    user = slurm.run("id", "-un").strip()
    slurm.run("sacctmgr", "-i", "add", "user", user, "account=root", check=False)
    slurm.run("sacctmgr", "-i", "modify", "user", user, "set", "MaxSubmitJobs=2")
    until(lambda: "MaxSubmitJobs=2" in slurm.run("scontrol", "show", "assoc_mgr"))
    sshd = start_sshd(env={"SLURM_CONF": slurm.conf})
    client = qherd.watch(sshd)
    wait = ("sh", "-c", "until [ -e go ]; do sleep 0.1; done")
    works = client.submit_many([Request(command=wait)] * 5)
    assert [bool(work.job) for work in works] == [True, True, False, False, False]
    assert "AssocMaxSubmitJobLimit" in works[4].reason
    (sshd.home / "go").touch()
    assert {end.state for end in client.wait(works)} == {"completed"} and len(slurm.states()) == 5
