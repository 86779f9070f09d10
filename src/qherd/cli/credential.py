"""`qherd credential`."""

import getpass
import sys
from functools import partial
from typing import IO

import click

from qherd.cli import terminal
from qherd.cli.formats import print_json
from qherd.cli.listing import cluster_warnings, json_option
from qherd.cli.table import Column, render
from qherd.client import Client
from qherd.model.credential import LARGEST_KEY, NEEDS_PASSPHRASE, TOO_LARGE, Credential
from qherd.model.errors import Invalid

_COLUMNS: list[Column[Credential]] = [
    Column("NAME", lambda c: f"{c.name} (default)" if c.default else c.name),
    Column("TYPE", lambda c: f"{c.type} {c.bits}"),
    Column("FINGERPRINT", lambda c: c.fingerprint, least=20),
    Column("CLUSTERS", lambda c: ", ".join(c.clusters) or None, least=12),
]


@click.group()
def credential() -> None:
    """Keep SSH keys, encrypted, for the server to log in with."""


@credential.command()
@click.argument("name")
@click.argument("key_file", type=click.File("rb"))
@click.option("--default", is_flag=True, help="Use it for every cluster that names no other.")
@click.option("--replace", is_flag=True, help="Replace the credential of this name.")
@json_option
def add(name: str, key_file: IO[bytes], default: bool, replace: bool, as_json: bool) -> None:
    """Store the private key in KEY_FILE, or with - the one on standard input.

    Its passphrase, if it has one, is asked for at a terminal, or else is the first line of
    standard input.
    """
    if len(content := key_file.read(LARGEST_KEY + 1)) > LARGEST_KEY:
        raise Invalid(TOO_LARGE)
    client, key = Client(), content.decode(errors="replace")
    store = partial(client.add_credential, name, key, default=default, replace=replace)
    try:
        added = store()
    except Invalid as error:
        if str(error) != NEEDS_PASSPHRASE:
            raise
        added = store(passphrase=_passphrase(is_input_spent=key_file.fileno() == 0))
    if as_json:
        print_json(added)
    else:
        print(f"Stored {added.name}, {added.type} {added.fingerprint}.")
        if added.clusters:
            print(f"It is used by {', '.join(added.clusters)}.")
        elif not added.default:
            print(f'To use it, set `credential = "{added.name}"` for a cluster.')
    _warn_of_trouble(client, added)


def _passphrase(is_input_spent: bool) -> str:
    if sys.stdin.isatty() or (is_input_spent and sys.stderr.isatty()):
        try:
            return getpass.getpass("Passphrase: ")
        except EOFError:
            raise Invalid(NEEDS_PASSPHRASE) from None
    if line := sys.stdin.buffer.readline(LARGEST_KEY).rstrip(b"\r\n"):
        return line.decode("utf-8-sig", errors="replace")
    raise Invalid(f"{NEEDS_PASSPHRASE}; name the key's file, and give that on standard input")


@credential.command("list")
@json_option
def list_credentials(as_json: bool) -> None:
    """List the stored keys, and their lines for authorized_keys."""
    found = Client().credentials()
    if as_json:
        print_json(found[:])
    elif found:
        print("\n".join([*render(_COLUMNS, found), "", *(c.public_key for c in found)]))
    else:
        print("No credentials are stored; `qherd credential add NAME KEY_FILE` adds one.")


@credential.command()
@click.argument("name")
def remove(name: str) -> None:
    """Erase a stored key, and close the connections that it opened."""
    client = Client()
    removed = client.remove_credential(name)
    print(f"Removed {removed.name}.")
    _warn_of_trouble(client, removed)


def _warn_of_trouble(client: Client, changed: Credential) -> None:
    for cluster in client.clusters(changed.clusters) if changed.clusters else ():
        for warning in cluster_warnings(cluster):
            terminal.warn(warning)
