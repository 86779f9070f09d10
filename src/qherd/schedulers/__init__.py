"""One adapter for each scheduler. Nothing outside this package asks which one it faces."""

from qherd.schedulers.base import Scheduler
from qherd.schedulers.slurm import Slurm

SCHEDULERS: dict[str, type[Scheduler]] = {kind.name: kind for kind in (Slurm,)}
"""In the order of detection: Slurm sites often install look-alikes of the others' commands."""
