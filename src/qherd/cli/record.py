"""Saves a cluster's answers for a bug report."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from qherd.cli import terminal
from qherd.client import Client
from qherd.client.watching import segment
from qherd.model.cluster import LOCAL
from qherd.model.errors import Invalid
from qherd.model.recording import LARGEST_ANSWER, LARGEST_RECORDING, Recording

LIMITS = f"{LARGEST_ANSWER >> 20} MB of each answer and {LARGEST_RECORDING >> 20} MB in all"


def save_recording(client: Client, names: Sequence[str], path: Path) -> None:
    found = [cluster.name for cluster in client.clusters(names) if names or cluster.name != LOCAL]
    if len(found) != 1:
        raise Invalid("--record takes one cluster; name it")
    with terminal.spinner(f"Recording {found[0]}"):
        recording = client.connection.call(
            "POST", f"/clusters/{segment(found[0])}/recording", Recording
        )
    try:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(msgspec.json.format(msgspec.json.encode(recording), indent=1) + b"\n")
    except OSError as error:
        raise Invalid(f"cannot write {path}: {error.strerror}") from None
    if any(exchange.bytes_left_out for stage in recording.stages for exchange in stage.exchanges):
        terminal.warn(f"some output was left out: a recording keeps {LIMITS}")
    print(
        f"Saved {path}. Environments are removed and names replaced, but numbers and times are "
        "not: read it before you share it.",
        file=sys.stderr,
    )
