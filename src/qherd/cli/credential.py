"""`qherd credential`."""

import click


@click.command()
def credential() -> None:
    """Manage the credential."""
