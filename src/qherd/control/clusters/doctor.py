"""Tries each step of reaching a cluster, up to the first that fails."""

from collections.abc import Awaitable, Callable

from qherd.control.clusters.poller import Poller
from qherd.control.clusters.scheduler_backend import SchedulerBackend
from qherd.model.cluster import Check, ClusterStatus
from qherd.model.errors import ClusterError, NeedsLogin, SchedulerError
from qherd.model.observation import Scope


async def examine(poller: Poller) -> list[Check]:
    backend, settings = poller.backend, poller.backend.settings
    ssh = f"ssh {f'-F {settings.ssh_config} ' if settings.ssh_config else ''}{settings.ssh}"

    async def key() -> str:
        if (identity := backend.channel.identity()) is None:
            return "none is stored for it, so your ordinary SSH set-up is used"
        identity.unseal()
        return f"{identity.name}, {identity.fingerprint}"

    async def connection() -> str:
        backend.channel.allow_login()
        await backend.channel.shell_argv()
        return f"connected to {settings.ssh}"

    async def shell() -> str:
        backend.shell.forget_account()
        account = await backend.shell.account()
        return f"commands run as {account.user}"

    async def scheduler() -> str:
        assert isinstance(backend, SchedulerBackend)
        kind, version = await backend.identify()
        return f"{kind.name} {version or '(as configured; it gave no version)'}"

    async def poll() -> str:
        await poller.refresh(Scope.EVERYTHING, spaced=False)
        cluster, known = poller.cluster, poller.snapshot
        if cluster.status is not ClusterStatus.OK:
            raise SchedulerError(cluster.error)
        counts = f"{len(known.queues)} queues, {len(known.nodes)} nodes and {len(known.jobs)} jobs"
        return f"{counts} in {cluster.poll_seconds:.2f} s"

    steps: list[tuple[str, Callable[[], Awaitable[str]], str]] = [
        ("credential", key, "`qherd credential list` shows what is stored."),
        ("ssh", connection, f"Make `{ssh}` work from this machine: check its name, port and VPN."),
        ("shell", shell, "Correct `setup`, or keep your profile from prompting or exiting."),
        (
            "scheduler",
            scheduler,
            "Set `setup` (such as `module load slurm`), or give paths in `commands`.",
        ),
        (
            "poll",
            poll,
            "If the scheduler is down, qherd recovers by itself. If the command is a site's "
            "wrapper, name the real one in `commands`. If it is only slow, raise `timeout`.",
        ),
    ]
    if not backend.runs_jobs:
        steps = [step for step in steps if step[0] != "scheduler"]
    checks = []
    for step, attempt, remedy in steps[4 if backend.is_embedded else 0 if settings.ssh else 2 :]:
        try:
            checks.append(Check(step, True, await attempt()))
        except ClusterError as error:
            if isinstance(error, NeedsLogin) and attempt is not key:
                remedy = f"Run `qherd login {poller.name}`."
            return [*checks, Check(step, False, str(error), remedy)]
    remedy = "Correct the cluster's settings, or ask its administrators."
    return checks + [Check("settings", False, text, remedy) for text in poller.cluster.warnings]
