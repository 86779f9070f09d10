"""Grid Engine: Sun's, Son of Grid Engine, Univa's and Altair's, and Open Cluster Scheduler."""

import contextlib
import re
from collections.abc import Sequence
from datetime import datetime
from functools import partial

from qherd.config import ClusterSettings
from qherd.model.cluster import Node
from qherd.model.command import Command, Reply
from qherd.model.errors import Invalid, SchedulerError
from qherd.model.job import QUEUED, Job
from qherd.model.observation import Observation, Scope
from qherd.model.request import Action, Options, Receipt, Stream, Submission
from qherd.schedulers.base import Query, Scheduler, version_query
from qherd.schedulers.gridengine import (
    accounting,
    details,
    jobs,
    machines,
    output,
    site,
    submitting,
)
from qherd.schedulers.gridengine.privacy import PRIVACY
from qherd.schedulers.parsing import PLAIN_ENVIRONMENT, RowMemo, tokens_in

_VERSION = r"(?m)^(?:OGS/GE|[SUA]?GE|N1GE|SoGE|[OG]CS) (\d\S*)"
_ACTIONS = {Action.CANCEL: "qdel", Action.HOLD: "qhold", Action.RELEASE: "qrls"}
_ID = re.compile(r"\d+(\.\d[\d,:-]*)?", re.ASCII)
_DONE = re.compile("has deleted|has registered|modified hold|already in deletion|forced the del")
_NAMED_JOB = re.compile(r'(?:job|task)s? "?(\d+)(?:\.|" task ")?(\d+)?')
_CAPACITIES_A_POLL = 200


class GridEngine(Scheduler):
    name = "gridengine"
    programs = frozenset("qacct qconf qdel qhold qhost qmod qrls qstat qsub".split())
    ignored_variables = ("SGE_DEBUG_LEVEL", "SGE_SINGLE_LINE")
    privacy = PRIVACY
    site_variables = ("SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_CLUSTER_NAME")
    task_variable = "SGE_TASK_ID"
    can_wait_for_success = False

    def __init__(
        self, cluster: str, user: str, version: str | None, settings: ClusterSettings
    ) -> None:
        super().__init__(cluster, user, version, settings)
        self._site = site.Site()
        self.accounting_lag = self._site.accounting_lag
        self._own_jobs, self._all_jobs = RowMemo[Job](), RowMemo[Job]()
        self._details = details.DetailBook(settings, user)
        self._gpu_capacities: dict[str, int | None] = {}
        self._gpu_hosts: list[str] = []

    @classmethod
    def identify(cls) -> Query[str | None]:
        return version_query(_VERSION, Command(("qstat", "-help")))

    def survey(self) -> Query[None]:
        def parse(replies: list[Reply]) -> None:
            self._site = site.parse_survey(replies[0])
            self.accounting_lag = self._site.accounting_lag

        return Query([site.survey_command(self.settings)], parse)

    def observe(self, scope: Scope, now: datetime) -> Query[Observation]:
        everyone = scope is Scope.EVERYTHING
        commands = [jobs.list_command(None if everyone else self.user)]
        commands.append(self._details.command(everyone))
        unsized = [host for host in self._gpu_hosts if host not in self._gpu_capacities]
        del unsized[_CAPACITIES_A_POLL:]
        if scope >= Scope.ROUTINE:
            commands += [machines.QUEUES, machines.hosts_command(self._site)]
            commands += [machines.capacity_command(unsized)] if unsized else []

        def parse(replies: list[Reply]) -> Observation:
            listed = self._details.complete(self._list(replies[0], everyone), replies[1], everyone)
            if scope is Scope.OWN_JOBS:
                return Observation(jobs=listed)
            if unsized:
                found = machines.parse_gpu_capacities(self._site, replies[4].text)
                self._gpu_capacities |= dict.fromkeys(unsized) | found
            hosts = machines.parse_hosts(replies[3].stdout)
            queues = machines.parse_queues(self.cluster, self._site, replies[2].stdout, hosts)
            return Observation(jobs=listed, queues=queues, nodes=self._nodes(hosts))

        return Query(commands, parse)

    def _list(self, reply: Reply, everyone: bool) -> list[Job]:
        """A defaults file can add other users, or a row for each host of a parallel job."""
        memo = self._all_jobs if everyone else self._own_jobs
        parse_row = partial(jobs.parse_row, self.cluster, self._site)
        listed: dict[str, Job] = {}
        for job in memo.parse(jobs.split_rows(reply.stdout), parse_row):
            if everyone or job.user == self.user:
                listed.setdefault(job.id, job)
        return list(listed.values())

    def _nodes(self, hosts: Sequence[machines.Host]) -> list[Node]:
        self._gpu_hosts = [host.name for host in hosts if self._site.gpu in host.facts]
        make = partial(machines.make_node, self.cluster, self._site, self._gpu_capacities)
        return list(map(make, hosts))

    def outcomes(self, jobs: Sequence[Job], now: datetime) -> Query[list[Job]]:
        commands = accounting.outcome_commands(jobs, now) if self.accounting_lag else []
        return Query(commands, partial(accounting.parse_outcomes, self.cluster, jobs))

    def part_id(self, parent: str, tasks: str) -> str:
        return f"{parent}.{tasks}"

    def explain(self, job: Job) -> str | None:
        if job.state not in QUEUED:
            return None
        if "E" in (job.native_state or ""):
            cause = "" if job.reason in (None, jobs.IN_ERROR) else f": {job.reason}"
            return (
                f"Grid Engine could not run it and has set it aside{cause}. "
                "Mend the cause and run `qherd release`, or cancel it."
            )
        if job.reason == jobs.DEPENDENCY:
            return f"It waits for the jobs that it depends on: {job.dependency}."
        if job.reason == jobs.ON_HOLD:
            return (
                "It is on hold, and waits until you run `qherd release`, or an administrator "
                "lifts a hold of theirs."
            )
        return job.reason and f"Grid Engine's scheduler says: {job.reason}."

    def output_path(self, job: Job, stream: Stream) -> str | None:
        return output.output_path(job, stream)

    @classmethod
    def directives(cls, script: str, native: Sequence[str] = ()) -> Options:
        return submitting.directives(script, native)

    @classmethod
    def stated(cls, script: str) -> dict[str, str | None]:
        return submitting.stated(script)

    def submit_command(self, submission: Submission, script_path: str) -> Command:
        return submitting.submit_command(self._site, self.user, submission, script_path)

    def as_submitted(self, job: Job, submission: Submission) -> Job:
        return submitting.with_files(job, submission)

    def read_receipt(self, reply: Reply) -> Receipt:
        return submitting.read_receipt(reply)

    def find(self, tokens: Sequence[str], since: datetime) -> Query[dict[str, str]]:
        """Only the forks that record the submit line can find a job that has already ended."""
        commands = [details.own_jobs_command(self.settings, self.user)]
        commands += [accounting.search_command(self.user, since)] if self.accounting_lag else []

        def parse(replies: list[Reply]) -> dict[str, str]:
            paths = [(n, job.script) for n, job in details.parse_details(replies[0]).items()]
            # Unreadable accounting must not hide what the queue shows.
            with contextlib.suppress(SchedulerError):
                paths += [
                    (
                        record["jobnumber"],
                        record.get("submit_cmd", record.get("submit_cmd_line", "")),
                    )
                    for reply in replies[1:]
                    for record in accounting.parse_records(reply)
                ]
            wanted = set(tokens)
            return {token: n for n, path in paths for token in tokens_in(path, wanted)}

        return Query(commands, parse)

    def act(self, action: Action, ids: Sequence[str]) -> Query[dict[str, str]]:
        """Releasing a job also clears its error state."""
        spelled = {job_id: _arguments(job_id) for job_id in ids}
        arguments = [word for words in spelled.values() for word in words]
        commands = [Command((_ACTIONS[action], *arguments), PLAIN_ENVIRONMENT)]
        stuck = [word for word in arguments if self._details.in_error(word.partition(".")[0])]
        if stuck and action is Action.RELEASE:
            commands.append(Command(("qmod", "-cj", *stuck), PLAIN_ENVIRONMENT))

        def parse(replies: list[Reply]) -> dict[str, str]:
            said = {
                f"{named[1]}.{named[2]}" if named[2] else named[1]: line.strip()
                for line in f"{replies[0].text}\n{replies[0].complaint}".split("\n")
                if not _DONE.search(line) and (named := _NAMED_JOB.search(line))
            }
            if replies[0].status and not said:
                raise replies[0].failure(_ACTIONS[action])
            return {
                job_id: complaint
                for job_id in ids
                if (complaint := said.get(job_id) or said.get(job_id.partition(".")[0]))
            }

        return Query(commands, parse)

    def set_offline(self, nodes: Sequence[str], reason: str | None) -> Command:
        """Grid Engine has nowhere to keep the reason."""
        instances = (f"*@{node}" for node in nodes)
        return Command(("qmod", "-d" if reason else "-e", *instances), required=True)


def _arguments(job_id: str) -> list[str]:
    """After a comma comes another job, not another task; and any other word is a job's name."""
    if not _ID.fullmatch(job_id):
        raise Invalid(f"{job_id!r} is not a Grid Engine job id")
    number, _, tasks = job_id.partition(".")
    return [f"{number}.{part}" for part in tasks.split(",")] if tasks else [number]
