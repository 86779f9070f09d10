"""The probe's answer, however it arrived."""

import zlib
from datetime import datetime, timedelta
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from qherd.model.errors import Invalid
from qherd.model.machine import LARGEST_REPORT, Gpu

Count = Annotated[int, Meta(ge=0, le=2**62)]
Figure = Annotated[float, Meta(ge=0, le=1e10)]
Word = Annotated[str, Meta(max_length=256)]


class Row(Struct, frozen=True, array_like=True, gc=False):
    """One process."""

    pid: Annotated[int, Meta(ge=1, le=2**31)]
    parent: Count
    uid: Count
    user: Word
    start: Count
    """In clock ticks since the machine booted."""
    memory: Count
    command: Word
    job: Word
    """The number of its job. An environment may name several, which are joined by commas."""
    evidence: Literal["", "cgroup", "ancestor", "environment", "probe"]
    arguments: Word


class Report(Struct, frozen=True, kw_only=True, gc=False):
    probe: Literal[1]
    """The version of this format."""
    host: Word
    boot: Word
    uptime: Figure
    ticks: Annotated[int, Meta(ge=1, le=10**9)]
    uid_min: Count
    addresses: Annotated[tuple[Word, ...], Meta(max_length=32)]
    cpus: Count
    load: Figure
    gpus: Annotated[tuple[Gpu, ...], Meta(max_length=256)]
    sees_all: bool
    """False where `/proc` hides other users' processes."""
    memory: Count
    available_memory: Count | None
    swap: Count
    free_swap: Count
    swapped: Count
    """Bytes moved to and from swap since the machine booted."""
    processes: tuple[Row, ...]

    def started_at(self, row: Row, heard_at: datetime) -> datetime:
        """By our clock, whatever the node's says."""
        return heard_at - timedelta(seconds=max(self.uptime - row.start / self.ticks, 0))


_DECODER = msgspec.json.Decoder(Report)


def parse_report(message: bytes) -> Report:
    if len(message) > LARGEST_REPORT:
        raise Invalid(f"the heartbeat is larger than the limit of {LARGEST_REPORT >> 20} MB")
    try:
        return _DECODER.decode(message.decode(errors="replace"))
    except (msgspec.DecodeError, RecursionError) as error:
        raise Invalid(f"the heartbeat is not the probe's whole output: {error}") from None


def pack(message: bytes) -> bytes:
    """Processes are seldom asked for, and take a fraction of the room like this."""
    return zlib.compress(message, 1)


def inflate(packed: bytes) -> bytes:
    """Stops just past the limit, which is enough for `parse_report` to refuse it."""
    try:
        return zlib.decompressobj().decompress(packed, LARGEST_REPORT + 1)
    except zlib.error as error:
        raise Invalid(f"the heartbeat is not in zlib's format: {error}") from None


def unpack(packed: bytes) -> Report:
    return parse_report(inflate(packed))
