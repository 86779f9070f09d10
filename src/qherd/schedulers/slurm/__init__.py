"""Slurm 20.11 and later."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import partial

from qherd.config import ClusterSettings
from qherd.model.cluster import Node
from qherd.model.command import Command, Reply
from qherd.model.job import Job
from qherd.model.observation import Observation, Scope
from qherd.model.request import Action, Options, Receipt, Stream, Submission
from qherd.schedulers.base import Query, Scheduler, version_query
from qherd.schedulers.parsing import RowMemo, release, tokens_in, unexpected
from qherd.schedulers.slurm import accounting, jobs, machines, output, reasons, submitting, values
from qherd.schedulers.slurm.privacy import PRIVACY

_ACTIONS = {
    # Without --verbose, scancel is silent about ids that are unknown or have ended.
    Action.CANCEL: ("scancel", "--verbose"),
    Action.HOLD: ("scontrol", "hold"),
    Action.RELEASE: ("scontrol", "release"),
}
_COMPLAINTS = re.compile(
    r"error on job id (?P<a>\S+): (?P<b>.+)"
    r"|^(?P<c>\d\S*): (?P<d>.+)"
    r"|^(?P<f>.+) for job (?P<e>\S+)$",
    re.MULTILINE,
)
_FIRST_WITH_SUBMIT_LINE = (21, 8)


class Slurm(Scheduler):
    name = "slurm"
    programs = frozenset({"sacct", "sbatch", "scancel", "scontrol", "squeue"})
    ignored_variables = (
        "SQUEUE_",
        "SCONTROL_",
        "SCANCEL_",
        "SACCT_",
        "SLURM_CLUSTERS",
        "SLURM_JSON",
        "SLURM_YAML",
    )
    ignored_at_submit = ("SLURM_CLUSTERS", "SBATCH_CLUSTERS", "SBATCH_WAIT")
    privacy = PRIVACY
    site_variables = ("SLURM_CONF",)
    task_variable = "SLURM_ARRAY_TASK_ID"

    def __init__(
        self, cluster: str, user: str, version: str | None, settings: ClusterSettings
    ) -> None:
        super().__init__(cluster, user, version, settings)
        self._jobs_are_private = False
        self._own_jobs, self._all_jobs = RowMemo[Job](), RowMemo[Job]()
        self._nodes = RowMemo[Node]()

    @classmethod
    def identify(cls) -> Query[str | None]:
        return version_query(r"(?m)^slurm\S* (\d+\.\d+\S*)", Command(("scontrol", "--version")))

    def survey(self) -> Query[None]:
        def parse(replies: list[Reply]) -> None:
            config = dict(re.findall(r"(?m)^(\w+) *= (.*)$", replies[0].text))
            if "PrivateData" not in config:
                raise unexpected("scontrol show config", replies[0].stdout)
            self._jobs_are_private = "jobs" in config["PrivateData"] and self.user != "root"
            self.accounting_lag = (
                120 if "slurmdbd" in config.get("AccountingStorageType", "") else 0
            )

        command = Command(("scontrol", "show", "config"), values.QUERY_ENVIRONMENT, required=True)
        return Query([command], parse)

    def observe(self, scope: Scope, now: datetime) -> Query[Observation]:
        separator = values.new_separator()
        everyone = scope is Scope.EVERYTHING
        commands = [jobs.squeue(separator, None if everyone else self.user)]
        if scope >= Scope.ROUTINE:
            commands += [machines.PARTITIONS, machines.NODES]

        memo = self._all_jobs if everyone else self._own_jobs
        rows, read = jobs.Rows(separator), dict[int, Job]()

        def digest(output: bytes) -> None:
            memo.read(rows.feed(output), partial(jobs.parse_row, self.cluster), read)

        def parse(replies: list[Reply]) -> Observation:
            digest(replies[0].stdout)
            rows.check_whole()
            listed = [
                jobs.await_requeue(job, now) if job.native_state in values.MAY_BE_REQUEUED else job
                for job in memo.keep(read)
            ]
            if scope is Scope.OWN_JOBS:
                return Observation(jobs=listed)
            node_rows = machines.node_rows(replies[2].stdout)
            return Observation(
                jobs=listed,
                queues=machines.parse_partitions(self.cluster, replies[1].text),
                nodes=self._nodes.parse(node_rows, partial(machines.parse_node, self.cluster)),
                others_hidden=self._jobs_are_private,
            )

        return Query(commands, parse, digest)

    def outcomes(self, jobs: Sequence[Job], now: datetime) -> Query[list[Job]]:
        separator = values.new_separator()
        commands = accounting.outcome_commands(separator, jobs) if self.accounting_lag else []
        return Query(commands, partial(accounting.parse_outcomes, self.cluster, separator))

    def part_id(self, parent: str, tasks: str) -> str:
        return f"{parent}_{tasks}" if tasks.isdecimal() else f"{parent}_[{tasks}]"

    def explain(self, job: Job) -> str | None:
        return reasons.explain(job)

    def output_path(self, job: Job, stream: Stream) -> str | None:
        return output.output_path(job, stream)

    @classmethod
    def directives(cls, script: str, native: Sequence[str] = ()) -> Options:
        return submitting.directives(script, native)

    @classmethod
    def stated(cls, script: str) -> dict[str, str | None]:
        return submitting.stated(script)

    def submit_command(self, submission: Submission, script_path: str) -> Command:
        return submitting.submit_command(submission, script_path)

    def as_submitted(self, job: Job, submission: Submission) -> Job:
        return submitting.with_files(job, submission)

    def read_receipt(self, reply: Reply) -> Receipt:
        return submitting.read_receipt(reply)

    def find(self, tokens: Sequence[str], since: datetime) -> Query[dict[str, str]]:
        separator = values.new_separator()
        commands = [jobs.scripts_command(separator, self.user)]
        if self.accounting_lag and release(self.version) >= _FIRST_WITH_SUBMIT_LINE:
            selection = (f"--user={self.user}", f"--starttime={since:%Y-%m-%dT%H:%M:%S}")
            search = accounting.sacct(separator, ["JobID", "SubmitLine"], *selection)
            # A database that is down must not hide what the queue shows.
            commands.append(Command(search.argv, search.env))

        def parse(replies: list[Reply]) -> dict[str, str]:
            rows = jobs.parse_scripts(replies[0].stdout, separator)
            if len(replies) > 1 and replies[1].status == 0:
                rows += accounting.split_rows(replies[1], separator, 2)
            wanted = set(tokens)
            return {
                token: re.split("[_+]", job_id)[0]
                for job_id, path in rows
                for token in tokens_in(path, wanted)
            }

        return Query(commands, parse)

    def act(self, action: Action, ids: Sequence[str]) -> Query[dict[str, str]]:
        arguments = {re.sub(r"%\d+", "", job_id): job_id for job_id in ids}

        def parse(replies: list[Reply]) -> dict[str, str]:
            complaints = {}
            for found in _COMPLAINTS.finditer(replies[0].complaint):
                named = found["a"] or found["c"] or found["e"]
                if named in arguments:
                    complaints[arguments[named]] = found["b"] or found["d"] or found["f"]
            if replies[0].status and not _COMPLAINTS.search(replies[0].complaint):
                raise replies[0].failure(_ACTIONS[action][0])
            return complaints

        return Query([Command((*_ACTIONS[action], *arguments), values.QUERY_ENVIRONMENT)], parse)

    def set_offline(self, nodes: Sequence[str], reason: str | None) -> Command:
        change = ("State=DRAIN", f"Reason={reason}") if reason else ("State=RESUME",)
        return Command(
            ("scontrol", "update", f"NodeName={','.join(nodes)}", *change), required=True
        )
