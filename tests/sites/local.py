"""The embedded cluster."""

import contextlib
import socket
from types import SimpleNamespace

from tests.conftest import lab_directory


@contextlib.contextmanager
def running():
    with lab_directory() as home:
        node = socket.gethostname()
        yield SimpleNamespace(
            settings={"cpus": 4}, home=home, queue="local", node=node, outage=None
        )
