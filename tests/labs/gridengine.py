"""A real one-host Grid Engine, with 4 slots and 4 GPUs, that runs jobs with csh by default.

Its daemons listen on every address and load libraries from /usr/lib only, so it lives in its own
namespaces, where the unpacked packages overlay /usr. Ending their first process ends all the rest.
"""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

import psutil

from tests.labs.daemons import until, which

PACKAGES = Path(os.environ.get("QHERD_GRIDENGINE", "/opt/gridengine-lab"))
PROGRAMS = ("unshare", "nsenter", "ip", "tcsh")
HOST = "localhost"
QUEUE = "all.q"

_LIB = "/usr/lib/gridengine"
_SHARE = "/usr/share/gridengine"
_HOLD_NAMESPACES = f"""
set -e
hostname {HOST}
ip link set lo up
mount -t overlay overlay -o "lowerdir=$1/usr:/usr" /usr
mount --bind "$2" /etc/passwd
echo ready
cat
"""


def _with_settings(text, **settings):
    """In a configuration with a name and a value on each line."""
    text = text.replace("\\\n", "")
    for name, value in settings.items():
        text = re.sub(rf"(?m)^{name}\s.*", f"{name} {value}", text)
    return text


class GridEngine:
    """Root's home is `home`, for the jobs too."""

    def __init__(self, root, home):
        self.root, self.home = root, home
        self.env = {
            "PATH": f"{_LIB}:/usr/sbin:/usr/bin:/sbin:/bin",
            "SGE_ROOT": str(root),
            "SGE_CELL": "default",
            "SGE_QMASTER_PORT": "6444",
            "SGE_EXECD_PORT": "6445",
        }
        self._holder = None
        self._daemons = {}

    @property
    def enter(self):
        """The prefix that runs a command inside."""
        [first] = psutil.Process(self._holder.pid).children()
        return [which("nsenter"), f"--target={first.pid}", "--net", "--mount", "--uts", "--pid"]

    def run(self, *argv, check=True):
        env = self.env | {"LD_LIBRARY_PATH": _LIB}
        done = subprocess.run(
            [*self.enter, *map(str, argv)], env=env, capture_output=True, text=True, timeout=60
        )
        assert not (check and done.returncode), f"{argv}: {done.stdout}{done.stderr}"
        return done.stdout

    def configure(self, option, text, name="object"):
        (self.root / name).write_text(text)
        self.run("qconf", option, self.root / name)

    def change_global(self, **settings):
        self.configure("-Mconf", _with_settings(self.run("qconf", "-sconf"), **settings), "global")

    def start(self):
        self.root.mkdir()
        accounts = Path("/etc/passwd").read_text()
        passwd = self.root / "passwd"
        passwd.write_text(re.sub(r"(?m)^(root(?::[^:]*){4}):[^:]*", rf"\1:{self.home}", accounts))
        unshare = [which("unshare"), "--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc"]
        self._holder = subprocess.Popen(
            [*unshare, "sh", "-c", _HOLD_NAMESPACES, "sh", PACKAGES, passwd],
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"ready\n"
        self._create_cell()
        self._start_daemon("sge_qmaster")
        until(lambda: self.run("timeout", 3, "qconf", "-sh", check=False))
        self.run("qconf", "-as", HOST)
        self._start_daemon("sge_execd")
        self._define_resources()
        until(lambda: "-NA-" not in self.run("qstat", "-f"), pause=0.2)
        self.run("qconf", "-mattr", "exechost", "complex_values", "gpu=4", HOST)
        return self

    def _create_cell(self):
        root = self.root
        for name in ("default/common", "qmaster/job_scripts", "execd", "spooldb"):
            (root / name).mkdir(parents=True)
        for name in ("bin", "lib", "utilbin"):
            (root / name).mkdir()
            (root / name / "lx-amd64").symlink_to(_LIB)
        (root / "util").symlink_to(f"{_SHARE}/util")

        def default(name, **settings):
            text = (PACKAGES / _SHARE[1:] / name).read_text()
            return _with_settings(text.replace("/var/spool/gridengine", str(root)), **settings)

        common = root / "default/common"
        bootstrap = default("default-bootstrap", admin_user="none", binary_path=_LIB)
        (common / "bootstrap").write_text(bootstrap)
        (common / "act_qmaster").write_text(f"{HOST}\n")
        configuration = default(
            "default-configuration",
            min_uid=0,
            min_gid=0,
            mailer="/bin/true",
            load_report_time="00:00:02",
            reporting_params="accounting=true reporting=false flush_time=00:00:01",
        )
        (root / "configuration").write_text(configuration)
        self.run("spoolinit", "berkeleydb", "libspoolb", root / "spooldb", "init")
        self.run("spooldefaults.bin", "configuration", root / "configuration")
        self.run("spooldefaults.bin", "complexes", f"{_SHARE}/util/resources/centry")
        self.run("spooldefaults.bin", "usersets", f"{_SHARE}/util/resources/usersets")
        self.run("spooldefaults.bin", "managers", "root")

    def _define_resources(self):
        self.configure("-Mc", self.run("qconf", "-sc") + "gpu gpu INT <= YES YES 0 0\n")
        absent = ("user_lists", "xuser_lists", "start_proc_args", "stop_proc_args", "qsort_args")
        environment = {
            "pe_name": "smp",
            "slots": 999,
            "allocation_rule": "$pe_slots",
            "urgency_slots": "min",
            "job_is_first_task": "TRUE",
            **dict.fromkeys(("control_slaves", "accounting_summary"), "FALSE"),
            **dict.fromkeys(absent, "NONE"),
        }
        self.configure("-Ap", "".join(f"{name} {value}\n" for name, value in environment.items()))
        queue = _with_settings(
            self.run("qconf", "-sq"),
            qname=QUEUE,
            hostlist=HOST,
            slots=4,
            shell=which("tcsh"),
            load_thresholds="NONE",
            pe_list="smp",
            h_rt="48:00:00",
        )
        self.configure("-Aq", queue)
        schedule = _with_settings(self.run("qconf", "-ssconf"), schedule_interval="0:0:1")
        self.configure("-Msconf", schedule)

    def _start_daemon(self, name):
        with (self.root / f"{name}.log").open("w") as log:
            self._daemons[name] = subprocess.Popen(
                [*self.enter, name],
                env=self.env | {"SGE_ND": "1", "LD_LIBRARY_PATH": _LIB},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @contextlib.contextmanager
    def frozen(self):
        """`nsenter` stops when its child does, and wakes the child when it is woken itself."""
        parent = psutil.Process(self._daemons["sge_qmaster"].pid)
        [master] = parent.children()
        master.suspend()
        until(lambda: parent.status() == psutil.STATUS_STOPPED)
        try:
            yield
        finally:
            parent.send_signal(signal.SIGCONT)

    def stop(self):
        if self._holder:
            self._holder.communicate(timeout=60)
        for daemon in self._daemons.values():
            daemon.wait(60)
