"""Stand-ins for LSF's commands behind a real sshd."""

import contextlib
import sys
from pathlib import Path
from types import SimpleNamespace

from tests.conftest import lab_directory, running_sshd
from tests.labs.daemons import SYSTEM_PATH, Daemon

STANDINS = Path(__file__).parents[1] / "standins"
COMMANDS = "badmin bhist bhosts bjobs bkill bmgroup bqueues bresume bstop bsub lshosts lsid".split()


@contextlib.contextmanager
def running(minute=60, **options):
    """A run limit's minute lasts `minute` seconds. The other options are the sshd's."""
    with lab_directory() as state:
        programs = state / "bin"
        programs.mkdir()
        for name in COMMANDS:
            (programs / name).write_text(
                f"#!{sys.executable} -IS\nimport sys\nsys.path.append({str(STANDINS)!r})\n"
                f"import lsf_commands\nlsf_commands.main({str(state)!r}, {name!r})\n"
            )
            (programs / name).chmod(0o755)

        @contextlib.contextmanager
        def flag(name):
            (state / name).touch()
            try:
                yield
            finally:
                (state / name).unlink()

        argv = [sys.executable, "-S", STANDINS / "lsf_server.py", state, minute]
        server = Daemon(argv, state / "server.log")
        # With no configuration at all, this machine's scontrol would look for one in the DNS.
        env = {"PATH": f"{programs}:{SYSTEM_PATH}", "TZ": "EST5", "SLURM_CONF": "/dev/null"}
        env |= options.pop("env", {})
        with running_sshd(env=env, **options) as login:
            server.start()
            try:
                yield SimpleNamespace(
                    settings=login.settings,
                    home=login.home,
                    queue="normal",
                    node="host1",
                    outage=lambda: flag("down"),
                    after_clean_period=lambda: flag("cleaned"),
                )
            finally:
                server.stop()
