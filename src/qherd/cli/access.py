"""`qherd token` and `qherd audit`."""

import click

from qherd.cli import terminal
from qherd.cli.columns import local_time
from qherd.cli.formats import print_json
from qherd.cli.listing import (
    cluster_option,
    csv_option,
    json_option,
    limit_option,
    names_option,
    print_records,
)
from qherd.cli.look import moment
from qherd.cli.table import Column
from qherd.client import Client
from qherd.home import Home
from qherd.model.access import AuditEntry, Token
from qherd.model.principal import Role
from qherd.model.units import parse_duration

_TOKENS: list[Column[Token]] = [
    Column("NAME", lambda t: t.name),
    Column("ROLE", lambda t: t.role),
    Column("CLUSTERS", lambda t: ",".join(t.clusters) or "all", least=12),
    Column("GRANTS", lambda t: ",".join(t.grants) + " (as the server)" * t.server_grant, spare=1),
    Column("CREATED", lambda t: local_time(t.created_at), spare=3),
    Column("EXPIRES", lambda t: local_time(t.expires_at), spare=2),
]
_ENTRIES: list[Column[AuditEntry]] = [
    Column("TIME", lambda e: local_time(e.at)),
    Column("WHO", lambda e: e.who, least=10),
    Column("FROM", lambda e: e.address, spare=3),
    Column("REQUEST", lambda e: e.request.replace("/api/v1", "", 1), least=20),
    Column("SUBJECT", lambda e: e.subject and e.subject[:200], least=15, spare=1),
    Column("STATUS", lambda e: e.status, right=True),
    Column("ERROR", lambda e: e.error, least=15, spare=2),
]


@click.group(invoke_without_command=True)
@click.pass_context
def token(ctx: click.Context) -> None:
    """Print your own server's token, or manage other people's."""
    if not ctx.invoked_subcommand:
        home = Home()
        Client(home=home).server()
        print(home.token_file.read_text().strip())


@token.command()
@click.argument("name")
@click.option(
    "--role", type=click.Choice([role.value for role in Role]), default="viewer", show_default=True
)
@cluster_option("It sees and uses only these. [default: all]")
@names_option(
    "--grant",
    metavar="CLUSTER",
    help="A submitter may run work here, and so reach every file of the account that qherd uses.",
)
@click.option(
    "--grant-server",
    is_flag=True,
    help="That may be on the server's own machine, where it can do all that the server can.",
)
@click.option("--expires", metavar="DURATION", help="Such as 90d. [default: never]")
@json_option
def add(
    name: str,
    role: str,
    cluster: list[str],
    grant: list[str],
    grant_server: bool,
    expires: str | None,
    as_json: bool,
) -> None:
    """Make a token, and print it. It cannot be shown again.

    NAME owns the work that it submits.
    """
    made = Client().add_token(
        name,
        role,
        clusters=cluster,
        grants=grant,
        server_grant=grant_server,
        lifetime=None if expires is None else parse_duration(expires),
    )
    if as_json:
        print_json(made)
    else:
        print(made.secret)


@token.command("list")
@json_option
@csv_option
def list_tokens(as_json: bool, as_csv: bool) -> None:
    """List the named tokens."""
    nothing = "No tokens; `qherd token add` makes one."
    print_records(Client().tokens(), Token, _TOKENS, nothing, as_json, as_csv)


@token.command()
@click.argument("name")
def revoke(name: str) -> None:
    """End a token at once, with its sessions. Its work runs on."""
    Client().revoke_token(name)
    print(terminal.plain(f"Revoked {name}."))


@click.command()
@names_option("--who", metavar="NAME", help="Only this token's.")
@click.option("--since", metavar="WHEN", help="A time back, such as 2d, or a date: 2027-01-31.")
@limit_option(100)
@json_option
@csv_option
def audit(who: list[str], since: str | None, limit: int, as_json: bool, as_csv: bool) -> None:
    """List who asked for what, the newest first."""
    entries = Client().audit(who=who, since=moment(since) if since else None, limit=limit)
    print_records(entries, AuditEntry, _ENTRIES, "No entries.", as_json, as_csv)
