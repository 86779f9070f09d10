"""Starting this user's server in the background."""

import os
import socket
import subprocess
import sys
import threading
import time

from qherd.client.connection import open_socket
from qherd.home import ALREADY_RUNNING, Home
from qherd.model.errors import ServerUnavailable

SERVER_COMMAND = (sys.executable, "-P", "-m", "qherd.server")
_PATIENCE = 120
_LARGEST_LOG = 10 << 20


def start_server(home: Home) -> socket.socket:
    """Of several that are started at once, one wins the home's lock and serves them all."""
    home.create()
    env = os.environ | ({"QHERD_HOME": str(home.root)} if home.root else {})
    deadline = time.monotonic() + _PATIENCE
    if home.log_file.exists() and home.log_file.stat().st_size > _LARGEST_LOG:
        home.log_file.replace(home.log_file.with_suffix(".old"))
    while time.monotonic() < deadline:
        with home.log_file.open("ab") as log:
            logged_before = log.tell()
            server = subprocess.Popen(
                [*SERVER_COMMAND, "--background"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
                start_new_session=True,
            )
        threading.Thread(target=server.wait, daemon=True).start()
        again_at = deadline
        while time.monotonic() < again_at:
            if opened := open_socket(home):
                return opened
            if server.returncode in (ALREADY_RUNNING, 0) or (server.returncode or 0) < 0:
                # The other server may be starting, or on its way out.
                again_at = min(again_at, time.monotonic() + 1)
            elif server.returncode:
                said = home.log_file.read_bytes()[logged_before:].decode(errors="replace").strip()
                raise ServerUnavailable(f"\n{said}".rpartition("\nqherd: ")[2].strip())
            time.sleep(0.02)
    raise ServerUnavailable(f"the server did not start; see {home.log_file}")
