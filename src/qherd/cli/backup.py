"""`qherd backup`."""

import click


@click.command()
def backup() -> None:
    """Manage the backup."""
