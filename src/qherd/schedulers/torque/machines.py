"""Queues, from `qstat -Qf`, and nodes, from `pbsnodes -x`."""

import re
from collections.abc import Mapping
from functools import cache
from sys import intern

from qherd.model.cluster import Node, NodeStatus
from qherd.schedulers.parsing import number, unexpected
from qherd.schedulers.pbs_family import machines, values
from qherd.schedulers.pbs_family.machines import Attributes
from qherd.schedulers.torque import markup

_ATTRIBUTES = markup.leaves(
    "name state power_state np properties note jobs status gpus gpu_status".split()
)
_SLOTS = re.compile(r"(?:^|,)\s*([0-9]{1,6})(?:-([0-9]{1,6}))?(?=[,/])")
_MEMORY = re.compile(r"(?:^|,)physmem=(\w+)")
_TROUBLE = re.compile(r"(?:^|,)message=(ERROR.*?)(?=,\w+=|$)", re.DOTALL)


def parse_queues(text: str) -> dict[str, Attributes]:
    queues = machines.read_blocks(text, "Queue")
    if not (queues and text.lstrip().startswith("Queue: ")):
        raise unexpected("qstat -Qf", text[:200])
    # `started` is the last attribute that is read, but a queue need not have it.
    whole = text.endswith("\n\n") or (text.endswith("\n") and "started" in [*queues.values()][-1])
    if not (whole and all("queue_type" in queue for queue in queues.values())):
        raise unexpected("qstat -Qf", text[-200:])
    return queues


def parse_nodes(cluster: str, text: str, queues: Mapping[str, Attributes]) -> list[Node]:
    if not text.strip():
        raise unexpected("pbsnodes", text)
    demands = {name: _demands(queue) for name, queue in machines.execution_queues(queues).items()}
    named = set().union(*(labels | hosts for labels, hosts in demands.values()))

    @cache
    def served(name: str | None, properties: str | None) -> tuple[str, ...]:
        labels = {name, *machines.items(properties)}
        direct = [
            queue
            for queue, (needed, hosts) in demands.items()
            if needed <= labels and (not hosts or name in hosts)
        ]
        return machines.with_routes(direct, queues)

    nodes = []
    for record in markup.records("pbsnodes", text.encode(), b"Node"):
        node = markup.read(_ATTRIBUTES, record.decode())
        if not (node.get("name") and node.get("state")):
            raise unexpected("pbsnodes", record)
        name = node["name"] if node["name"] in named else None
        nodes.append(_node(cluster, node, served(name, node.get("properties"))))
    return nodes


def _demands(queue: Attributes) -> tuple[set[str], set[str]]:
    """The properties that its nodes must have, and the hosts to which Maui or Moab keeps it."""
    request = queue.get("resources_default.neednodes", "").split(":")
    needed = {part for part in request if part and not part.isdecimal() and "=" not in part}
    # While it is enabled, the list names the hosts that may submit instead.
    restricts_nodes = not values.is_true(queue.get("acl_host_enable"))
    return needed, machines.items(queue.get("acl_hosts") if restricts_nodes else None)


def _node(cluster: str, node: Attributes, queues: tuple[str, ...]) -> Node:
    """The node's own report in `status` has another `state`, which the server overrules."""
    status, schedulable = machines.health(node["state"])
    if node.get("power_state", "Running") != "Running":
        status, schedulable = NodeStatus.DEFINED, False
    report = node.get("status", "").strip()
    memory, trouble = _MEMORY.search(report), _TROUBLE.search(report)
    cpus, gpus = number(node.get("np")), number(node.get("gpus", "0"))
    slots = sum(int(b or a) - int(a) + 1 for a, b in _SLOTS.findall(node.get("jobs", "")))
    gpu_states = re.findall(r"gpu_state=(\w+)", node.get("gpu_status", ""))
    busy_gpus = sum(state != "Unallocated" for state in gpu_states)
    return Node(
        cluster=cluster,
        name=node["name"],
        status=status,
        native_state=intern(node["state"]),
        reason=node.get("note") or (trouble[1] if trouble else None),
        schedulable=schedulable,
        queues=queues,
        cpus=cpus,
        used_cpus=cpus if "job-exclusive" in node["state"] else slots,
        memory=values.size_bytes(memory[1]) if memory else None,
        gpus=gpus,
        used_gpus=busy_gpus if gpu_states or not (gpus and slots) else None,
    )
