"""`qherd work` and `qherd decide`."""

from typing import Any

import click

from qherd.cli import columns, terminal
from qherd.cli.formats import print_json
from qherd.cli.listing import Presenter, json_option, limit_option, listing_options, names_option
from qherd.client import Client
from qherd.model.errors import Invalid
from qherd.model.work import Decision, Work

_GLANCE = 50


@click.command()
@listing_options
@names_option("-s", "--state", metavar="STATE", help="In this state, or `active` or `ended`.")
@names_option("--owner", metavar="NAME", help="Only this owner's.")
@limit_option()
def work(state: list[str], owner: list[str], limit: int | None, **view: Any) -> None:
    """List what qherd was asked to run, the newest first.

    A table shows the last 50 unless given --state or --limit; JSON and CSV show all.
    """
    shown = Presenter(**view)
    if limit is None and shown.is_table and not state:
        limit = _GLANCE
    nothing = "No work; `qherd submit` makes some."
    filters: dict[str, Any] = {"state": state, "owner": owner, "limit": limit}
    shown.present(shown.client.work, Work, columns.WORK, nothing=nothing, **filters)
    for open_case in shown.client.work(shown.names, state="unsettled", owner=owner):
        terminal.warn(f"{open_case.id} is unsettled: {open_case.reason}; see `qherd decide --help`")


@click.command()
@click.argument("work_id", metavar="WORK")
@click.option("--job", metavar="ID", help="It was submitted, and this is its job.")
@click.option("--resubmit", is_flag=True, help="It was not submitted; send it again.")
@click.option("--abandon", is_flag=True, help="Leave it; it ends as `gone`.")
@json_option
def decide(work_id: str, job: str | None, resubmit: bool, abandon: bool, as_json: bool) -> None:
    """Settle work whose submission left no trace either way.

    qherd never sends such work again by itself, since it might then run twice. Look for its
    output or its effects on the cluster, then say what happened.
    """
    if bool(job) + resubmit + abandon != 1:
        raise Invalid("give one of --job ID, --resubmit and --abandon")
    choice = (
        Decision("job", job.rpartition(":")[2])
        if job
        else Decision("resubmit" if resubmit else "abandon")
    )
    decided = Client().decide(work_id, choice)
    if as_json:
        print_json(decided)
    else:
        where = f" as {decided.cluster}:{decided.job}" if decided.job else ""
        print(f"{decided.id} is {decided.state}{where}")
