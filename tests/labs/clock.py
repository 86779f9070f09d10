"""A server whose clock can be stepped with libfaketime, while the machine's stays as it is."""

import subprocess
import sys
import time
from pathlib import Path

from tests.conftest import require
from tests.harness import Qherd
from tests.labs.daemons import free_ports, until

# The server's children, ssh and slurmd among them, keep the true time.
_SERVE = "import os; del os.environ['LD_PRELOAD']; import qherd.server.__main__"


class QherdWithClock(Qherd):
    """It keeps its port from one start to the next."""

    def __init__(self, root):
        libraries = sorted(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
        require(libraries, "not installed: libfaketime")
        super().__init__(root)
        self.port = free_ports()
        self._clock = root / "clock"
        self._clock.write_text("+0\n")
        self._faked = {
            "LD_PRELOAD": str(libraries[0]),
            "FAKETIME_TIMESTAMP_FILE": str(self._clock),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
        }

    def spawn(self, *args, **options):
        if args[0] != "serve":
            return super().spawn(*args, **options)
        argv = [sys.executable, "-c", _SERVE, f"--port={self.port}"]
        return subprocess.Popen(
            argv, env=self.env | self._faked, stdin=subprocess.DEVNULL, cwd=self.cwd, **options
        )

    def kill(self):
        super().kill()
        for name in ("faketime_shm", "sem.faketime_sem"):
            Path(f"/dev/shm/{name}_{self.server.pid}").unlink(missing_ok=True)

    def step_clock(self, seconds):
        """Returns when the server is that far ahead of the true time."""
        draft = self._clock.with_suffix(".new")
        draft.write_text(f"{seconds:+d}\n")
        draft.replace(self._clock)

        def error():
            return self.client.poll("local").observed_at.timestamp() - time.time() - seconds

        until(lambda: abs(error()) < 60, pause=0.3)
