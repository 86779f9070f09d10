"""Submitting in bulk, beside loops of sbatch: `python -m benchmarks.submit`."""

import shlex

from benchmarks.measure import medians, report, run, seconds
from qherd import Request
from tests.conftest import running_qherd, running_slurm, running_sshd

JOBS = 500
# The jobs wait in a queue that is down, so that running them takes no time from submitting.
SCRIPT = "#!/bin/sh\n#SBATCH --partition=maint\ntrue\n"


def main():
    with (
        running_slurm() as lab,
        running_sshd(env={"SLURM_CONF": lab.conf}) as sshd,
        running_qherd() as qherd,
    ):
        client = qherd.watch(sshd, interval=None)
        qherd.wait_status("ok")
        script = sshd.home / "job.sh"
        script.write_text(SCRIPT)

        def loop(*command):
            text = f"for _ in $(seq {JOBS}); do {shlex.join(map(str, command))}; done"
            took = seconds(lambda: run(["sh", "-ec", text], lab.env, cwd=sshd.home))
            lab.clear()
            return took

        def bulk():
            works = []
            took = seconds(
                lambda: works.extend(client.submit_many([Request(script=SCRIPT)] * JOBS))
            )
            assert len({work.job for work in works} & lab.states().keys()) == JOBS
            client.cancel(works)
            return took

        times = medians(5, bulk=bulk, in_place=lambda: loop("sbatch", script))
        over_ssh = loop("ssh", "-nF", sshd.config, "lab", "sbatch", script)
    print(f"{JOBS} jobs")
    report("Client.submit_many, until all have their ids", times["bulk"], " s")
    report("a loop of sbatch on the login node", times["in_place"], " s")
    report("a loop of ssh HOST sbatch", over_ssh, " s")
    report("ssh loop / qherd", over_ssh / times["bulk"], "x", at_least=10)
    report("qherd / sbatch loop", times["bulk"] / times["in_place"], "x", at_most=1.5)


if __name__ == "__main__":
    main()
