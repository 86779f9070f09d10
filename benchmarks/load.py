"""Fills a Slurm lab with jobs that cost no process."""

import subprocess

from tests.labs.slurm import SIMULATED_QUEUES

APPLICATIONS = ("train", "md_run", "wrf_forecast", "bwa_align", "cfd_mesh", "vasp_relax", "render")


def fill(slurm, jobs):
    """A fifth are bare allocations that run; the rest are held, deferred or dependent."""
    if len(slurm.states()) >= jobs:
        return
    running = jobs // 5
    # Two sallocs now and then pick the same port, and one fails before it submits.
    retry = ["sh", "-c", '"$@" 2>/dev/null || "$@" 2>/dev/null || "$@"', "sh"]
    _each(
        slurm,
        [*retry, "salloc", "-Q", "--no-shell", "--immediate=60"],
        (f"{_common(index)} -N 1 -n 16 --mem=32G" for index in range(running)),
    )
    anchor = slurm.run("squeue", "-h", "-t", "R", "-o", "%A").split()[0]
    waits = ("-n 4 --hold", "-n 8 --begin=now+30days", f"-n 32 --dependency=afterany:{anchor}")
    _each(
        slurm,
        ["sbatch", "-Q", "--wrap", "sleep 60"],
        (f"{_common(index)} {waits[index % 3]}" for index in range(running, jobs)),
    )


def _common(index):
    return (
        f"-p q{index % SIMULATED_QUEUES:02} -J {APPLICATIONS[index % 7]}_{index} "
        f"-A proj{index % 37:02} -t {index % 5 + 2}-0"
    )


def _each(slurm, command, option_lines):
    subprocess.run(
        ["xargs", "-L1", "-P4", *command],
        input="\n".join(option_lines).encode(),
        env=slurm.env,
        cwd=slurm.work,
        stdout=subprocess.DEVNULL,
        check=True,
    )
