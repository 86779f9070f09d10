"""Queues and nodes, from the JSON of `qstat` and `pbsnodes`, which is not always valid."""

import json
import re
from collections.abc import Mapping
from functools import partial
from sys import intern

from qherd.model.cluster import Node
from qherd.schedulers.parsing import number, unexpected
from qherd.schedulers.pbs_family import machines, values
from qherd.schedulers.pbs_family.machines import Attributes

# PBS types values by their looks, so that the comment `007` is a number. All are kept as text.
_load = partial(json.loads, strict=False, parse_int=str, parse_float=str, parse_constant=str)
_SCALAR_LINE = re.compile(r'(?m)^([ \t]*"[^"\n]*":[ \t]*)([^\s{\[].*?)(,?)$')
_RESERVATION_QUEUE = re.compile(r"[RSM]\d+")
_COUNTED = {"ncpus", "mem", "vmem", "ngpus", "mpiprocs", "ompthreads", "nchunk"}
_NO_PARTITION = "pbs-default"


def parse_queues(text: str) -> dict[str, Attributes]:
    return _entries("qstat -Qf", text, "Queue", "queue_type")


def parse_nodes(cluster: str, text: str, queues: Mapping[str, Attributes]) -> list[Node]:
    demands = {name: _demands(queue) for name, queue in machines.execution_queues(queues).items()}
    deciding = ["queue", "partition", "resv", *{key for asked in demands.values() for key in asked}]
    served: dict[tuple[str | None, ...], tuple[str, ...]] = {}
    nodes = []
    for name, node in _entries("pbsnodes", text, "nodes", "state").items():
        kind = tuple(map(node.get, deciding))
        if kind not in served:
            direct = [q for q, asked in demands.items() if _serves(node, q, queues[q], asked)]
            served[kind] = machines.with_routes(direct, queues)
        nodes.append(_node(cluster, name, node, served[kind]))
    return nodes


def _node(cluster: str, name: str, node: Attributes, queues: tuple[str, ...]) -> Node:
    status, schedulable = machines.health(node["state"])
    cpus = number(node.get("resources_available.ncpus"))
    gpus = number(node.get("resources_available.ngpus", "0"))
    taken_whole = "job-exclusive" in node["state"]
    return Node(
        cluster=cluster,
        name=name,
        status=status,
        native_state=intern(node["state"]),
        reason=node.get("comment") or None,
        schedulable=schedulable,
        queues=queues,
        cpus=cpus,
        used_cpus=cpus if taken_whole else number(node.get("resources_assigned.ncpus", "0")),
        memory=values.size_bytes(node.get("resources_available.mem")),
        used_memory=values.size_bytes(node.get("resources_assigned.mem", "0")),
        gpus=gpus,
        used_gpus=gpus if taken_whole else number(node.get("resources_assigned.ngpus", "0")),
    )


def _demands(queue: Attributes) -> dict[str, str]:
    """Sites tie a queue to nodes by a label that each of its chunks asks for."""
    return {
        f"resources_available.{resource}": value
        for key, value in queue.items()
        if (resource := key.removeprefix("default_chunk.")) != key
        and resource not in _COUNTED
        and values.size_bytes(value) is None
    }


def _serves(node: Attributes, name: str, queue: Attributes, demands: Mapping[str, str]) -> bool:
    if _RESERVATION_QUEUE.fullmatch(name):
        return name in map(values.sequence, machines.items(node.get("resv")))
    if node.get("queue") != (name if values.is_true(queue.get("hasnodes")) else None):
        return node.get("queue") == name
    return node.get("partition", _NO_PARTITION) == queue.get("partition", _NO_PARTITION) and all(
        wanted in machines.items(node.get(key, "False")) for key, wanted in demands.items()
    )


def _entries(program: str, text: str, section: str, needed: str) -> dict[str, Attributes]:
    try:
        entries = _document(text)[section]
        flattened = {name: _flattened(entry) for name, entry in entries.items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise unexpected(program, text[-200:]) from None
    if not flattened or not all(needed in entry for entry in flattened.values()):
        raise unexpected(program, text[-200:])
    return flattened


def _document(text: str) -> dict[str, dict[str, dict[str, object]]]:
    try:
        document: dict[str, dict[str, dict[str, object]]] = _load(text)
    except ValueError:
        document = _load(_SCALAR_LINE.sub(_requoted, text))
    return document


def _requoted(line: re.Match[str]) -> str:
    """Mends bare words, unescaped quotes and unknown escapes; PBS prints one value a line."""
    key, value, comma = line.groups()
    try:
        _load(value)
    except ValueError:
        bare = value[1:-1] if value[0] == value[-1] == '"' else value
        value = json.dumps(re.sub(r"\\([\\\"',])", r"\1", bare))
    return f"{key}{value}{comma}"


def _flattened(entry: dict[str, object]) -> Attributes:
    flat: dict[str, str] = {}
    for key, value in entry.items():
        if isinstance(value, dict):
            flat.update((f"{key}.{resource}", str(amount)) for resource, amount in value.items())
        else:
            flat[key] = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return flat
