"""A node's processes, as its last heartbeat had them."""

from collections.abc import Collection, Sequence

from qherd.machines.allocations import job_numbers
from qherd.machines.pulse import Pulse
from qherd.machines.report import unpack
from qherd.model.job import Job
from qherd.model.machine import Process
from qherd.model.principal import Principal, Role


def list_processes(
    reader: Principal, pulse: Pulse, jobs: Sequence[Job], users: Collection[str], only_aliens: bool
) -> list[Process]:
    """Everyone's if `users` is empty."""
    machine = pulse.machine
    aliens = {suspect.alien.pid for suspect in machine.suspects if suspect.is_flagged}
    if not pulse.vitals or (only_aliens and not aliens):
        return []
    report, seen_at = unpack(pulse.packed), machine.heartbeat.heard_at
    ids: dict[str, str] = {}
    for job in jobs:
        # Tasks of an array that share a number can be told only as the array.
        ids |= {n: (n in ids and job.parent) or job.id for n in job_numbers(job)}
    ids |= {job.serial: job.id for job in jobs if job.serial}
    return [
        Process(
            cluster=machine.cluster,
            node=machine.name,
            pid=row.pid,
            parent=row.parent,
            user=row.user,
            command=row.command,
            arguments=row.arguments if reader.role is Role.ADMINISTRATOR else None,
            started_at=report.started_at(row, seen_at),
            memory=row.memory,
            job=next((ids[n] for n in row.job.split(",") if n in ids), row.job or None),
            alien=row.pid in aliens,
            seen_at=seen_at,
        )
        for row in report.processes
        if (not users or row.user in users) and (not only_aliens or row.pid in aliens)
    ]
