"""How the control loops see a cluster, whatever runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from datetime import datetime

from qherd.config import ClusterSettings
from qherd.model.job import Job
from qherd.model.observation import Observation, Scope, Site
from qherd.model.request import Action, Receipt, Stream, Submission
from qherd.transport.channel import Channel
from qherd.transport.files import Files
from qherd.transport.shell import Shell


class Backend(ABC):
    """Any method that talks to the cluster may raise `ClusterError`."""

    is_embedded = False
    """Looking costs nothing, and `on_change` says when there is something to see."""
    runs_jobs = True

    def __init__(self, name: str, settings: ClusterSettings, channel: Channel) -> None:
        self.name = name
        self.settings = settings
        self.channel = channel
        self.staging = settings.staging
        self.shell = Shell(channel, settings)
        self.files = Files(self.shell.sessions)

    @abstractmethod
    async def connect(self, renew: bool = False) -> Site:
        """Cheap once it has succeeded, unless `renew` is given after a failed poll."""

    @abstractmethod
    async def observe(self, scope: Scope) -> Observation: ...

    @abstractmethod
    async def outcomes(self, jobs: Sequence[Job]) -> list[Job]:
        """What the accounting has under the ids of jobs that have left the queue."""

    @abstractmethod
    def part_id(self, parent: str, tasks: str) -> str: ...

    @abstractmethod
    def explain(self, job: Job) -> str | None: ...

    @abstractmethod
    async def output_path(self, job: Job, stream: Stream) -> str | None: ...

    @abstractmethod
    async def describe(self, submission: Submission) -> list[str]:
        """The command that would submit it. Raises `Invalid` if there can be none."""

    @abstractmethod
    async def submit(self, submissions: Sequence[Submission]) -> list[Receipt]:
        """In order, stopping after the first that is not accepted; the rest get no receipt.

        Believe only `ACCEPTED`. For any other verdict, and after an error, ask `settle`.
        """

    @abstractmethod
    async def settle(self, tokens: Sequence[str], since: datetime) -> list[Receipt]:
        """What became of each submission. It submits nothing, and may be repeated.

        `since` is by the cluster's clock.
        """

    @abstractmethod
    async def act(self, action: Action, ids: Sequence[str]) -> dict[str, str]:
        """The complaint about each id that was turned down. Silence proves nothing."""

    @abstractmethod
    async def set_offline(self, nodes: Sequence[str], reason: str | None) -> None: ...

    @abstractmethod
    async def sweep(self, unsettled: Collection[str]) -> None:
        """Clears away what old submissions left behind, sparing these tokens."""

    @property
    def can_wait_for_success(self) -> bool:
        """Whether a submission's `after` can be left to the scheduler."""
        return True

    def as_submitted(self, job: Job, submission: Submission) -> Job:
        """Adds what only a listing would tell, in case the job ends before it is ever listed."""
        return job

    def on_change(self, notify: Callable[[], None]) -> None:
        """For a backend that knows when its jobs change."""
        return

    def warnings(self) -> list[str]:
        return []

    async def close(self) -> None:
        """Leaves the channel open, for a backend with new settings to take over."""
        return
