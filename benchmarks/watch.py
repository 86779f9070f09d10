"""Polling and listing, beside Slurm's own commands: `python -m benchmarks.watch [JOBS...]`.

Filling the large lab takes some minutes, so labs are kept in the temporary directory for a day.
"""

import compileall
import contextlib
import itertools
import shlex
import shutil
import sys
import tempfile
import time
from pathlib import Path

import qherd as qherd_package
from benchmarks.load import fill
from benchmarks.measure import medians, peak_megabytes, report, run, seconds
from qherd.config import ClusterSettings
from qherd.model.observation import Scope
from qherd.model.units import now
from qherd.schedulers.slurm import Slurm as Adapter
from tests.conftest import running_qherd, running_sshd
from tests.labs.slurm import Slurm

JUDGED_AT = 50_000
QHERD = Path(sys.executable).with_name("qherd")


@contextlib.contextmanager
def filled_lab(jobs):
    root = Path(tempfile.gettempdir(), "qherd-labs", str(jobs))
    if root.exists() and time.time() - (root / "port").stat().st_mtime > 86_400:
        shutil.rmtree(root)
    lab = Slurm(root, nodes=max(jobs // 10, 100))
    try:
        fill(lab.start(), jobs)
        yield lab
    finally:
        lab.stop()


@contextlib.contextmanager
def watched_lab(jobs):
    with (
        filled_lab(jobs) as lab,
        running_sshd(env={"SLURM_CONF": lab.conf}) as sshd,
        running_qherd() as qherd,
    ):
        client = qherd.watch(sshd, interval="1h")
        assert client.jobs("lab", all=True, limit=0, fresh=True).total == jobs
        yield lab, sshd, qherd


def poll_script():
    """The very commands of a full poll, with nothing around them."""
    commands = Adapter("lab", "", None, ClusterSettings()).observe(Scope.EVERYTHING, now()).commands
    words = (["env", *map("=".join, c.env.items()), *c.argv] for c in commands)
    return "; ".join(map(shlex.join, words))


def measure(jobs):
    with watched_lab(jobs) as (lab, sshd, qherd):
        client = qherd.client
        waiting = [job.id for job in client.jobs("lab", all=True, state="held", limit=jobs // 100)]
        limits = itertools.count(int(time.time()) % 1000 + 1)

        def poll():
            minutes = next(limits)
            lab.run("scontrol", "update", f"JobId={','.join(waiting)}", f"TimeLimit={minutes}")
            client.jobs("lab", all=True, limit=0, fresh=True)
            assert client.show(f"lab:{waiting[-1]}").job.job.time_limit == minutes * 60
            return qherd.cluster().poll_seconds

        script = poll_script()
        [master] = qherd.masters()
        control = next(word for word in master.cmdline() if word.startswith("ControlPath="))
        ssh = ["ssh", "-F", sshd.config, "-o", control, "lab", script]
        times = medians(
            7,
            poll=poll,
            over_ssh=lambda: seconds(lambda: run(ssh, lab.env)),
            in_place=lambda: seconds(lambda: run(["sh", "-c", script], lab.env)),
        )
        listing = [QHERD, "jobs", "--all", "--limit", "50"]
        times |= medians(
            11,
            listing=lambda: seconds(lambda: run(listing, qherd.env)),
            squeue=lambda: seconds(lambda: run(["squeue"], lab.env)),
        )
        as_json = seconds(lambda: run(["squeue", "--json"], lab.env))
        peak = peak_megabytes(qherd.server.pid)

    def target(**bound):
        return bound if jobs == JUDGED_AT else {}

    print(f"{jobs:,} jobs on {lab.nodes:,} nodes")
    report("repeat poll with 1% changed, stored", times["poll"], " s")
    report("its bare commands, over the same SSH connection", times["over_ssh"], " s")
    report("its bare commands, on the login node", times["in_place"], " s")
    report("squeue --json", as_json, " s")
    report("qherd jobs --all --limit 50", times["listing"], " s")
    report("squeue", times["squeue"], " s")
    report("poll / bare over SSH", times["poll"] / times["over_ssh"], "x", **target(at_most=1.3))
    report("poll / bare on the node", times["poll"] / times["in_place"], "x", **target(at_most=1.3))
    report("squeue --json / poll", as_json / times["poll"], "x", **target(at_least=10))
    report("squeue / qherd jobs", times["squeue"] / times["listing"], "x", **target(at_least=5))
    report("server's peak memory", peak, " MB", **target(at_most=200))


if __name__ == "__main__":
    # As an installation would have it.
    compileall.compile_dir(Path(qherd_package.__file__).parent, quiet=1)
    for size in map(int, sys.argv[1:] or (1000, JUDGED_AT)):
        measure(size)
