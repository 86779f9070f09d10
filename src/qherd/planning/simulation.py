"""Replays jobs through a policy and the same guard rails, as if only its nodes ran them."""

from collections import deque
from collections.abc import Sequence
from datetime import datetime, timedelta
from math import inf
from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from qherd.config.sources import SourceSettings
from qherd.model.cluster import Node, NodeStatus
from qherd.model.policy import Ask, BasePolicy, Situation
from qherd.model.source import NodeSize, NodeState, Simulation, Source
from qherd.planning.scaling import decided, moved, observed

TICK = timedelta(seconds=30)
_LONGEST_TAIL = timedelta(days=2)


class PastJob(Struct, frozen=True):
    ask: Ask
    submitted_at: datetime
    eligible_at: datetime
    """Until then it was held, or waited for another job."""
    seconds: float


class _Cluster:
    """First come, first served, with any later job that fits going ahead."""

    def __init__(self, size: NodeSize) -> None:
        self.size = size
        self.queue: list[PastJob] = []
        self.running: list[tuple[datetime, Ask, list[str]]] = []
        self.used: dict[str, tuple[int, int, int]] = {}
        self.waits: list[float] = []

    def run(self, now: datetime, open_nodes: list[str]) -> None:
        for ends_at, ask, names in self.running:
            if ends_at <= now:
                self._charge(ask, names, -1)
        self.running = [run for run in self.running if run[0] > now]
        left, too_large = [], set()
        for job in self.queue:
            ask = job.ask
            shape = (ask.nodes, ask.cpus, ask.gpus, ask.memory)
            may_go = job.eligible_at <= now and shape not in too_large
            names = (
                [name for name in open_nodes if self.fits(ask, name)][: ask.nodes] if may_go else []
            )
            if len(names) < ask.nodes:
                left.append(job)
                too_large |= {shape} if may_go else set()
                continue
            self._charge(ask, names, 1)
            self.running.append((now + timedelta(seconds=job.seconds), ask, names))
            self.waits.append((now - job.eligible_at).total_seconds())
        self.queue = left

    def listing(self, name: str, schedulable: bool) -> Node:
        size, used = self.size, self.used.get(name, (0, 0, 0))
        figures = {
            "cpus": size.cpus,
            "gpus": size.gpus,
            "memory": size.memory,
            "used_cpus": used[0],
        }
        return replace(
            Node(cluster="", name=name, status=NodeStatus.UP, schedulable=schedulable), **figures
        )

    def fits(self, ask: Ask, name: str) -> bool:
        cpus, gpus, memory = self.used.get(name, (0, 0, 0))
        has_memory = memory + ask.memory <= (self.size.memory or inf)
        return (
            cpus + ask.cpus <= self.size.cpus and gpus + ask.gpus <= self.size.gpus and has_memory
        )

    def _charge(self, ask: Ask, names: list[str], sign: int) -> None:
        for name in names:
            cpus, gpus, memory = self.used.get(name, (0, 0, 0))
            self.used[name] = (
                cpus + sign * ask.cpus,
                gpus + sign * ask.gpus,
                memory + sign * ask.memory,
            )


def simulate(
    jobs: Sequence[PastJob],
    policy: BasePolicy,
    settings: SourceSettings,
    size: NodeSize,
    boot: float,
) -> Simulation:
    """It ends when the last job has, and the nodes are down to the policy's minimum."""
    servable = (
        j for j in jobs if j.ask.nodes <= settings.policy.max and _Cluster(size).fits(j.ask, "")
    )
    arrivals = deque(sorted(servable, key=lambda job: job.submitted_at))
    cluster, source = _Cluster(size), Source(name="", settings={})
    names = [(number, str(number)) for number in range(1, settings.policy.max + 1)]
    node_ticks = idle_ticks = 0
    now = last_work = arrivals[0].submitted_at if arrivals else datetime.min  # noqa: DTZ901
    while arrivals or (
        now - last_work < _LONGEST_TAIL
        and (cluster.queue or cluster.running or len(source.nodes) > settings.policy.min)
    ):
        while arrivals and arrivals[0].submitted_at <= now:
            cluster.queue.append(arrivals.popleft())
        booted = [node for node in source.nodes if (now - node.started_at).total_seconds() >= boot]
        cluster.run(now, [node.name for node in booted if node.state is not NodeState.DRAINING])
        last_work = now if cluster.running or arrivals else last_work
        listed = {
            n.name: cluster.listing(n.name, n.state is not NodeState.DRAINING) for n in booted
        }
        source = observed(source, listed, now, settings, now)
        waiting = [job.ask for job in cluster.queue if job.eligible_at <= now]
        situation = Situation(
            now=now,
            waiting=waiting,
            blocked=len(cluster.queue) - len(waiting),
            running=len(cluster.running),
            nodes=source.nodes,
            node_size=size,
            max=settings.policy.max,
        )
        source, _ = decided(source, policy.decide(situation), names, settings, now)
        nodes = [
            moved(node, NodeState.DEPLOYING, now)
            if node.state is NodeState.STARTING
            else replace(node, is_told=True)
            for node in source.nodes
            if node.state not in (NodeState.STOPPING, NodeState.LOST)
        ]
        source = replace(source, nodes=tuple(nodes))
        node_ticks += len(nodes)
        idle_ticks += sum(not cluster.used.get(node.name, (0,))[0] for node in nodes)
        now += TICK
    hours = TICK.total_seconds() / 3600
    return Simulation(
        jobs=len(jobs),
        unserved=len(jobs) - len(cluster.waits),
        mean_wait=fmean(cluster.waits) if cluster.waits else None,
        longest_wait=max(cluster.waits, default=None),
        node_hours=node_ticks * hours,
        idle_node_hours=idle_ticks * hours,
        starts=source.serial,
    )
