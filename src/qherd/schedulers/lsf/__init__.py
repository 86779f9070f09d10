"""IBM Spectrum LSF 10.1, from the second fix pack, which brought `-json`."""

import contextlib
import posixpath
import re
from collections.abc import Sequence
from datetime import datetime

from qherd.config import ClusterSettings
from qherd.model.command import Command, Reply
from qherd.model.errors import Invalid, SchedulerError
from qherd.model.job import Job
from qherd.model.observation import Observation, Scope
from qherd.model.request import Action, Options, Receipt, Stream, Submission
from qherd.schedulers.base import Query, Scheduler, version_query
from qherd.schedulers.lsf import history, jobs, machines, reasons, submitting, values
from qherd.schedulers.lsf.jobs import bjobs, decode_row, row_parser
from qherd.schedulers.lsf.privacy import PRIVACY
from qherd.schedulers.parsing import RowMemo, batches, release, unexpected

_VERSION = r"(?m)^(?:IBM|Platform) .{0,100}?LSF\D{0,100}(\d+(?:\.\d+)+)"
_OLDEST_RELEASE = (10,)
_ACTIONS = {Action.CANCEL: "bkill", Action.HOLD: "bstop", Action.RELEASE: "bresume"}
# To these commands, job 0 means all of the user's jobs.
_ID = re.compile(r"[1-9]\d*(\[[\d,:-]+\])?", re.ASCII)
_COMPLAINT = re.compile(r"(?m)^Job <([^>]+)>: (?!Operation is in progress)(.+)")
_IDS_A_COMMAND = 2000


class Lsf(Scheduler):
    name = "lsf"
    programs = frozenset(
        "badmin bhist bhosts bjobs bkill bmgroup bqueues bresume bstop bsub lshosts lsid".split()
    )
    ignored_variables = ("LSB_BJOBS_", "LSB_BQUEUES_", "LSB_BHOSTS_", "LSB_DEFAULT_JOBGROUP")
    ignored_at_submit = ("BSUB_QUIET", "BSUB_CHK_RESREQ", "BSUB_BLOCK")
    privacy = PRIVACY
    site_variables = ("LSF_", "EGO_")
    task_variable = "LSB_JOBINDEX"
    accounting_lag = 30

    def __init__(
        self, cluster: str, user: str, version: str | None, settings: ClusterSettings
    ) -> None:
        super().__init__(cluster, user, version, settings)
        self._site = machines.Site()
        self._with_gpus = False
        self._own_jobs, self._all_jobs = RowMemo[Job](), RowMemo[Job]()
        self._forgotten: set[str] = set()

    @classmethod
    def identify(cls) -> Query[str | None]:
        """Only `lsid` knows the fix pack, and only `-V` answers while the cluster is down."""
        return version_query(_VERSION, values.query("lsid"), values.query("bjobs", "-V"))

    def survey(self) -> Query[None]:
        if self.version and release(self.version) < _OLDEST_RELEASE:
            raise SchedulerError(f"qherd needs LSF 10.1 or later, and this is {self.version}")

        def parse(replies: list[Reply]) -> None:
            with contextlib.suppress(SchedulerError):
                values.records("bjobs", replies[1])
                self._with_gpus = True
            self._site = machines.parse_survey(*replies[2:])

        # The first stops the others from each waiting for a server that is down.
        gpu_probe = values.query("bjobs", "-o", "jobid gpu_num", "-json")
        return Query([machines.QUEUES, gpu_probe, *machines.SURVEY], parse)

    def observe(self, scope: Scope, now: datetime) -> Query[Observation]:
        everyone = scope is Scope.EVERYTHING
        commands = [machines.QUEUES, machines.HOSTS, machines.GPUS] * (scope >= Scope.ROUTINE)
        # Not `required`, since some releases exit with an error where there are no jobs.
        commands.append(bjobs(self._with_gpus, ("-u", "all" if everyone else self.user)))

        def parse(replies: list[Reply]) -> Observation:
            memo = self._all_jobs if everyone else self._own_jobs
            parse_row = row_parser(self.cluster, "" if everyone else self.user, now.date())
            listed = memo.parse(values.records("bjobs", replies[-1]), parse_row)
            if not everyone:
                # `-u` also takes the name of a group, which may be the same as the user's.
                listed = [job for job in listed if job.user == self.user]
            # A job that was requeued can show twice, and its live row is the one to keep.
            unique = {job.id: job for job in listed}
            if len(unique) < len(listed):
                unique |= {job.id: job for job in listed if job.native_state != "ZOMBI"}
                listed = list(unique.values())
            if scope is Scope.OWN_JOBS:
                return Observation(jobs=listed)
            return Observation(
                jobs=listed,
                queues=machines.parse_queues(self.cluster, self._site, replies[0].text),
                nodes=machines.parse_nodes(self.cluster, self._site, replies[1].text, replies[2]),
            )

        return Query(commands, parse)

    def outcomes(self, jobs: Sequence[Job], now: datetime) -> Query[list[Job]]:
        """`bhist` is slow, so it is asked only about jobs that `bjobs` has already disowned."""
        numbers = sorted({job.parent or job.id for job in jobs})
        recent = [bjobs(self._with_gpus, ["-a"], ids) for ids in batches(numbers, _IDS_A_COMMAND)]
        old = [number for number in numbers if number in self._forgotten][:_IDS_A_COMMAND]

        def parse(replies: list[Reply]) -> list[Job]:
            parse_row = row_parser(self.cluster, self.user, now.date())
            found = [
                parse_row(record)
                for reply in replies[: len(recent)]
                for record in values.records("bjobs", reply)
                if not decode_row(record).error
            ]
            remembered = {job.id for job in found}
            parents = {job.parent for job in found}
            self._forgotten = (self._forgotten - set(numbers)) | {
                job.parent or job.id
                for job in jobs
                if job.id not in remembered and job.id not in parents
            }
            # Many login nodes cannot read the event logs at all.
            with contextlib.suppress(SchedulerError):
                for reply in replies[len(recent) :]:
                    logged = history.parse_outcomes(self.cluster, now.date(), reply)
                    found += [job for job in logged if job.id not in remembered]
            return found

        return Query(recent + [history.by_id(old)] * bool(old), parse)

    def part_id(self, parent: str, tasks: str) -> str:
        return f"{parent}[{tasks}]"

    def explain(self, job: Job) -> str | None:
        return reasons.explain(job)

    def output_path(self, job: Job, stream: Stream) -> str | None:
        """Null for a job whose output is mailed."""
        own_file = job.stderr if stream == "stderr" else None
        if not (pattern := own_file or job.stdout):
            return None
        if pattern.endswith("/"):
            pattern += ("%J.%I" if job.parent else "%J") + (".err" if own_file else ".out")
        path = pattern.replace("%J", job.parent or job.id).replace("%I", job.array_tasks or "0")
        path = values.from_home(path)
        return path if path.startswith("~/") else posixpath.join(job.workdir or "", path)

    @classmethod
    def directives(cls, script: str, native: Sequence[str] = ()) -> Options:
        return submitting.directives(script, native)

    @classmethod
    def stated(cls, script: str) -> dict[str, str | None]:
        return submitting.stated(script)

    def submit_command(self, submission: Submission, script_path: str) -> Command:
        return submitting.submit_command(submission, script_path)

    def read_receipt(self, reply: Reply) -> Receipt:
        return submitting.read_receipt(reply)

    def find(self, tokens: Sequence[str], since: datetime) -> Query[dict[str, str]]:
        def parse(replies: list[Reply]) -> dict[str, str]:
            found = {}
            # Unreadable event logs must not hide what the queue shows.
            with contextlib.suppress(SchedulerError):
                found = history.parse_tokens(replies[1])
            for record in values.records("bjobs", replies[0]):
                row = decode_row(record)
                if not row.jobid:
                    raise unexpected("bjobs", record)
                if token := jobs.TOKEN.search(row.job_description):
                    found[token[1]] = row.jobid
            return {token: found[token] for token in tokens if token in found}

        listing = ("bjobs", "-a", "-u", self.user, "-o", "jobid job_description", "-json")
        return Query([values.query(*listing), history.submitted_since(self.user, since)], parse)

    def act(self, action: Action, ids: Sequence[str]) -> Query[dict[str, str]]:
        """Holding a job that already runs suspends it."""
        for job_id in ids:
            if not _ID.fullmatch(job_id):
                raise Invalid(f"{job_id!r} is not an LSF job id")

        def parse(replies: list[Reply]) -> dict[str, str]:
            said = f"{replies[0].text}\n{replies[0].complaint}"
            if replies[0].status and "Job <" not in said:
                raise replies[0].failure(_ACTIONS[action])
            complaints = dict(_COMPLAINT.findall(said))
            return {job_id: complaints[job_id] for job_id in ids if job_id in complaints}

        return Query([values.query(_ACTIONS[action], *ids)], parse)

    def set_offline(self, nodes: Sequence[str], reason: str | None) -> Command:
        change = ("hclose", "-C", reason) if reason else ("hopen",)
        return values.query("badmin", *change, *nodes, required=True)
