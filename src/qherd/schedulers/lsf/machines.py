"""Queues from `bqueues` and hosts from `bhosts`, with what a survey adds to them."""

import contextlib
import re
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from qherd.model.cluster import Node, NodeStatus, Queue
from qherd.model.command import Reply
from qherd.model.errors import SchedulerError
from qherd.schedulers.lsf import values
from qherd.schedulers.parsing import number, unexpected, why_closed

QUEUES = values.query("bqueues", "-w", required=True)
HOSTS = values.query("bhosts", "-w", required=True)
GPUS = values.query("bhosts", "-o", "host_name ngpus ngpus_alloc", "-json")
SURVEY = (
    values.query("bqueues", "-l"),
    values.query("bmgroup", "-r", "-w"),
    values.query("lshosts", "-w"),
)

_DOWN = {
    "unavail": "the host or its LSF daemons are down",
    "unreach": "its batch daemon does not answer",
    "closed_lim": "its load daemon does not answer",
    "unlicensed": "it has no licence",
}
_WITHHELD = {
    "closed_adm": "closed by an administrator",
    "closed_lock": "locked by an administrator",
    "closed_wind": "outside its dispatch window",
}
_IN_SERVICE = {"ok", "closed_full", "closed_busy", "closed_excl", "closed_cu_excl"}
_ASLEEP = {"closed_power", "closed_rc"}


class QueueSetup(Struct, frozen=True):
    default: bool = False
    max_time: int | None = None
    everywhere: bool = False
    hosts: frozenset[str] = frozenset()
    excluded: frozenset[str] = frozenset()

    def uses(self, host: str) -> bool:
        return (self.everywhere or host in self.hosts) and host not in self.excluded


class Site(Struct, frozen=True):
    queues: dict[str, QueueSetup] = {}
    memory: dict[str, int | None] = {}
    """By host."""


def parse_survey(queues: Reply, groups: Reply, hosts: Reply) -> Site:
    """Takes what it can: a poll is whole without any of it."""
    members = {row[0]: row[1:] for row in map(str.split, groups.text.split("\n")[1:]) if row}
    blocks = re.findall(r"(?ms)^QUEUE: (\S+)(.*?)(?=^QUEUE: |\Z)", queues.text)
    sizes = re.findall(r"(?m)^(\S+)(?: +\S+){4} +(\S+)", hosts.text)
    return Site(
        {name: _queue_setup(text, members) for name, text in blocks},
        {host: values.size_bytes(size) for host, size in sizes},
    )


def _queue_setup(text: str, groups: Mapping[str, list[str]]) -> QueueSetup:
    included: set[str] = set()
    excluded: set[str] = set()
    for word in "".join(re.findall(r"(?m)^HOSTS:(.*)", text)).split():
        name = re.split("[+!/]", word.lstrip("~"))[0]
        (excluded if word.startswith("~") else included).update(groups.get(name, [name]))
    maximums = text.partition("MAXIMUM LIMITS")[2] if "DEFAULT LIMITS" in text else text
    limit = re.search(r"(?m)^(.*)RUNLIMIT.*\n(.*)", maximums)
    return QueueSetup(
        default="is the default queue" in text,
        max_time=values.limit_seconds(limit[2][len(limit[1]) :].strip()) if limit else None,
        everywhere=bool(included & {"all", "others"}),
        hosts=frozenset(included),
        excluded=frozenset(excluded),
    )


def _table(program: str, text: str, key: str) -> list[dict[str, str]]:
    """By the header's names, since releases add columns."""
    header = re.search(rf"(?m)^{key} (?:.* )?STATUS(?: .*)?\n", text)
    if not (header and text.endswith("\n")):
        raise unexpected(program, text[-200:])
    names = header[0].split()
    rows = [row for row in map(str.split, text[header.end() :].split("\n")) if row]
    for row in rows or [[]]:
        if len(row) != len(names):
            raise unexpected(program, " ".join(row or names))
    return [dict(zip(names, row, strict=True)) for row in rows]


def parse_queues(cluster: str, site: Site, text: str) -> list[Queue]:
    """Its PEND and RUN count tasks, not jobs, and so are left out."""
    queues = []
    for row in _table("bqueues", text, "QUEUE_NAME"):
        entry, _, dispatch = row["STATUS"].partition(":")
        if not dispatch:
            raise unexpected("bqueues", " ".join(row.values()))
        accepts, starts = entry == "Open", dispatch == "Active"
        setup = site.queues.get(row["QUEUE_NAME"], QueueSetup())
        queues.append(
            Queue(
                cluster=cluster,
                name=row["QUEUE_NAME"],
                up=accepts and starts,
                native_state=row["STATUS"],
                reason=why_closed(accepts, starts),
                default=setup.default,
                max_time=setup.max_time,
            )
        )
    return queues


def _gpus_by_host(reply: Reply) -> dict[str, dict[str, str]]:
    """Empty where the release or the site has no GPU support."""
    with contextlib.suppress(SchedulerError, msgspec.DecodeError, UnicodeDecodeError):
        records = values.records("bhosts", reply)
        rows = [msgspec.json.decode(record, type=dict[str, str]) for record in records]
        return {row.get("HOST_NAME", ""): row for row in rows if "NGPUS" in row}
    return {}


def parse_nodes(cluster: str, site: Site, text: str, gpu_reply: Reply) -> list[Node]:
    gpus_by_host = _gpus_by_host(gpu_reply)
    nodes = []
    for row in _table("bhosts", text, "HOST_NAME"):
        name, word = row["HOST_NAME"], row["STATUS"].lower()
        if name == "lost_and_found":
            continue
        gpus = gpus_by_host.get(name)
        awake = NodeStatus.DEFINED if word in _ASLEEP else NodeStatus.UP
        nodes.append(
            Node(
                cluster=cluster,
                name=name,
                status=NodeStatus.DOWN if word in _DOWN else awake,
                native_state=row["STATUS"],
                reason=_DOWN.get(word) or _WITHHELD.get(word),
                schedulable=word in _IN_SERVICE,
                queues=tuple(queue for queue, setup in site.queues.items() if setup.uses(name)),
                cpus=number(row.get("MAX")),
                used_cpus=number(row.get("NJOBS")),
                memory=site.memory.get(name),
                gpus=number(gpus["NGPUS"]) or 0 if gpus else None,
                used_gpus=number(gpus.get("NGPUS_ALLOC")) or 0 if gpus else None,
            )
        )
    return nodes
