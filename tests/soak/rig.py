"""A server whose disk and clock can be tampered with, and a Slurm that notes all that it is asked."""

import contextlib
import os
import signal
import subprocess
import time

import psutil

from qherd import Client
from qherd.model.errors import QherdError
from tests.conftest import (
    lab_directory,
    running_slurm,
    running_sshd,
    write_program,
)
from tests.labs.clock import QherdWithClock
from tests.labs.daemons import SYSTEM_PATH, until, which

INTERVAL = 2
MOST_NODES = 2
ADMINISTRATORS_REASON = "new fan"
RETENTION = "150s"
_SLURM_PROGRAMS = ("sbatch", "squeue", "scontrol", "scancel", "sacct")


@contextlib.contextmanager
def running_rig(accounting):
    """With accounting, Slurm soon forgets ended jobs, so that qherd has to ask for them."""
    with contextlib.ExitStack() as stack:
        root = stack.enter_context(lab_directory())
        options = {"JobCompType": "jobcomp/filetxt", "JobCompLoc": root / "completions"}
        options |= {
            "JobRequeue": 0,
            "BatchStartTimeout": 5,
            "MinJobAge": 10 if accounting else 3600,
        }
        slurm = stack.enter_context(
            running_slurm(accounting=accounting, spare_nodes=MOST_NODES + 1, **options)
        )
        sshd = stack.enter_context(running_sshd(env={"SLURM_CONF": slurm.conf}))
        server = stack.enter_context(contextlib.closing(Server(root)))
        rig = Rig(root, slurm, sshd, server)
        stack.callback(rig.close)
        yield rig


class Server(QherdWithClock):
    def __init__(self, root):
        super().__init__(root)
        mount = ["mount", "-t", "tmpfs", "-o", "size=64m,mode=0700", "soak", self.home.root]
        self.has_own_disk = os.geteuid() == 0 and subprocess.run(mount).returncode == 0

    def connect(self):
        """A client that never starts a server of its own."""
        return Client(f"http://127.0.0.1:{self.port}", self.token, patience=120)

    @contextlib.contextmanager
    def disk_full(self):
        """Whoever cannot mount a disk lets the server write nothing instead."""
        if self.has_own_disk:
            filler = self.home.root / "filler"
            try:
                with filler.open("wb", buffering=0) as file, contextlib.suppress(OSError):
                    while file.write(bytes(1 << 20)):
                        pass
                yield
            finally:
                filler.unlink()
            return
        process = psutil.Process(self.server.pid)
        limits = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
        try:
            yield
        finally:
            process.rlimit(psutil.RLIMIT_FSIZE, limits)
            for child in process.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    child.rlimit(psutil.RLIMIT_FSIZE, limits)

    def close(self):
        try:
            # A traceback in the log is among the soak's findings.
            with contextlib.suppress(AssertionError, QherdError):
                super().close()
        finally:
            if self.has_own_disk:
                subprocess.run(["umount", "--lazy", self.home.root], check=True)


class Rig:
    """`calls` has a line for each scheduler command, and `power` for each start and stop of a node."""

    def __init__(self, root, slurm, sshd, server):
        self.root, self.slurm, self.sshd, self.server = root, slurm, sshd, server
        self.calls, self.power, self.runs = root / "calls", root / "power", root / "runs"
        self.completions = root / "completions"
        for path in (self.calls, self.power, self.runs):
            path.touch()
        source = {
            "watch": "lab",
            "queues": ["spare"],
            "cooldown": "1s",
            "boot_timeout": "2m",
            "starts_per_hour": 1000,
            "names": "spare{number}",
            "node": {"cpus": 2},
            "policy": {"kind": "load", "max": MOST_NODES, "idle": "2s"},
            "infrastructure": {"kind": "command", **self._power_commands()},
        }
        lab = {"interval": f"{INTERVAL}s", "commands": self._noting_commands()}
        server.configure(
            clusters={"lab": sshd.settings | lab, "local": {"cpus": 4}},
            sources={"burst": source},
            retention=dict.fromkeys(("events", "history", "audit"), RETENTION),
        )

    def _noting_commands(self):
        note = f'printf "%s\\t%s\\t%s\\n" "$(date +%s.%N)" "$1" "$2" >>{self.calls}'
        commands = {}
        for name in _SLURM_PROGRAMS:
            words = "$*" if name == "scancel" else ""
            run = f'note {name} "{words}"; exec {which(name)} "$@"'
            if name == "sbatch":
                run = f'note sbatch "$*"; id=$({which(name)} "$@") || exit\n'
                run += 'note accepted "$id $*"; echo "$id"'
            body = f"note() {{ {note}; }}\n{run}"
            commands[name] = write_program(self.root / "noting" / name, body)
        return commands

    def _power_commands(self):
        def program(verb, text):
            start = (
                f"ulimit -Sf unlimited; export SLURM_CONF={self.slurm.conf} PATH={SYSTEM_PATH}\n"
                f'echo "$(date +%s.%N) {verb} $1" >>{self.power}; file={self.root}/$1.pid\n'
            )
            return [write_program(self.root / verb, start + text), "{node}"]

        boot = 'echo $$ >"$1"; exec slurmd -D -N "$2" </dev/null >/dev/null 2>&1'
        is_up = "grep -qs slurmd /proc/$pid/cmdline"
        return {
            "start": program("start", f"setsid -f sh -c '{boot}' sh $file $1"),
            "stop": program(
                "stop",
                f"pid=$(cat $file) || exit 0; while {is_up}; do kill $pid; sleep 0.2; done; rm -f $file",
            ),
        }

    def node_daemons(self):
        found = []
        for path in self.root.glob("*.pid"):
            with contextlib.suppress(psutil.Error, OSError, ValueError):
                process = psutil.Process(int(path.read_text()))
                found += [process] if path.stem in process.cmdline() else []
        return found

    def mend_slurm(self):
        """What an administrator does after a crash, which leaves Slurm at odds with its nodes.

        It drains a node that still runs a job whose id is given out again, and takes jobs that
        have ended to be running until their node reports afresh.
        """
        for row in set(self.slurm.run("sinfo", "-hNo", "%N %E", check=False).splitlines()):
            node, _, reason = row.partition(" ")
            if not reason.startswith(("none", "qherd", ADMINISTRATORS_REASON)):
                self.slurm.run(
                    "scontrol", "update", f"NodeName={node}", "State=RESUME", check=False
                )
        for pid in [d.process.pid for d in self.slurm.slurmds] + [
            p.pid for p in self.node_daemons()
        ]:
            with contextlib.suppress(psutil.Error):
                # Until it has started up, this signal would end it.
                if time.time() - (process := psutil.Process(pid)).create_time() > 20:
                    process.send_signal(signal.SIGHUP)

    def await_submission(self):
        """Returns just as the next sbatch begins, which is the worst moment for a fault."""
        with self.calls.open() as calls, contextlib.suppress(TimeoutError):
            calls.seek(0, os.SEEK_END)
            until(lambda: "\tsbatch\t" in calls.read(), timeout=3, pause=0.003)

    def close(self):
        if self.server.server:
            self.server.kill()
        self.slurm.slurmctld.start()
        self.slurm.run("scancel", "--partition=spare", check=False)
        for process in self.node_daemons():
            process.kill()
