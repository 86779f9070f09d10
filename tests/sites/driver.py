"""A site's backend, driven one call at a time, for tests of what only one scheduler does."""

import asyncio
import contextlib
import secrets

from qherd.config import ClusterSettings
from qherd.control.clusters.scheduler_backend import SchedulerBackend
from qherd.model.job import ENDED
from qherd.model.observation import Scope
from qherd.model.request import Options, Submission, Verdict
from qherd.transport.ssh import SshChannel
from tests.conftest import lab_directory
from tests.labs.daemons import until


def submission(script="#!/bin/sh\n", directory="/work", options=None, **fields):
    fields = {"script_name": "job.sh", **fields}
    return Submission(
        token=secrets.token_hex(8),
        script=script.encode(),
        options=Options(**(options or {})),
        directory=str(directory),
        **fields,
    )


class Driver:
    def __init__(self, site, backend, run):
        self.site, self.backend, self.run = site, backend, run

    def submit(self, script, **fields):
        self.sent = submission(script, self.site.home, **fields)
        [receipt] = self.run(self.backend.submit([self.sent]))
        assert receipt.verdict is Verdict.ACCEPTED, receipt
        return receipt.job

    def observe(self, scope=Scope.EVERYTHING):
        return self.run(self.backend.observe(scope))

    def parts(self, number):
        jobs = self.observe(Scope.OWN_JOBS).jobs
        return {job.id: job for job in jobs if number in (job.id, job.parent)}

    def wait(self, job_id, state):
        def reached():
            jobs = self.observe(Scope.OWN_JOBS).jobs
            return next((job for job in jobs if (job.id, job.state) == (job_id, state)), None)

        return until(reached, pause=0.2)

    def outcome(self, known):
        def ended():
            found = self.run(self.backend.outcomes([known]))
            return next((job for job in found if job.id == known.id and job.state in ENDED), None)

        return until(ended, pause=0.2)

    def act(self, action, *ids):
        return self.run(self.backend.act(action, ids))

    def output(self, job, stream="stdout"):
        return self.run(self.backend.output_path(job, stream))


@contextlib.contextmanager
def driving(site, **settings):
    settings = ClusterSettings(**site.settings, **settings)
    with lab_directory() as sockets, asyncio.Runner() as runner:
        backend = SchedulerBackend("lab", settings, SshChannel("lab", settings, sockets))
        try:
            yield Driver(site, backend, runner.run)
        finally:
            runner.run(backend.channel.close())
