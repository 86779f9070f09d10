"""A cluster's answers, with environments and names removed, for a bug report."""

from msgspec import Struct

LARGEST_ANSWER = 4 << 20
LARGEST_RECORDING = 16 << 20
"""Bytes of the commands' output, as is `LARGEST_ANSWER`. What comes beyond is left out."""


class Exchange(Struct, frozen=True, kw_only=True):
    argv: list[str]
    status: int
    stdout: list[str]
    """In lines, each with its ending, as is `stderr`."""
    stderr: list[str]
    bytes_left_out: int


class Stage(Struct, frozen=True):
    name: str
    exchanges: list[Exchange]
    error: str | None
    """Why qherd did not accept the answers."""


class Recording(Struct, frozen=True, kw_only=True):
    qherd_version: str
    scheduler: str | None
    listing: str
    user: str
    stages: list[Stage]
