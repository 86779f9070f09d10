"""`qherd alerts`."""

import click


@click.command()
def alerts() -> None:
    """Manage the alerts."""
