"""OpenPBS and PBS Professional."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from qherd.model.command import Command, Reply
from qherd.model.job import Job
from qherd.model.request import Options, Stream, Submission
from qherd.schedulers.base import Query
from qherd.schedulers.parsing import batches
from qherd.schedulers.pbs import jobs, machines, submitting
from qherd.schedulers.pbs_family import IDS_A_COMMAND, PbsFamily, values
from qherd.schedulers.pbs_family.machines import Attributes

_NO_RECORD = "Unknown Job Id|not configured to maintain job history"


class Pbs(PbsFamily):
    name = "pbs"
    programs = frozenset({"pbsnodes", "qdel", "qhold", "qrls", "qselect", "qstat", "qsub"})
    task_variable = "PBS_ARRAY_INDEX"

    version_line = r"(?m)^pbs_version *= *(\S+)"
    owner_label = b"\n    Job_Owner = "
    parse_row = staticmethod(jobs.parse_row)
    parse_queues = staticmethod(machines.parse_queues)
    parse_nodes = staticmethod(machines.parse_nodes)
    table_flags = "-awt"
    table_states = jobs.STATES
    queue_command = values.query("qstat", "-Qf", "-F", "json", required=True)
    node_command = values.query("pbsnodes", "-av", "-F", "json")

    def _learn(self, server: Attributes) -> None:
        super()._learn(server)
        if server and not values.is_true(server.get("job_history_enable")):
            self.accounting_lag = 0

    def _full_listing(self, user: str | None) -> Command:
        return values.query("qstat", "-fw", "-t", *(("-u", user) if user else ()), required=True)

    def _split_rows(self, stdout: bytes) -> Iterable[bytes]:
        return jobs.split_rows(stdout)

    def _token_listings(self) -> list[Command]:
        """Without `-t`, since only an array's own row is sure to have the arguments."""
        return [
            values.query("qstat", "-fw", "-u", self.user, required=True),
            values.query("qstat", "-fw", "-x", "-u", self.user),
        ]

    def _submit_arguments(self, row: bytes) -> str:
        return jobs.submit_arguments(row)

    def outcomes(self, jobs: Sequence[Job], now: datetime) -> Query[list[Job]]:
        def parse(replies: list[Reply]) -> list[Job]:
            return [job for reply in replies for job in self._read_records(reply, _NO_RECORD)]

        ids = (job.parent or job.id for job in jobs if not self._may_be_cut(job.id))
        asked = batches(ids, IDS_A_COMMAND) if self.accounting_lag else ()
        return Query([values.query("qstat", "-x", "-fw", "-t", *batch) for batch in asked], parse)

    def output_path(self, job: Job, stream: Stream) -> str | None:
        separate = stream == "stderr" and job.stderr
        if not (path := job.stderr if separate else job.stdout):
            return None
        if path.endswith("/"):
            return f"{path}{job.id}.{'ER' if separate else 'OU'}"
        return path.replace("^array_index^", job.array_tasks or "")

    @classmethod
    def directives(cls, script: str, native: Sequence[str] = ()) -> Options:
        return submitting.directives(script, native)

    @classmethod
    def stated(cls, script: str) -> dict[str, str | None]:
        return submitting.stated(script)

    def submit_command(self, submission: Submission, script_path: str) -> Command:
        return submitting.submit_command(submission, script_path, self.version)

    def set_offline(self, nodes: Sequence[str], reason: str | None) -> Command:
        change = ("-o", "-C", reason) if reason else ("-r", "-C", "")
        return Command(("pbsnodes", *change, *nodes), required=True)
