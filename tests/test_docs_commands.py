"""Each shell example in the manual runs, line by line, against a real Slurm called `atlas`."""

import os
import re
import shlex
import signal
import subprocess

import pytest

from tests.conftest import require_programs, write_program
from tests.harness import COMMAND
from tests.labs.daemons import until
from tests.labs.sshd import make_key
from tests.manual import PAGES, blocks

EXAMPLES = {
    f"{name}-{number}": block
    for name, page in PAGES.items()
    for number, block in enumerate(blocks(page.read_text(), "sh"), 1)
    if "qherd " in block
}
ENDLESS = re.compile(r"--watch|--follow|qherd agent")
# The test makes no process for this one to end.
REFUSED = {"qherd evict": "no alien with"}
USERS_PROGRAMS = {
    "job.sh": "#SBATCH --time=5\necho done",
    "runs/job.sh": "echo done",
    "run-db": "exec sleep 600",
    "scheduler": "echo 1 > port; exec sleep 600",
    "worker": "exec sleep 600",
    **{f"bin/{name}": "true" for name in ("python", "make", "module", "pg_isready")},
}


@pytest.fixture
def reader(qherd, slurm, start_sshd):
    """Someone who can `ssh atlas`, and has the files that the examples name."""
    require_programs("curl")
    sshd = start_sshd(alias="atlas", env={"SLURM_CONF": slurm.conf})
    sshd.config.write_text(sshd.client_config().replace("Host atlas", "Host *"))
    for home in (sshd.home, qherd.cwd):
        for name, body in USERS_PROGRAMS.items():
            write_program(home / name, body)
    (sshd.home / ".profile").write_text('PATH="$HOME/bin:$PATH"\n')
    keys = qherd.cwd.parent / ".ssh"
    keys.mkdir()
    for kind in ("ed25519", "rsa", "ecdsa"):
        make_key(keys / f"id_{kind}", "", "-t", kind)
    write_program(qherd.cwd / "bin/qherd", f'exec {shlex.join(COMMAND)} "$@"')
    qherd.env |= {"PATH": f"{qherd.cwd}/bin:{qherd.env['PATH']}", "SLURM_CONF": str(slurm.conf)}
    qherd.env["BROWSER"] = "true"
    yield sshd
    if qherd.client.is_running() and (active := qherd.client.work(state="active")):
        qherd.client.cancel(active)


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_example_runs(example, qherd, reader):
    block = EXAMPLES[example].replace("\\\n", "")
    clusters = {} if "qherd add atlas" in block else {"atlas": {"ssh": "atlas"}}
    if "-c farm" in block:
        clusters["farm"] = {"hosts": ["ws1"], "probe": "agent"}
    defaults = {"ssh_config": str(reader.config), "interval": "1s"}
    qherd.configure(defaults=defaults, clusters=clusters)
    qherd.start()
    for line in re.findall(r".*\bqherd .*", block.replace("http://127.0.0.1:8642", qherd.url)):
        status, said = run(line, qherd)
        refusal = next((words for start, words in REFUSED.items() if start in line), None)
        assert (status != 0 and refusal in said) if refusal else status == 0, (line, said)


def run(line, qherd):
    """One that would go on for ever is interrupted once it has printed something."""
    log = qherd.cwd.parent / "said"
    with log.open("wb") as output:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        shell = subprocess.Popen(
            ["bash", "-c", line], env=qherd.env, cwd=qherd.cwd, process_group=0, **pipes
        )
    if ENDLESS.search(line):
        until(log.read_bytes)
        os.killpg(shell.pid, signal.SIGTERM)
    status = shell.wait()
    return (0 if status == -signal.SIGTERM else status), log.read_text()
