"""Cluster queues from `qstat -g c`, and hosts with their queue instances from `qhost`."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from qherd.model.cluster import Node, NodeStatus, Queue
from qherd.model.command import Command
from qherd.schedulers.gridengine import values
from qherd.schedulers.gridengine.site import Site
from qherd.schedulers.parsing import PLAIN_ENVIRONMENT, number, unexpected

QUEUES = Command(("qstat", "-g", "c", "-xml"), PLAIN_ENVIRONMENT, required=True)

# An alarm (`a`, `A`) is not among them: it only says that the host is busy.
_OBSTACLES = {
    "u": "its execution daemon does not answer",
    "E": "in error",
    "d": "disabled",
    "D": "disabled by its calendar",
    "s": "suspended",
    "S": "suspended in favour of another queue",
    "C": "suspended by its calendar",
    "c": "ambiguously configured",
    "o": "removed from the configuration",
}
_NAME = re.compile(r"""name=['"]([^'"]+)['"]""")
_VALUE = re.compile(r"""<\w+value\b[^>]*?\bname=['"]([^'"]+)['"][^>]*>([^<]*)""")


class Host(Struct, frozen=True):
    name: str
    facts: dict[str, str]
    instances: dict[str, dict[str, str]]
    """By cluster queue."""


def hosts_command(site: Site) -> Command:
    argv = ("qhost", "-q", *(("-F", site.gpu) if site.gpu else ()), "-xml")
    return Command(argv, PLAIN_ENVIRONMENT, required=True)


def parse_hosts(stdout: bytes) -> list[Host]:
    heading, *blocks = (
        values.document("qhost", stdout, b"qhost").decode(errors="replace").split("<host ")
    )
    if heading.strip():
        raise unexpected("qhost", heading)
    hosts = []
    for block in blocks:
        (name, facts), *instances = map(_named_values, block.split("<queue "))
        if name != "global":
            hosts.append(Host(name, facts, dict(instances)))
    return hosts


def _named_values(block: str) -> tuple[str, dict[str, str]]:
    if not (name := _NAME.match(block)):
        raise unexpected("qhost", block)
    return name[1], dict(_VALUE.findall(block))


def capacity_command(hosts: Sequence[str]) -> Command:
    """`qhost` shows only how much of a resource is left."""
    argv = ("qconf", *(word for host in hosts for word in ("-se", host)))
    return Command(argv, PLAIN_ENVIRONMENT)


def parse_gpu_capacities(site: Site, text: str) -> dict[str, int | None]:
    hosts = re.findall(r"(?ms)^hostname +(\S+).*?^complex_values +(.*?)^\w", text)
    return {host: _count(values.assignments(given).get(site.gpu or "")) for host, given in hosts}


def _count(text: str | None) -> int | None:
    """A resource map lists its devices after the number: `2(gpu0 gpu1)`."""
    return values.whole((text or "").partition("(")[0])


def make_node(cluster: str, site: Site, capacities: Mapping[str, int | None], host: Host) -> Node:
    states = [instance.get("state_string", "") for instance in host.instances.values()]
    if host.facts.get("arch_string") == "-":
        status = NodeStatus.DEFINED
    elif any("u" in state for state in states) or host.facts.get("load_avg") == "-":
        status = NodeStatus.DOWN
    else:
        status = NodeStatus.UP
    slots = [number(instance.get("slots_used")) or 0 for instance in host.instances.values()]
    gpus: int | None = 0 if site.gpu else None
    used_gpus = gpus
    if (free := _count(host.facts.get(site.gpu or ""))) is not None:
        gpus = capacities.get(host.name) if any(slots) else free
        used_gpus = None if gpus is None else max(gpus - free, 0)
    obstacle = _obstacle(states)
    return Node(
        cluster=cluster,
        name=host.name,
        status=status,
        native_state=_letters(states) or "ok",
        reason=obstacle,
        schedulable=status is NodeStatus.UP and bool(states) and not obstacle,
        queues=tuple(host.instances),
        cpus=number(host.facts.get("num_proc")),
        used_cpus=sum(slots) if slots else None,
        memory=values.whole(host.facts.get("mem_total")),
        gpus=gpus,
        used_gpus=used_gpus,
    )


def parse_queues(cluster: str, site: Site, stdout: bytes, hosts: Sequence[Host]) -> list[Queue]:
    """The summary counts slots, so it gives CPUs and never numbers of jobs."""
    body = values.document("qstat -g c", stdout, b"job_info").decode(errors="replace")
    heading, *summaries = body.split("<cluster_queue_summary>")
    if heading.strip():
        raise unexpected("qstat -g c", heading)
    queues = []
    for summary in summaries:
        fields = dict(re.findall(r"<(\w+)>([^<]*)</", summary))
        name, total = fields.get("name"), number(fields.get("total"))
        if not name or total is None:
            raise unexpected("qstat -g c", summary)
        states = [h.instances[name].get("state_string", "") for h in hosts if name in h.instances]
        reason = _obstacle(states)
        if not reason and total <= (number(fields.get("manual_intervention")) or 0):
            reason = "all its slots are out of service" if total else "it has no slots"
        queues.append(
            Queue(
                cluster=cluster,
                name=name,
                up=not reason,
                native_state=_letters(states) or None if reason else "ok",
                reason=reason,
                cpus=total,
                idle_cpus=number(fields.get("available")),
                max_time=site.time_limits.get(name),
            )
        )
    return queues


def _letters(states: Sequence[str]) -> str:
    return "".join(dict.fromkeys("".join(states)))


def _obstacle(states: Sequence[str]) -> str | None:
    """Null unless every one of the queue instances is out of service."""
    if not all(_OBSTACLES.keys() & set(state) for state in states):
        return None
    letters = _letters(states)
    return "; ".join(words for letter, words in _OBSTACLES.items() if letter in letters) or None
