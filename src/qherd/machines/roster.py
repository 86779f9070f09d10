"""One cluster's nodes, kept current as polls and heartbeats arrive and as time passes."""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from qherd.config import ClusterSettings
from qherd.machines.aliens import Coverage, sight, unaccounted
from qherd.machines.allocations import Allocations
from qherd.machines.hosts import MOST_HOSTS, is_host_name
from qherd.machines.names import Directory
from qherd.machines.pulse import Pulse, beat, first_pulse
from qherd.machines.report import inflate, parse_report, unpack
from qherd.machines.view import Tally, status_of, with_pulse, with_shares
from qherd.model.change import Change
from qherd.model.cluster import Alien, Node, NodeStatus
from qherd.model.errors import Invalid
from qherd.model.event import Event
from qherd.model.job import Job
from qherd.model.machine import Machine, Suspect

MISSED_BEATS = 6


class Survey(Struct, frozen=True, kw_only=True):
    """What the scheduler and the inventory say."""

    scheduled: Mapping[str, Node] = {}
    unwatched: Collection[str] = ()
    inventory: Sequence[str] = ()
    jobs: Collection[Job] = ()
    sees_all_jobs: bool = False


class Roster:
    def __init__(self, cluster: str, settings: ClusterSettings, pulses: Iterable[Pulse] = ()):
        self.cluster, self.settings = cluster, settings
        self.pulses = {pulse.machine.name: pulse for pulse in pulses}
        self.nodes: dict[str, Node] = {}
        self.tally = Tally()
        self.directory = Directory((), (), None)
        self.allocations = Allocations((), self.directory)
        self.listed: set[str] = set()
        self._survey = Survey()
        living = sorted((p.clock, n) for n, p in self.pulses.items() if not p.machine.is_silent)
        self._awaited = OrderedDict((name, clock) for clock, name in living)
        """When each node that is not silent was last heard, the longest ago first."""
        self._errors: dict[str, str] = {}
        self._events: list[Event] = []
        self._unsaved: set[str] = set()

    def survey(self, survey: Survey, at: datetime) -> None:
        old, self._survey = self._survey, replace(survey, jobs=())
        is_same = old.scheduled.keys() == survey.scheduled.keys() and self.directory.names
        if not (is_same and old.inventory == survey.inventory):
            self._rename(at)
        self.allocations = Allocations(survey.jobs, self.directory)
        for name in self.directory.names:
            self._show(name, at)

    def hear(
        self,
        given: str | None,
        packed: bytes,
        jobs: Coverage,
        at: datetime,
        clock: float,
        *,
        by_agent: bool = True,
    ) -> str:
        """Returns the node's name. If it raises `Invalid`, nothing has changed."""
        message = inflate(packed)
        report = parse_report(message)
        given = given or report.host
        if not is_host_name(given):
            raise Invalid(f"{given[:80]!r} is not a host name")
        name = self.directory.identify(given, report.addresses)
        if name not in self.directory.names and len(self.directory.names) >= MOST_HOSTS:
            raise Invalid(f"{self.cluster} already has the limit of {MOST_HOSTS:,} nodes")
        shown = self.nodes.get(name)
        old = self.pulses.get(name) or first_pulse(
            self.cluster, name, shown.status if shown else None, at, clock
        )
        was = old.machine
        if (given, report.addresses) != (was.given_name, was.addresses):
            self._unsaved.add(name)
            for double in self.directory.learn(name, given, report.addresses):
                self._drop(double, at)
        suspects: tuple[Suspect, ...] = ()
        if self.settings.aliens:
            rows = unaccounted(report, name, self.allocations, self.settings)
            suspects = sight(was.suspects, rows, report, jobs, at)
        self.pulses[name] = new = beat(
            old, given, len(message), packed, report, suspects, at, clock
        )
        if by_agent != was.has_agent:
            self._amend(name, has_agent=by_agent)
        self._awaited[name] = clock
        self._awaited.move_to_end(name)
        self._errors.pop(name, None)
        self._show(name, at)
        self._announce_findings(was, new.machine, at)
        return name

    def fail(self, name: str, error: str, at: datetime) -> None:
        """A probe that failed says only why; silence is what makes a node down."""
        if name in self.directory.names:
            self._errors[name] = error
            self._show(name, at)

    def expire(self, at: datetime, clock: float) -> None:
        horizon = clock - MISSED_BEATS * self.settings.heartbeat
        while self._awaited and next(iter(self._awaited.values())) <= horizon:
            name, _ = self._awaited.popitem(last=False)
            self._amend(name, is_silent=True)
            self._show(name, at)

    def forget(self, name: str, at: datetime) -> None:
        """Drops what was heard from it, and the node itself unless it is listed."""
        self._drop_pulse(name)
        self._rename(at)
        if name in self.directory.names:
            self._show(name, at)

    def confirmed_alien(self, name: str, pid: int) -> Suspect | None:
        """It is flagged, and the jobs as they are known now do not account for it either."""
        pulse = self.pulses.get(name)
        if not (pulse and pulse.vitals):
            return None
        rows = unaccounted(unpack(pulse.packed), name, self.allocations, self.settings)
        flagged = (s for s in pulse.machine.suspects if s.is_flagged and s.alien.pid == pid)
        return next(flagged, None) if any(row.pid == pid for row in rows) else None

    @property
    def has_events(self) -> bool:
        return bool(self._events)

    def take_change(self, everything: bool = False) -> Change | None:
        """What must be stored since the last call. A heartbeat with no news adds nothing."""
        names = self._unsaved | self.pulses.keys() if everything else self._unsaved
        if not (names or self._events):
            return None
        change = Change(
            events=self._events,
            machines=[self.pulses[name].machine for name in names if name in self.pulses],
            removed_machines=[(self.cluster, name) for name in names if name not in self.pulses],
        )
        self._events, self._unsaved = [], set()
        return change

    def put_back(self, change: Change) -> None:
        """For a change that could not be stored."""
        self._events[:0] = change.events
        self._unsaved.update(machine.name for machine in change.machines)
        self._unsaved.update(name for _, name in change.removed_machines)

    def _rename(self, at: datetime) -> None:
        """Settles the names afresh. A node that is no longer listed goes, until it reports."""
        survey, was_listed = self._survey, self.listed
        self.directory = directory = Directory(
            survey.scheduled, survey.inventory, self.settings.domain
        )
        self.listed = set(directory.names)
        for name in sorted(self.pulses, key=lambda name: name not in self.listed):
            machine = self.pulses[name].machine
            try:
                is_kept = directory.identify(machine.given_name, machine.addresses) == name
            except Invalid:
                is_kept = False
            if name in self.listed or (is_kept and machine.has_agent and name not in was_listed):
                directory.learn(name, machine.given_name, machine.addresses)
            else:
                self._drop_pulse(name)
        for name in (self.nodes.keys() | self.pulses.keys()) - directory.names.keys():
            self._drop(name, at)

    def _drop(self, name: str, at: datetime) -> None:
        self._drop_pulse(name)
        self._errors.pop(name, None)
        if node := self.nodes.pop(name, None):
            self.tally.count(node, -1)
            # The poll announces the scheduler's own nodes.
            if not node.has_scheduler:
                self._announce("node.removed", name, at, node=node)

    def _drop_pulse(self, name: str) -> None:
        self._awaited.pop(name, None)
        if self.pulses.pop(name, None):
            self._unsaved.add(name)

    def _amend(self, name: str, **fields: object) -> None:
        pulse = self.pulses[name]
        self.pulses[name] = replace(pulse, machine=replace(pulse.machine, **fields))
        self._unsaved.add(name)

    def _show(self, name: str, at: datetime) -> None:
        if old := self.nodes.get(name):
            self.tally.count(old, -1)
        if name in self._survey.unwatched:
            self.nodes.pop(name, None)
            return
        self.nodes[name] = node = self._joined(name)
        self.tally.count(node, +1)
        pulse = self.pulses.get(name)
        if not pulse or node.status is pulse.machine.status:
            return
        # Not having heard a node since the server started is no news of the node.
        if node.status is not NodeStatus.DEFINED or pulse.vitals or pulse.machine.is_silent:
            if pulse.machine.status is None:
                self._announce("node.added", name, at, node=node)
            self._announce(f"node.{node.status}", name, at, node=node)
            self._amend(name, status=node.status)

    def _joined(self, name: str) -> Node:
        survey, settings = self._survey, self.settings
        scheduled, pulse = survey.scheduled.get(name), self.pulses.get(name)
        status = status_of(scheduled, pulse, must_report=settings.probe != "off")
        node = scheduled or Node(cluster=self.cluster, name=name, status=status)
        node = replace(node, status=status, probe_error=self._errors.get(name))
        if pulse:
            node = with_pulse(node, pulse, settings)
        jobs = self.allocations.on(name)
        return with_shares(node, jobs, survey.sees_all_jobs, settings.share_quantum)

    def _announce_findings(self, was: Machine, now: Machine, at: datetime) -> None:
        name = now.name
        if bool(was.swapping) != bool(now.swapping):
            kind = "node.swapping" if now.swapping else "node.swap_ended"
            self._announce(kind, name, at, node=self.nodes.get(name))
        before, after = (
            {s.identity: s.alien for s in machine.suspects if s.is_flagged}
            for machine in (was, now)
        )
        for kind, these, those in (("alien.gone", before, after), ("alien.found", after, before)):
            for identity, alien in these.items():
                if identity not in those:
                    self._announce(kind, name, at, alien=alien)

    def _announce(
        self,
        kind: str,
        name: str,
        at: datetime,
        node: Node | None = None,
        alien: Alien | None = None,
    ) -> None:
        self._unsaved.add(name)
        if name not in self._survey.unwatched:
            self._events.append(
                Event(at=at, kind=kind, cluster=self.cluster, subject=name, node=node, alien=alien)
            )
