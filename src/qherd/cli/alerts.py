"""`qherd alerts`."""

import sys

import click

from qherd.cli import terminal
from qherd.cli.columns import ago, local_time
from qherd.cli.formats import print_json
from qherd.cli.listing import csv_option, json_option, print_records
from qherd.cli.table import Column, render
from qherd.client import Client
from qherd.model.alert import Alert, Delivery

Row = tuple[Alert, Delivery]


def _trouble(delivery: Delivery) -> str:
    notes = [delivery.error] if delivery.error else []
    if delivery.retry_at:
        notes.append(f"next try {local_time(delivery.retry_at)}")
    if delivery.abandoned_at:
        notes.append(f"gave up on {delivery.abandoned}, last {local_time(delivery.abandoned_at)}")
    return "; ".join(notes)


def _last(delivery: Delivery) -> str:
    return f"{ago(delivery.delivered_at)} ago" if delivery.delivered_at else "never"


_COLUMNS: list[Column[Row]] = [
    Column("RULE", lambda row: row[0].name),
    Column("EVENTS", lambda row: ",".join(row[0].events), least=12, spare=1),
    Column("TARGET", lambda row: row[1].target),
    Column("DELIVERED", lambda row: _last(row[1]), right=True),
    Column("BACKLOG", lambda row: row[1].backlog, right=True),
    Column("ERROR", lambda row: _trouble(row[1]), least=25),
]


@click.group(invoke_without_command=True)
@json_option
@csv_option
@click.pass_context
def alerts(ctx: click.Context, as_json: bool, as_csv: bool) -> None:
    """List alert rules and their deliveries, or send a test."""
    if ctx.invoked_subcommand:
        return
    client = Client()
    rules = client.alerts()
    if rules and not (as_json or as_csv):
        print("\n".join(render(_COLUMNS, [(r, each) for r in rules for each in r.deliveries])))
    else:
        nothing = "No alert rules are configured; add an [alerts.NAME] table."
        print_records(rules, Alert, [], nothing, as_json, as_csv)
    for rule in rules:
        for warning in rule.warnings:
            terminal.warn(f"{rule.name}: {warning}")
    _warn_of_refusal(client)


@alerts.command()
@click.argument("name")
@json_option
def test(name: str, as_json: bool) -> None:
    """Send a test to each of a rule's targets. Exits 1 if any fails."""
    client = Client()
    with terminal.spinner("Sending"):
        trials = client.test_alert(name)
    if as_json:
        print_json(trials)
    else:
        for trial in trials:
            print(terminal.plain(f"{trial.target}: {trial.error or 'delivered'}"))
    _warn_of_refusal(client)
    if any(trial.error for trial in trials):
        sys.exit(1)


def _warn_of_refusal(client: Client) -> None:
    if refusal := client.server().config_error:
        terminal.warn(f"the last good configuration stays in force, since {refusal}")
