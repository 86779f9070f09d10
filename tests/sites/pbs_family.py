"""A login node whose PATH leads to the stand-in commands of PBS or Torque."""

import contextlib
import os
import signal

from tests.conftest import lab_directory, running_sshd
from tests.labs.daemons import until
from tests.standins import pbs_server


class Site:
    queue = "batch"
    node = pbs_server.NODE

    def __init__(self, root, sshd):
        self._root = root
        self.home = sshd.home
        self.settings = sshd.settings

    @contextlib.contextmanager
    def outage(self):
        self.change(up=False)
        try:
            yield
        finally:
            self.change(up=True)

    def change(self, **state):
        with pbs_server.opened(self._root) as server:
            server.state.update(state)

    def kill_jobs(self):
        """Returns whether none was left."""
        with pbs_server.opened(self._root) as server:
            for job in server.running():
                server.delete(job, signal.SIGKILL)
            return not server.running()


@contextlib.contextmanager
def running_site(flavour, **options):
    with lab_directory() as root:
        programs = pbs_server.install(root, flavour, **options)
        # Slurm is looked for first, and this machine may have it.
        absent = programs / "scontrol"
        absent.write_text("#!/bin/sh\nexit 127\n")
        absent.chmod(0o755)
        with running_sshd(env={"PATH": f"{programs}:{os.defpath}"}) as sshd:
            site = Site(root, sshd)
            site.change(home=str(sshd.home))
            try:
                yield site
            finally:
                site.change(up=False)
                until(site.kill_jobs)
