"""What each site defines for itself: the names for GPUs, memory and several slots."""

import math
import re
from collections.abc import Mapping

from msgspec import Struct

from qherd.config import ClusterSettings
from qherd.model.command import TIMED_OUT, Command, Reply
from qherd.schedulers.gridengine import values
from qherd.schedulers.parsing import PLAIN_ENVIRONMENT

_GPU_NAMES = ("gpu", "gpus", "ngpus", "num_gpu", "gpu_card", "gpu_c", "nvidia_gpu", "cuda")
_MEMORY_NAMES = ("m_mem_free", "h_vmem", "mem_free", "h_rss", "h_data", "virtual_free", "mem")
_DEFAULT_FLUSH = 15
_REPORT_DELAY = 15
_SURVEY = """
"$program" -sc; "$program" -sconf; "$program" -sq '*'
for name in $("$program" -spl); do "$program" -sp "$name"; done
"""


def chained(settings: ClusterSettings, program: str, script: str, *arguments: str) -> Command:
    """Lets one call's answer choose the next call's arguments within a round trip.

    The script is a constant: whatever varies reaches it as `$program` or as an argument.
    """
    locate = 'program=$0; case $0 in "~/"*) program=$HOME/${0#??};; esac'
    path = settings.commands.get(program, program)
    return Command(("sh", "-c", locate + script, path, *arguments), PLAIN_ENVIRONMENT)


class Site(Struct, frozen=True, kw_only=True):
    gpu: str | None = None
    memory: str = "h_vmem"
    per_job: frozenset[str] = frozenset()
    """The resources that are not multiplied by a job's slots."""
    allocation_rules: dict[str, str] = {}
    """By parallel environment."""
    time_limits: dict[str, int | None] = {}
    """By queue."""
    accounting_lag: float = _DEFAULT_FLUSH + _REPORT_DELAY

    def gpus(self, requests: Mapping[str, str], slots: int) -> int | None:
        return self._total((self.gpu,) if self.gpu else _GPU_NAMES, requests, slots)

    def memory_bytes(self, requests: Mapping[str, str], slots: int) -> int | None:
        return self._total((self.memory, *_MEMORY_NAMES), requests, slots)

    def _total(self, names: tuple[str, ...], requests: Mapping[str, str], slots: int) -> int | None:
        for name in names:
            if each := values.amount(requests.get(name)):
                return math.ceil(round(each * (1 if name in self.per_job else slots), 3))
        return None


def survey_command(settings: ClusterSettings) -> Command:
    return chained(settings, "qconf", _SURVEY)


def parse_survey(reply: Reply) -> Site:
    """A site that withholds `qconf` gets the defaults, but one whose master is silent does not."""
    if reply.status in TIMED_OUT or "commlib error" in reply.complaint:
        raise reply.failure("qconf")
    text = reply.text
    consumables = dict(re.findall(r"(?m)^(\S+) +\S+ +[A-Z]+ +<= +[A-Z]+ +(YES|JOB|HOST) ", text))
    flushes = dict(re.findall(r"\b(\w*flush_time)=([\d:]+)", text))
    flush = values.seconds(flushes.get("accounting_flush_time", flushes.get("flush_time")))
    lag = (flush or (0 if flushes else _DEFAULT_FLUSH)) + _REPORT_DELAY
    limits = re.findall(r"(?ms)^qname +(\S+) *$.*?^h_rt +(\S+)", text)
    return Site(
        gpu=next((name for name in _GPU_NAMES if name in consumables), None),
        memory=next((name for name in _MEMORY_NAMES if name in consumables), "h_vmem"),
        per_job=frozenset(name for name, kind in consumables.items() if kind != "YES"),
        allocation_rules=dict(re.findall(r"(?ms)^pe_name +(\S+).*?^allocation_rule +(\S+)", text)),
        time_limits={queue: values.seconds(limit) for queue, limit in limits},
        accounting_lag=0 if "accounting=false" in text.lower() else lag,
    )
