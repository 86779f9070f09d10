"""One adapter for each scheduler. Nothing outside this package asks which one it faces."""

from collections.abc import Sequence

from qherd.model.request import Options
from qherd.schedulers.base import Scheduler
from qherd.schedulers.gridengine import GridEngine
from qherd.schedulers.lsf import Lsf
from qherd.schedulers.pbs import Pbs
from qherd.schedulers.slurm import Slurm
from qherd.schedulers.torque import Torque

SCHEDULERS: dict[str, type[Scheduler]] = {
    kind.name: kind for kind in (Slurm, Pbs, Torque, GridEngine, Lsf)
}
"""In the order of detection: Slurm sites often install look-alikes of the others' commands."""


def script_options(
    script: str, native: Sequence[str] = (), scheduler: str | None = None
) -> tuple[Options, str | None]:
    """What a script asks of this scheduler or, with none named, of whichever it is written for.

    Also the variable in which the script expects its task number.
    """
    for kind in SCHEDULERS.values():
        if scheduler in (None, kind.name):
            options = kind.directives(script, native)
            if scheduler or options != Options():
                return options, kind.task_variable
    return Options(), None
