"""What PBS and Torque have kept in common since they parted."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import ClassVar

from qherd.config import ClusterSettings
from qherd.model.cluster import Node
from qherd.model.command import Command, Reply
from qherd.model.errors import SchedulerError
from qherd.model.job import Job, JobState
from qherd.model.observation import Observation, Scope
from qherd.model.request import Action, Receipt
from qherd.model.tasks import task_set
from qherd.schedulers.base import Query, Scheduler, version_query
from qherd.schedulers.parsing import RowMemo, batches, task_count, tokens_in
from qherd.schedulers.pbs_family import jobs, machines, qsub, reasons, values
from qherd.schedulers.pbs_family.machines import Attributes
from qherd.schedulers.pbs_family.privacy import PRIVACY
from qherd.schedulers.pbs_family.table import Table

_ACTIONS = {Action.CANCEL: "qdel", Action.HOLD: "qhold", Action.RELEASE: "qrls"}
IDS_A_COMMAND = 500
_NO_SERVER = re.compile("(cannot|couldn't) connect to (default )?(server|cluster)", re.IGNORECASE)
_CUT_ID = "`qstat -a` may have cut this id short, so qherd does not act on it"
_CANNOT_RUN = (126, 127)


class PbsFamily(Scheduler):
    privacy = PRIVACY
    site_variables = ("PBS_CONF_FILE", "PBS_DEFAULT", "PBS_SERVER")
    ignored_variables = ("PBS_QSTAT_",)
    ignored_at_submit = ("PBS_DPREFIX",)
    accounting_lag = 5

    version_line: ClassVar[str]
    """A regular expression for the answer to `qstat --version`."""
    owner_label: ClassVar[bytes]
    """What comes before the owner's name in a job's row."""
    table_flags: ClassVar[str]
    table_states: ClassVar[dict[str, JobState]]
    queue_command: ClassVar[Command]
    node_command: ClassVar[Command]

    def __init__(
        self, cluster: str, user: str, version: str | None, settings: ClusterSettings
    ) -> None:
        super().__init__(cluster, user, version, settings)
        self._parse_row = partial(self.parse_row, cluster)
        self._server: Attributes = {}
        self._others_hidden = False
        self._queues: Mapping[str, Attributes] = {}
        self._table = Table(cluster, user, self.table_states)
        self._is_light = settings.listing == "light"
        self._own_jobs, self._all_jobs = RowMemo[Job | jobs.Array](), RowMemo[Job | jobs.Array]()

    @abstractmethod
    def _full_listing(self, user: str | None) -> Command: ...

    @abstractmethod
    def _split_rows(self, stdout: bytes) -> Iterable[bytes]: ...

    @staticmethod
    @abstractmethod
    def parse_row(cluster: str, row: bytes) -> Job | jobs.Array: ...

    @staticmethod
    @abstractmethod
    def parse_queues(text: str) -> Mapping[str, Attributes]: ...

    @staticmethod
    @abstractmethod
    def parse_nodes(cluster: str, text: str, queues: Mapping[str, Attributes]) -> list[Node]: ...

    @abstractmethod
    def _token_listings(self) -> list[Command]:
        """The first lists this user's queue; any others, which may fail, the history."""

    @abstractmethod
    def _submit_arguments(self, row: bytes) -> str: ...

    @classmethod
    def identify(cls) -> Query[str | None]:
        return version_query(cls.version_line, Command(("qstat", "--version")))

    def survey(self) -> Query[None]:
        """Some sites keep the server's settings to themselves, and polls do without them."""

        def parse(replies: list[Reply]) -> None:
            servers = machines.read_blocks(replies[0].text, "Server").values()
            self._learn(next(iter(servers), {}) if replies[0].status == 0 else {})

        return Query([values.query("qstat", "-Bf")], parse)

    def _learn(self, server: Attributes) -> None:
        self._server = server
        shown = not server or values.is_true(server.get("query_other_jobs"))
        self._others_hidden = not shown and self.user != "root"

    def observe(self, scope: Scope, now: datetime) -> Query[Observation]:
        user = None if scope is Scope.EVERYTHING else self.user
        if self._is_light:
            listings = [self._table_command(user), values.query("qselect", "-u", self.user)]
        else:
            listings = [self._full_listing(user)]
        others = [self.queue_command, self.node_command] if scope >= Scope.ROUTINE else []
        shows_all = user is None and values.is_true(self._server.get("query_other_jobs"))
        beforehand = [self.queue_command] if shows_all else []

        def parse(answers: list[Reply]) -> Observation:
            replies = answers[len(beforehand) :]
            if scope is Scope.OWN_JOBS:
                return Observation(jobs=self._read_jobs(replies, user))
            self._queues = queues = self.parse_queues(replies[-2].text)
            listed = self._read_jobs(replies, user)
            if shows_all and not replies[0].stdout.strip():
                _check_emptiness(self.parse_queues(answers[0].text), queues)
            # Operators see everyone's jobs whatever the setting.
            if self._others_hidden and any(job.user != self.user for job in listed):
                self._others_hidden = False
            default = self._server.get("default_queue")
            return Observation(
                jobs=listed,
                queues=[machines.queue(self.cluster, *entry, default) for entry in queues.items()],
                nodes=self._read_nodes(replies[-1], queues),
                others_hidden=self._others_hidden,
            )

        return Query([*beforehand, *listings, *others], parse)

    def _may_be_cut(self, job_id: str) -> bool:
        return self._is_light and not self._table.is_whole(job_id)

    def _table_command(self, user: str | None) -> Command:
        return values.query(
            "qstat", self.table_flags, *(("-u", user) if user else ()), required=True
        )

    def _rows(self, stdout: bytes, user: str | None) -> Iterable[bytes]:
        """Skips most of other users' rows unread. One with no owner is left to be refused."""
        rows, label = self._split_rows(stdout), self.owner_label
        if user is None:
            return rows
        own = label + user.encode()
        return (row for row in rows if own in row or label not in row)

    def _read_jobs(self, replies: list[Reply], user: str | None) -> list[Job]:
        stdout = values.listing(replies[0])
        if self._is_light:
            own_ids = None if replies[1].status else replies[1].text.split()
            self._table.learn_ids(own_ids or ())
            listed = self._table.parse(replies[0].text, self._queues, None if user else own_ids)
            listed = self._table.without_own_ends(listed)
        else:
            memo = self._own_jobs if user else self._all_jobs
            listed = jobs.flatten(memo.parse(self._rows(stdout, user), self._parse_row))
        return [job for job in listed if job.user == user] if user else listed

    def _read_nodes(self, reply: Reply, queues: Mapping[str, Attributes]) -> list[Node] | None:
        """Null where the site keeps `pbsnodes` from its users."""
        if reply.status == 0:
            return self.parse_nodes(self.cluster, reply.text, queues)
        if re.search("no node list|No nodes found", reply.complaint):
            return []
        if reply.status in _CANNOT_RUN or "Unauthorized Request" in reply.complaint:
            return None
        raise reply.failure("pbsnodes")

    def _read_records(self, reply: Reply, absent: str) -> list[Job]:
        """The answer about named jobs, where complaints that match `absent` are no failure."""
        complaints = [line for line in reply.complaint.split("\n") if line]
        if reply.status and not (complaints and all(re.search(absent, c) for c in complaints)):
            if self._is_light and not _NO_SERVER.search(reply.complaint):
                return []
            raise reply.failure("qstat", is_private=True)
        return jobs.flatten(map(self._parse_row, self._rows(reply.stdout, None)))

    def part_id(self, parent: str, tasks: str) -> str:
        return values.with_tasks(parent, tasks)

    def explain(self, job: Job) -> str | None:
        return reasons.explain(job)

    def read_receipt(self, reply: Reply) -> Receipt:
        receipt = qsub.read_receipt(reply)
        self._table.learn_ids([receipt.job] if receipt.job else [])
        return receipt

    def find(self, tokens: Sequence[str], since: datetime) -> Query[dict[str, str]]:
        """A job's submit arguments end with its script's path, which holds the token."""
        queue, *history = self._token_listings()
        # Where the full listing may be refused, the table shows that the server is up.
        proof = [self._table_command(self.user)] if self._is_light else []
        listings = [Command(queue.argv, queue.env) if self._is_light else queue, *history]

        def parse(replies: list[Reply]) -> dict[str, str]:
            values.listing(replies[0])
            answers = (reply.stdout for reply in replies[len(proof) :] if reply.status == 0)
            wanted = set(tokens)
            return {
                token: job.parent or job.id
                for stdout in answers
                for row in self._rows(stdout, self.user)
                for token in tokens_in(self._submit_arguments(row), wanted)
                for job in jobs.flatten([self._parse_row(row)])
                if job.user == self.user
            }

        return Query([*proof, *listings], parse)

    def act(self, action: Action, ids: Sequence[str]) -> Query[dict[str, str]]:
        program = _ACTIONS[action]
        refused: dict[str, str] = {}
        asked_as: dict[str, str] = {}
        for job_id in ids:
            parts = values.JOB_ID.fullmatch(job_id)
            if self._may_be_cut(job_id):
                refused[job_id] = _CUT_ID
            # Torque would take the word `all` for every job.
            elif not parts or (parts[2] and not task_count(parts[2])):
                refused[job_id] = "this is not the id of a job"
            else:
                tasks = [values.with_tasks(job_id, str(t)) for t in sorted(task_set(parts[2]))]
                asked_as |= dict.fromkeys(tasks or [job_id], job_id)
        groups = list(batches(asked_as, IDS_A_COMMAND))

        def parse(replies: list[Reply]) -> dict[str, str]:
            complaints = dict(refused)
            for group, reply in zip(groups, replies, strict=True):
                for job_id, words in _complaints(program, group, reply).items():
                    complaints.setdefault(asked_as[job_id], words)
            return complaints

        return Query([values.query(program, *group) for group in groups], parse)


def _check_emptiness(before: Mapping[str, Attributes], after: Mapping[str, Attributes]) -> None:
    """A job that merely came or went during the round trip is in only one of the two counts."""
    for name, queue in after.items():
        if count := min(machines.active_jobs(before.get(name, {})), machines.active_jobs(queue)):
            raise SchedulerError(
                f"qstat listed no jobs, but counts {count} in the queue {name}; if this site "
                'shows you only your own, set `scope = "mine"`'
            )


def _complaints(program: str, ids: list[str], reply: Reply) -> dict[str, str]:
    """A complaint ends with the id, but for a few that name none."""
    lines = [line.strip() for line in re.findall(rf"(?m)^{program}:(.*)", reply.complaint)]
    if _NO_SERVER.search(reply.complaint) or (reply.status and not lines):
        raise reply.failure(program)
    by_sequence = {values.sequence(job_id): job_id for job_id in ids}
    complaints = {}
    for line in lines:
        words, _, last = line.rpartition(" ")
        if job_id := by_sequence.get(values.sequence(last)):
            complaints[job_id] = words.rstrip(" :")
        elif len(ids) == 1 and reply.status:
            complaints[ids[0]] = line
    return complaints
