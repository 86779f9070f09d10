"""Finding the processes that no job accounts for."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from qherd.config import ClusterSettings
from qherd.machines.allocations import Allocations, job_numbers
from qherd.machines.report import Report, Row
from qherd.model.cluster import Alien
from qherd.model.machine import SIGHTINGS, Suspect

MOST_SUSPECTS = 500
# systemd lends these to services, whatever UID_MIN says.
_DYNAMIC_UIDS = range(61_184, 65_520)
_LONGEST_COMMAND = 15


class Coverage(Struct, frozen=True):
    """When the listings of jobs began that can still be trusted."""

    account: str | None = None
    own: datetime | None = None
    everyone: datetime | None = None

    def of(self, user: str) -> datetime | None:
        return self.own if user == self.account else self.everyone


def unaccounted(
    report: Report, node: str, allocations: Allocations, settings: ClusterSettings
) -> list[Row]:
    uid_min = report.uid_min if settings.uid_min is None else settings.uid_min
    users = settings.exempt_users
    commands = {command[:_LONGEST_COMMAND] for command in settings.exempt_commands}
    held: dict[str, set[str]] = {}
    for job in (*allocations.on(node), *allocations.unplaced):
        held.setdefault(job.user, set()).update(job_numbers(job))

    def is_accounted_for(row: Row) -> bool:
        if not row.evidence:
            return row.user in held
        if row.evidence == "environment":
            # Anyone can set a variable, so it must name a job that this user has here.
            return not held.get(row.user, set()).isdisjoint(row.job.split(","))
        return row.evidence == "probe" or row.job in allocations.numbers

    return [
        row
        for row in report.processes
        if row.uid >= uid_min
        and not is_accounted_for(row)
        and row.user not in users
        and row.command not in commands
        and row.uid not in _DYNAMIC_UIDS
    ]


def sight(
    before: Sequence[Suspect], rows: Sequence[Row], report: Report, jobs: Coverage, at: datetime
) -> tuple[Suspect, ...]:
    """The suspects after one more probe, in which `rows` were unaccounted for."""
    known = {suspect.identity: suspect for suspect in before}
    after = []
    for row in sorted(rows, key=lambda row: row.start)[:MOST_SUSPECTS]:
        suspect = known.get((report.boot, row.pid, row.start))
        if suspect is None:
            alien = Alien(
                row.pid, row.user, row.command, report.started_at(row, at), row.job or None
            )
            suspect = Suspect(alien, report.boot, row.start)
        listed_at = jobs.of(row.user)
        if listed_at and not suspect.is_flagged:
            # A listing from before the process began may just not have its job yet.
            most = SIGHTINGS if listed_at > suspect.alien.started_at else SIGHTINGS - 1
            suspect = replace(suspect, sightings=min(suspect.sightings + 1, most))
        after.append(suspect)
    return tuple(after)
