"""`qherd backup` and `qherd restore`."""

import os
import sys
from pathlib import Path

import click

from qherd.cli import terminal
from qherd.client import Client
from qherd.client.launcher import SERVER_COMMAND
from qherd.model.errors import Invalid
from qherd.model.units import format_size


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
def backup(file: Path) -> None:
    """Save a consistent copy of the store in a new, private file."""
    with terminal.spinner("Copying the store"):
        size = Client().backup(file)
    print(terminal.plain(f"Saved {format_size(size)} in {file}."))


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore(file: Path) -> None:
    """Fill an empty store from a backup, while no server runs.

    Work that was waiting then may have been submitted since, so it is left for `qherd decide`.
    """
    if os.environ.get("QHERD_URL"):
        raise Invalid("restore on the server's own machine, with QHERD_URL unset")
    os.execv(sys.executable, [*SERVER_COMMAND, f"--restore={file.absolute()}"])
