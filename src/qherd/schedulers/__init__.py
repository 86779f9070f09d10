"""One adapter for each scheduler. Nothing outside this package asks which one it faces."""

import re
from collections.abc import Sequence

from msgspec.structs import astuple

from qherd.model.errors import Invalid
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
_NO_LIMIT = re.compile(r"[0:-]+[KMGT]?|-1|unlimited|infinite|infinity", re.IGNORECASE)


def script_options(
    script: str, native: Sequence[str] = (), scheduler: str | None = None
) -> tuple[Options, str | None]:
    """What a script asks of this scheduler or, with none named, of whichever it is written for.

    Also the variable in which the script expects its task number.
    """
    kind = SCHEDULERS[scheduler] if scheduler else _written_for(script, native)
    return (kind.directives(script, native), kind.task_variable) if kind else (Options(), None)


def check_directives(script: str) -> None:
    """For a script that no scheduler will read, and so refuse for a value that makes no sense."""
    if not (kind := _written_for(script, ())):
        return
    options = kind.directives(script)
    for name, text in kind.stated(script).items():
        if text and getattr(options, name) is None and not _NO_LIMIT.fullmatch(text):
            raise Invalid(
                f"the script gives its {name} as {text[:80]!r}, which is unreadable or too large"
            )


def _written_for(script: str, native: Sequence[str]) -> type[Scheduler] | None:
    """The one that makes most of it: PBS reads a part of what is meant for Torque."""

    def understanding(kind: type[Scheduler]) -> tuple[int, int]:
        read = astuple(kind.directives(script, native))
        return sum(map(bool, read)), sum(map(bool, kind.stated(script).values()))

    if not native and "#" not in script.removeprefix("#!"):
        return None
    best = max(SCHEDULERS.values(), key=understanding)
    return best if any(understanding(best)) else None
