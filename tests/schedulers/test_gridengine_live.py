"""What is peculiar to Grid Engine, on a real one."""

import json
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

from qherd.model.errors import SchedulerError
from qherd.model.job import JobState
from qherd.model.request import Action, Verdict
from qherd.model.units import now
from tests.labs.daemons import until
from tests.schedulers.test_gridengine import adapter
from tests.sites import gridengine
from tests.sites.driver import driving, submission

SLEEP = "#!/bin/sh\nsleep 100\n"
HELD = {"native": ("-h",)}


@pytest.fixture(scope="module")
def site():
    with gridengine.running() as running:
        yield running


@pytest.fixture
def grid(site):
    with driving(site) as driver:
        yield driver
    site.lab.run("qdel", "-u", "root", check=False)
    until(lambda: not site.lab.run("qstat"), pause=0.2)


def run_held(grid, script, **fields):
    """The job as it was listed, and its outcome."""
    listed = grid.wait(grid.submit(script, **HELD, **fields), JobState.HELD)
    assert grid.act(Action.RELEASE, listed.id) == {}
    return listed, grid.outcome(listed)


def test_the_first_poll_shows_why_a_job_is_in_error_and_release_retries_it(grid, site):
    number = grid.submit("#!/bin/sh\n#$ -o missing/out\necho mended\n")
    until(lambda: "Eqw" in site.lab.run("qstat"), pause=0.2)
    job = grid.parts(number)[number]
    assert (job.state, job.native_state) == (JobState.HELD, "Eqw")
    assert job.reason.startswith("can't open output file")
    assert job.reason in grid.backend.explain(job)

    (site.home / "missing").mkdir()
    assert grid.act(Action.RELEASE, number) == {}
    until(lambda: grid.outcome(job).state is JobState.COMPLETED)
    assert Path(grid.output(job)).read_text() == "mended\n"


def test_a_parallel_job_is_one_job_with_its_whole_request(grid):
    options = {"cpus": 3, "gpus": 1, "memory": 3 << 30, "time": 600, "account": "grant"}
    job = grid.wait(grid.submit(SLEEP, options=options), JobState.RUNNING)
    assert (job.cpus, job.gpus, job.memory, job.account) == (3, 1, 3 << 30, "grant")
    assert job.deadline_at == job.started_at + timedelta(seconds=600)
    assert abs(now() - job.submitted_at) < timedelta(minutes=1)
    assert abs(now() - job.started_at) < timedelta(minutes=1)

    grid.observe()
    seen = grid.observe()
    [queue], [node] = seen.queues, seen.nodes
    assert len(seen.jobs) == 1
    assert (queue.cpus, queue.idle_cpus, queue.running, queue.max_time) == (4, 1, None, 48 * 3600)
    assert (node.used_cpus, node.gpus, node.used_gpus) == (3, 4, 1)


def test_scattered_tasks_are_held_and_cancelled(grid):
    number = grid.submit(SLEEP, options={"array": "1-9", "array_limit": 1})
    first = grid.wait(f"{number}.1", JobState.RUNNING)
    assert grid.act(Action.HOLD, grid.backend.part_id(number, "2-4,8")) == {}
    [held] = [job for job in grid.parts(number).values() if job.state is JobState.HELD]
    assert held.tasks == 4
    complaints = grid.act(Action.CANCEL, held.id, "99999", f"{number}.77")
    assert complaints.keys() == {"99999", f"{number}.77"}
    assert sum(job.tasks for job in grid.parts(number).values()) == 5
    until(Path(grid.output(first)).exists)


def test_variables_and_the_interpreter_line_are_heeded_although_the_queue_uses_csh(grid):
    env = {"ODD": 'a,b=c "q" \\n $HOME\né\t ', "EMPTY": "", "PYTHONPATH": "/opt/x"}
    script = f"#!{sys.executable} -I\nimport json, os\nprint(json.dumps(dict(os.environ)))\n"
    listed, outcome = run_held(grid, script, env=env)
    assert outcome.state is JobState.COMPLETED
    assert outcome.submitted_at == listed.submitted_at
    assert json.loads(Path(grid.output(listed)).read_text()).items() >= env.items()
    assert "/opt/x" not in repr(listed) + " ".join(grid.run(grid.backend.describe(grid.sent)))


def test_the_callers_environment_is_inherited(grid):
    inherited = {"FROM_CALLER": "yes", "PATH": "/usr/bin:/bin:/mine"}
    listed, _ = run_held(grid, '#!/bin/sh\necho "$FROM_CALLER $PATH"', inherited=inherited)
    said, path = Path(grid.output(listed)).read_text().split()
    assert said == "yes"
    assert path.endswith("/usr/bin:/bin:/mine")


def test_a_shell_script_gets_its_profile_unless_that_could_undo_a_variable(grid, site):
    (site.home / ".profile").write_text("export LANG=from-profile\n")
    for env, said in (({"A": "1"}, "from-profile\n"), ({"LANG": "C"}, "C\n")):
        listed, _ = run_held(grid, "#!/bin/sh\necho $LANG\n", env=env)
        assert Path(grid.output(listed)).read_text() == said
    (site.home / ".profile").unlink()


def test_a_rescheduled_job_is_not_taken_for_another(grid):
    script = '#!/bin/sh\n[ "$RESTARTED" = 1 ] || exit 99\n'
    listed, outcome = run_held(grid, script)
    assert (outcome.state, outcome.restarts) == (JobState.COMPLETED, 1)
    assert outcome.submitted_at in (None, listed.submitted_at)


def test_a_script_keeps_its_own_name_directory_and_files(grid, site):
    (site.home / "own/logs").mkdir(parents=True)
    script = f"#!/bin/sh\npwd\n#$ -N a<b>&c -wd {site.home}/own\n#$ -j y -o logs/\necho oops >&2\n"
    listed, _ = run_held(grid, script)
    assert listed.name == "a<b>&c"
    unlisted = replace(listed, workdir=None, stdout=None, stderr=None)
    assert adapter().as_submitted(unlisted, grid.sent) == listed
    assert grid.output(listed) == grid.output(listed, "stderr")
    assert Path(grid.output(listed)).read_text() == f"{site.home}/own\noops\n"


def test_a_time_limit_is_told_from_a_failure(grid):
    assert run_held(grid, SLEEP, options={"time": 1})[1].state is JobState.TIMEOUT
    _, failed = run_held(grid, "#!/bin/sh\nexit 3\n")
    assert (failed.state, failed.exit_code) == (JobState.FAILED, 3)


def test_many_outcomes_are_read_in_one_pass(grid):
    numbers = [grid.submit("#!/bin/sh\n", **HELD) for _ in range(6)]
    listed = grid.observe().jobs
    grid.act(Action.RELEASE, *numbers)
    until(lambda: len(grid.run(grid.backend.outcomes(listed))) == 6, pause=0.3)
    assert {job.id for job in grid.run(grid.backend.outcomes(listed))} == set(numbers)


def test_a_dependency_is_named(grid):
    first = grid.submit(SLEEP, **HELD)
    second = grid.wait(grid.submit(SLEEP, after_any=(first,)), JobState.HELD)
    assert second.dependency == first
    assert first in grid.backend.explain(second)


def test_a_lost_answer_is_settled_by_the_scripts_path(grid, site):
    number = grid.submit(SLEEP, **HELD)
    (site.home / ".qherd/staging" / grid.sent.token / ".status").unlink()
    [receipt] = grid.run(grid.backend.settle([grid.sent.token], now()))
    assert (receipt.verdict, receipt.job) == (Verdict.ACCEPTED, number)


def test_a_submit_limit_is_not_a_refusal(grid, site):
    grid.submit(SLEEP, **HELD)
    site.lab.change_global(max_u_jobs=1)
    try:
        [receipt] = grid.run(grid.backend.submit([submission(SLEEP, site.home)]))
    finally:
        site.lab.change_global(max_u_jobs=0)
    assert receipt.verdict is Verdict.FULL


def test_a_queue_is_down_while_its_only_host_is_disabled(grid, site):
    grid.run(grid.backend.set_offline([site.node], "memory test"))
    try:
        seen = grid.observe()
    finally:
        grid.run(grid.backend.set_offline([site.node], None))
    assert (seen.queues[0].up, seen.queues[0].reason) == (False, "disabled")
    assert not seen.nodes[0].schedulable
    assert grid.observe().queues[0].up


def test_every_call_of_a_program_takes_its_configured_path(site):
    wrapper = site.home / "my qstat"
    wrapper.write_text('#!/bin/sh\necho "$1" >>"$HOME/calls"\nexec qstat "$@"\n')
    wrapper.chmod(0o755)
    with driving(site, commands={"qstat": "~/my qstat"}) as grid:
        number = grid.submit(SLEEP, **HELD)
        assert grid.parts(number)[number].workdir == str(site.home)
        grid.act(Action.CANCEL, number)
    assert "-j" in (site.home / "calls").read_text().split()


def test_a_frozen_master_fails_the_poll(site):
    with driving(site, timeout=3) as grid:
        grid.observe()
        with site.outage(), pytest.raises(SchedulerError, match="did not finish"):
            grid.observe()
        assert grid.observe().queues
