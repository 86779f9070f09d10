"""Inputs to start from: what the labs, the stand-ins and this machine really print."""

import getpass
import importlib
import re
import subprocess
from datetime import timedelta
from unittest import mock

from qherd.machines import scripts
from qherd.model.job import JobState
from qherd.model.observation import Scope
from qherd.model.request import Action
from qherd.model.units import now
from qherd.schedulers import SCHEDULERS
from qherd.transport.script import Step
from tests import reports
from tests.fuzz.targets import BETWEEN_PARTS, conversation, fixed_frame, fixed_separator
from tests.sites.driver import driving

_SCRIPTS = (
    "#SBATCH -J a -N2 -c 4 --mem-per-cpu 1G # why\n#SBATCH -a 1-9:2%3 -t 1-12 -o 'o %j'\n"
    "#SBATCH --gres=gpu:a100:2 --export=A,B -d afterok:1 --mem=1.5G\ntrue\0--gpus=1",
    "#PBS -N a -q b@c -l select=2:ncpus=4:mem=1gb,place=scatter -l walltime=1:00:00\n"
    "#PBS -J 1-9:2%3 -W depend=afterok:1\ntrue\0-v\0A=1",
    "#PBS -l nodes=2:ppn=8:gpus=1:fast+n7,pmem=2gb -t 1-9%2 -d /w\ntrue",
    "#$ -N a -pe smp 4-8 -l h_rt=1:0:0,h_vmem=1.5G,gpu=1 -q a@b,c\n#$ -t 1-9:2 -tc 3 -j y -o h:/o",
    '#BSUB -J "a[1-9]%2" -n 8,16 -W 1:30 -M 2GB\n#BSUB -R "span[ptile=4] rusage[mem=1GB]" -gpu num=2',
)
_VALUES = "1h30m 2-12:00:00 1.5GiB 512M 1-9:2,20 7 n[01-64],gpu7 r[1-2]n[1,3-5].x ::1".split()


def seeds(target):
    if target in SCHEDULERS:
        return list(_conversations(target))
    if target == "framing":
        script = fixed_frame().script("echo a banner", [Step("echo a; false"), Step("echo b >&2")])
        done = _shell(script)
        return [done.stdout + BETWEEN_PARTS + done.stderr]
    if target == "probe":
        return [_shell(scripts.probe().encode()).stdout, reports.report(reports.process(7))]
    texts = {
        "directives": [f"#!/bin/sh\n{script}" for script in _SCRIPTS],
        "inventory": ["n[01-04] # a rack\nimport 1\n\0gpu7\nimport 2\n\0r[1-2]n[1,3-5].x\n"],
        "values": _VALUES,
    }
    return [text.encode() for text in texts[target]]


def _shell(script):
    return subprocess.run(["sh"], input=script, capture_output=True)


def _conversations(kind):
    with importlib.import_module(f"tests.sites.{kind}").running() as site, fixed_separator():
        with driving(site) as lab:
            yield from _life_of_jobs(lab, "-H" if kind in ("slurm", "lsf") else "-h")
        if kind in ("pbs", "torque"):
            with driving(site, listing="light") as lab:
                lab.submit("#!/bin/sh\n", options={"array": "1-3"}, native=("-h",))
                yield conversation(["light", "poll"], _heard(lab, lab.observe))


def _life_of_jobs(lab, hold):
    backend = lab.backend
    survey = _heard(lab, lambda: lab.run(backend.connect()))
    adapter = backend._connection.scheduler
    survey = survey[-len(adapter.survey().commands) :]
    yield conversation(
        ["identify", "survey"], [*lab.run(backend.shell.run(adapter.identify().commands)), *survey]
    )
    sleeping = "#!/bin/sh\nexec sleep 60\n"
    with mock.patch.object(adapter, "read_receipt", wraps=adapter.read_receipt) as read:
        first = lab.submit(sleeping, options={"name": "first", "time": 600})
    yield conversation(["receipt"], read.call_args.args)
    array = lab.submit(sleeping, options={"array": "1-9"}, native=(hold,))
    running = lab.wait(first, JobState.RUNNING)
    poll = _heard(lab, lab.observe)
    yield conversation(["poll"], poll)
    yield conversation(["survey", "poll"], survey + poll)
    own = _heard(lab, lambda: lab.observe(Scope.OWN_JOBS))
    yield conversation(["own"], own)
    search = adapter.find([lab.sent.token], now() - timedelta(hours=1))
    yield conversation(["find"], _named(lab.run(backend.shell.run(search.commands))))
    yield conversation(["act"], _heard(lab, lambda: lab.act(Action.CANCEL, first, array, "999")))
    lab.outcome(running)
    yield conversation(["own", "own"], own + _heard(lab, lambda: lab.observe(Scope.OWN_JOBS)))
    outcomes = _heard(lab, lambda: lab.run(backend.outcomes([running])))
    yield conversation(["outcomes"], outcomes)
    yield conversation(["own", "outcomes"], own + outcomes)


def _heard(lab, action):
    shell, heard = lab.backend.shell, []
    run = shell.run

    async def listening(commands, **options):
        heard.extend(replies := await run(commands, **options))
        return replies

    with mock.patch.object(shell, "run", listening):
        action()
    return _named(heard)


def _named(replies):
    """As if the account were the one that the targets use."""
    user = re.compile(rb"\b%s\b" % getpass.getuser().encode())
    return [type(r)(r.status, user.sub(b"me", r.stdout), r.stderr) for r in replies]
