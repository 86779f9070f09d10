"""Torque, alone or with Maui or Moab."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain, islice

from msgspec.structs import replace

from qherd.config import ClusterSettings
from qherd.model.command import Command, Reply
from qherd.model.job import Job, JobState
from qherd.model.observation import Observation, Scope
from qherd.model.request import Options, Stream, Submission
from qherd.schedulers.base import Query
from qherd.schedulers.parsing import batches
from qherd.schedulers.pbs_family import IDS_A_COMMAND, PbsFamily, values
from qherd.schedulers.torque import jobs, machines, markup, showq, submitting, tracing

_LISTING = values.query("qstat", "-t", "-x", required=True)
_LONGEST_NOTE = 255
_MOST_TRACED = 200


class Torque(PbsFamily):
    name = "torque"
    programs = frozenset(
        {"pbsnodes", "qdel", "qhold", "qrls", "qselect", "qstat", "qsub", "showq", "tracejob"}
    )
    task_variable = "PBS_ARRAYID"

    version_line = r"(?m)^[Vv]ersion: *(\d\S*)"
    owner_label = b"<Job_Owner>"
    parse_row = staticmethod(jobs.parse_row)
    parse_queues = staticmethod(machines.parse_queues)
    parse_nodes = staticmethod(machines.parse_nodes)
    table_flags = "-at"
    table_states = jobs.STATES
    queue_command = values.query("qstat", "-Qf", required=True)
    node_command = values.query("pbsnodes", "-x")

    def __init__(
        self, cluster: str, user: str, version: str | None, settings: ClusterSettings
    ) -> None:
        super().__init__(cluster, user, version, settings)
        self._joined: dict[str, Job] = {}

    def _full_listing(self, user: str | None) -> Command:
        """The server sends everyone's jobs in any case, and `-u` would turn XML into a table."""
        return _LISTING

    def _split_rows(self, stdout: bytes) -> Iterable[bytes]:
        return markup.records("qstat", stdout, b"Job")

    def _token_listings(self) -> list[Command]:
        return [_LISTING]

    def _submit_arguments(self, row: bytes) -> str:
        return markup.inside(row.decode(errors="replace"), "submit_args")

    def observe(self, scope: Scope, now: datetime) -> Query[Observation]:
        own = super().observe(scope, now)

        def parse(replies: list[Reply]) -> Observation:
            *answers, view = replies
            observation = own.parse(answers)
            entries = (None if view.status else showq.parse(view.text, now)) or {}
            if not (entries or self._joined):
                return observation
            earlier = self._joined
            joined = {
                job.id: showq.join(
                    job, entries.get(values.sequence(job.id)), earlier.get(job.id), now
                )
                for job in observation.jobs
            }
            unseen = {} if scope is Scope.EVERYTHING else earlier
            self._joined = {i: job for i, job in unseen.items() if job.user != self.user} | joined
            return replace(observation, jobs=list(joined.values()))

        return Query([*own.commands, values.query("showq")], parse)

    def outcomes(self, jobs: Sequence[Job], now: datetime) -> Query[list[Job]]:
        """The server keeps an ended job for `keep_completed` seconds; its logs may be readable.

        Each search reads whole logs, which is too dear to spend on other people's jobs.
        """
        wanted = [job for job in jobs if job.user == self.user and not self._may_be_cut(job.id)]
        traced = list(islice(chain.from_iterable(map(tracing.tasks, wanted)), _MOST_TRACED))
        kept = [
            values.query("qstat", "-t", "-x", *batch)
            for batch in batches((job.parent or job.id for job in wanted), IDS_A_COMMAND)
        ]

        def parse(replies: list[Reply]) -> list[Job]:
            traces = zip(traced, replies[len(kept) :], strict=True)
            logged = (tracing.parse(job, reply.text) for job, reply in traces if reply.status == 0)
            found = {job.id: job for job in logged if job}
            for reply in replies[: len(kept)]:
                for job in self._read_records(reply, "Unknown Job Id"):
                    if job.state is not JobState.GONE or job.id not in found:
                        found[job.id] = job
            return list(found.values())

        return Query([*kept, *(tracing.command(job, now) for job in traced)], parse)

    def output_path(self, job: Job, stream: Stream) -> str | None:
        """The execution host expands variables in the path."""
        known = {
            "PBS_JOBID": job.id,
            "PBS_JOBNAME": job.name,
            "PBS_ARRAYID": job.array_tasks,
            "USER": job.user,
        }
        path = (job.stderr if stream == "stderr" else None) or job.stdout
        return path and re.sub(
            r"\$(?:(\w+)|\{(\w+)\})", lambda name: known.get(name[1] or name[2]) or name[0], path
        )

    @classmethod
    def directives(cls, script: str, native: Sequence[str] = ()) -> Options:
        return submitting.directives(script, native)

    @classmethod
    def stated(cls, script: str) -> dict[str, str | None]:
        return submitting.stated(script)

    def submit_command(self, submission: Submission, script_path: str) -> Command:
        return submitting.submit_command(submission, script_path, self.version)

    def set_offline(self, nodes: Sequence[str], reason: str | None) -> Command:
        """The server refuses a note that is long or has several lines."""
        note = " ".join((reason or "").split())[:_LONGEST_NOTE]
        return Command(("pbsnodes", "-o" if reason else "-c", "-N", note, *nodes), required=True)
