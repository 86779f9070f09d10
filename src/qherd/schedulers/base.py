"""What an adapter provides. It builds argument lists and parses bytes; it does no I/O."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar, Generic, TypeVar

from qherd.config import ClusterSettings
from qherd.model.command import Command, Reply
from qherd.model.job import Job
from qherd.model.observation import Observation, Scope
from qherd.model.request import Action, Options, Receipt, Stream, Submission
from qherd.schedulers.redaction import Privacy

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Query(Generic[Answer]):
    """One round trip. `parse` raises `SchedulerError` unless the replies are provably whole."""

    commands: Sequence[Command]
    parse: Callable[[list[Reply]], Answer]
    digest: Callable[[bytes], None] | None = None
    """May be given the first command's output in pieces, as it arrives. That command's reply then
    holds only what is left, and the query cannot be used again."""


def version_query(pattern: str, *commands: Command) -> Query[str | None]:
    """The pattern's first group, wherever the commands print it."""

    def parse(replies: list[Reply]) -> str | None:
        found = re.search(pattern, "\n".join(f"{r.text}\n{r.complaint}" for r in replies))
        return found[1] if found else None

    return Query(commands, parse)


class Scheduler(ABC):
    """Made anew for each connection. Every `now` is by the cluster's clock."""

    name: ClassVar[str]
    programs: ClassVar[frozenset[str]]
    """The keys that a cluster's `commands` may have."""
    ignored_variables: ClassVar[tuple[str, ...]] = ()
    """Prefixes of the user's variables that would change what a query or an action does."""
    ignored_at_submit: ClassVar[tuple[str, ...]] = ()
    site_variables: ClassVar[tuple[str, ...]] = ()
    """Prefixes of the variables that tell the scheduler's commands where their server is."""
    privacy: ClassVar[Privacy]
    """What a recording must hide, beyond the words that are not in the vocabulary."""
    task_variable: ClassVar[str]
    """Holds an array task's number inside the job."""
    can_wait_for_success: ClassVar[bool] = True
    """If not, a submission with `after` is refused, and must be kept back until those end."""

    accounting_lag: float = 0
    """Seconds that an outcome may take to reach `outcomes`; zero where none ever will."""

    def __init__(
        self, cluster: str, user: str, version: str | None, settings: ClusterSettings
    ) -> None:
        self.cluster = cluster
        self.user = user
        self.version = version
        self.settings = settings

    @classmethod
    @abstractmethod
    def identify(cls) -> Query[str | None]:
        """The version, if the commands on the path are this scheduler's. None is `required`."""

    def survey(self) -> Query[None]:
        """Learns, once a connection, how the site has set the scheduler up."""
        return Query((), lambda _: None)

    @abstractmethod
    def observe(self, scope: Scope, now: datetime) -> Query[Observation]:
        """Below `Scope.EVERYTHING`, the jobs are this user's alone."""

    @abstractmethod
    def outcomes(self, jobs: Sequence[Job], now: datetime) -> Query[list[Job]]:
        """The latest attempt of each record with these jobs' ids or parents.

        Records of older jobs that had the same id may be among them; the caller sorts them out.
        """

    @abstractmethod
    def part_id(self, parent: str, tasks: str) -> str:
        """The id of some tasks of an array, in a form that `act` takes."""

    @abstractmethod
    def explain(self, job: Job) -> str | None:
        """Why a queued job waits, in plain words; null if its reason is not a known one."""

    @abstractmethod
    def output_path(self, job: Job, stream: Stream) -> str | None:
        """Relative to the home directory unless absolute."""

    @classmethod
    @abstractmethod
    def directives(cls, script: str, native: Sequence[str] = ()) -> Options:
        """What the script's own lines, then the native arguments, ask for.

        Raises `Invalid` only if they are too many.
        """

    @classmethod
    @abstractmethod
    def stated(cls, script: str) -> dict[str, str | None]:
        """The script's own words for those options that must not be lost if they are unreadable."""

    @abstractmethod
    def submit_command(self, submission: Submission, script_path: str) -> Command:
        """Raises `Invalid` for what this scheduler cannot take exactly as given.

        The command runs in the submission's directory, with its variables exported. The path
        holds the token.
        """

    def as_submitted(self, job: Job, submission: Submission) -> Job:
        """Adds what only a listing would tell, in case the job ends before it is ever listed."""
        return job

    @abstractmethod
    def read_receipt(self, reply: Reply) -> Receipt:
        """Any verdict but `ACCEPTED` is checked with `find` before it is believed."""

    @abstractmethod
    def find(self, tokens: Sequence[str], since: datetime) -> Query[dict[str, str]]:
        """The job id for each token that is in this user's queue or accounting."""

    @abstractmethod
    def act(self, action: Action, ids: Sequence[str]) -> Query[dict[str, str]]:
        """The scheduler's complaint about each id that it turned down. Ids are of listed jobs,
        of their parents, or from `part_id`."""

    @abstractmethod
    def set_offline(self, nodes: Sequence[str], reason: str | None) -> Command:
        """Keeps new jobs off the nodes or, with no reason, lets them back."""
