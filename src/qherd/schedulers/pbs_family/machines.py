"""Queues and node states, and the `name = value` blocks in which both schedulers print them."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from qherd.model.cluster import NodeStatus, Queue
from qherd.schedulers.parsing import number, why_closed
from qherd.schedulers.pbs_family import values

Attributes = Mapping[str, str]
"""With resources flattened, as in `resources_max.walltime`."""

_DOWN = {"down", "stale", "unresolvable"}
_UNHEARD = {"state-unknown", "unknown", "initializing"}
_ASLEEP = {"sleep", "provisioning", "wait-provisioning"}
_WITHHELD = {"offline", "maintenance", "reserve", "resv-exclusive"}


def read_blocks(text: str, heading: str) -> dict[str, Attributes]:
    """Long values are wrapped mid-word, with a newline and a tab."""
    _, *pieces = re.split(rf"(?m)^{heading}: (\S+) *$", text.replace("\n\t", ""))
    return {
        name: dict(reversed(re.findall(r"(?m)^ +(\S+) = (.*[^ \n]|)", block)))
        for name, block in zip(pieces[::2], pieces[1::2], strict=True)
    }


def queue(cluster: str, name: str, attributes: Attributes, default: str | None) -> Queue:
    enabled = values.is_true(attributes.get("enabled"))
    started = values.is_true(attributes.get("started"))
    words = ("enabled" if enabled else "disabled", "started" if started else "stopped")
    return Queue(
        cluster=cluster,
        name=name,
        up=enabled and started,
        native_state=",".join(words),
        reason=why_closed(accepts=enabled, starts=started),
        default=name == default,
        max_time=values.seconds(attributes.get("resources_max.walltime")),
        max_nodes=number(attributes.get("resources_max.nodect")),
    )


def active_jobs(attributes: Attributes) -> int:
    """By the server's own count, which is believed only while its total agrees."""
    counts = re.findall(
        r"(?:Queued|Held|Waiting|Running):([0-9]{1,9})", attributes.get("state_count", "")
    )
    return min(sum(map(int, counts)), number(attributes.get("total_jobs")) or 0)


def execution_queues(queues: Mapping[str, Attributes]) -> dict[str, Attributes]:
    return {
        name: attributes
        for name, attributes in queues.items()
        if not attributes.get("queue_type", "").lower().startswith("r")
    }


def with_routes(served: Iterable[str], queues: Mapping[str, Attributes]) -> tuple[str, ...]:
    """Adds the routing queues that lead to these, however indirectly."""
    reached = set(served)
    while routes := {
        name
        for name, attributes in queues.items()
        if name not in reached and reached & items(attributes.get("route_destinations"))
    }:
        reached |= routes
    return tuple(name for name in queues if name in reached)


def items(text: str | None) -> set[str]:
    return {item.strip() for item in text.split(",")} if text else set()


@lru_cache(maxsize=256)
def health(state: str) -> tuple[NodeStatus, bool]:
    """The status, and whether new jobs may start there."""
    flags = items(state.lower())
    if flags & _DOWN:
        return NodeStatus.DOWN, False
    status = NodeStatus.DEFINED if flags & (_UNHEARD | _ASLEEP) else NodeStatus.UP
    return status, not flags & (_WITHHELD | _UNHEARD)
