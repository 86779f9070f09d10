"""`max_jobs` on a real Slurm."""

import shutil

from qherd import Request
from tests.conftest import write_program


def test_1000_jobs_all_run_through_a_window_of_50(qherd, slurm, sshd, tmp_path):
    # Only a submission adds a job, so counting after each one sees every peak.
    count = f"squeue -h -o %i | wc -l >> {tmp_path}/counts"
    sbatch = write_program(tmp_path / "sbatch", f'{shutil.which("sbatch")} "$@" && {count}')
    client = qherd.watch(sshd, interval=None, max_jobs=50, commands={"sbatch": sbatch})
    slurm.run("scontrol", "update", "PartitionName=batch", "State=DOWN")
    commands = (("sh", "-c", f"echo {number} >> runs") for number in range(1000))
    works = client.submit_many(
        [Request(command=c, native=("--output=/dev/null",)) for c in commands]
    )
    assert [bool(work.job) for work in works] == [True] * 50 + [False] * 950
    slurm.run("scontrol", "update", "PartitionName=batch", "State=UP")
    assert {end.state for end in client.wait(works)} == {"completed"}
    assert sorted(map(int, (sshd.home / "runs").read_text().split())) == list(range(1000))
    assert max(map(int, (tmp_path / "counts").read_text().split())) == 50
    assert (
        "more than the max_jobs"
        in qherd.run("submit", "--array=1-51", "--", "true", status=2).stderr
    )
