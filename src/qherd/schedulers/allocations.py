"""What only some schedulers offer: steps inside an allocation, and a quality of service."""

from collections.abc import Sequence

from msgspec import Struct

from qherd.model.errors import Invalid
from qherd.schedulers.slurm.submitting import given_options


class Stepping(Struct, frozen=True):
    launch: tuple[str, ...] = ()
    """Runs the command that follows as a step, from inside the allocation."""
    job_variables: tuple[str, ...] = ()
    """Prefixes of the variables that would tie a new submission to the allocation."""
    kept_variables: tuple[str, ...] = ()


_STEPPING = {
    "local": Stepping(job_variables=("QHERD_JOB_ID",)),
    "slurm": Stepping(
        # Before 22.05, steps that overlap still wait for each other's memory, unless it is 0.
        launch=(
            "srun",
            "--overlap",
            "--mem=0",
            "--nodes=1",
            "--ntasks=1",
            "--export=ALL",
            "--quiet",
        ),
        job_variables=("SLURM_", "SLURMD_", "SRUN_", "PMI_", "PMIX_"),
        kept_variables=("SLURM_CONF", "SLURM_CONF_SERVER"),
    ),
}


def stepping(scheduler: str | None) -> Stepping:
    if scheduler not in _STEPPING:
        raise Invalid(f"reservations and drivers need Slurm or `local`, and this is {scheduler}")
    return _STEPPING[scheduler]


def qos_arguments(
    scheduler: str, qos: str, script: bytes, native: Sequence[str]
) -> tuple[str, ...]:
    """None, if the work names its own."""
    if scheduler != "slurm":
        raise Invalid(f"its class has a qos for this cluster, which {scheduler} does not take")
    return (
        () if "qos" in given_options(script.decode(errors="replace"), native) else (f"--qos={qos}",)
    )
