"""`qherd cancel`, `hold` and `release`."""

import sys
from fnmatch import fnmatchcase

import click

from qherd.cli import columns, terminal
from qherd.cli.formats import print_json
from qherd.cli.listing import cluster_option, json_option, names_option
from qherd.cli.table import render
from qherd.client import Client
from qherd.model.errors import Invalid
from qherd.model.job import Job
from qherd.model.request import Action
from qherd.model.work import Work

_SHOWN = 20
_APPLIES_TO = {Action.CANCEL: ["active"], Action.HOLD: ["pending"], Action.RELEASE: ["held"]}


def _command(action: Action, summary: str) -> click.Command:
    @click.command(
        action.value,
        help=f"{summary}\n\nName them as CLUSTER:ID or by work id, or give a filter, which shows "
        "what it matched and asks first. A filter matches your own jobs unless it has --user or "
        "--owner.",
    )
    @click.argument("refs", nargs=-1, metavar="[REF]...")
    @cluster_option("Those on this cluster.")
    @click.option("--mine", is_flag=True, help="All of yours.")
    @names_option("-u", "--user", metavar="USER", help="This user's.")
    @names_option("--owner", metavar="NAME", help="Those of this owner's work.")
    @names_option("-s", "--state", metavar="STATE", help="Those in this state.")
    @names_option("-q", "--queue", metavar="QUEUE", help="Those in this queue.")
    @click.option("--name", metavar="PATTERN", help="Those with this name; * and ? are wildcards.")
    @click.option("-y", "--yes", is_flag=True, help="Do not ask.")
    @json_option
    def command(
        refs: tuple[str, ...],
        cluster: list[str],
        mine: bool,
        user: list[str],
        owner: list[str],
        state: list[str],
        queue: list[str],
        name: str | None,
        yes: bool,
        as_json: bool,
    ) -> None:
        client = Client()
        is_filtered = bool(mine or user or owner or state or queue or name is not None)
        if refs and not is_filtered and len(cluster) == 1:
            refs = tuple(
                f"{cluster[0]}:{ref}" if ref[:1].isdigit() and ":" not in ref else ref
                for ref in refs
            )
        elif bool(refs) == (is_filtered or bool(cluster)):
            raise Invalid(f"give either the jobs to {action}, or a filter such as --mine or --name")
        if not refs:
            states = state or _APPLIES_TO[action]
            refs = _matches(client, cluster, user, owner, states, queue, name)
            if (
                refs
                and not yes
                and not click.confirm(f"{action.title()} these {len(refs)}?", err=True)
            ):
                sys.exit(1)
        with terminal.spinner(f"Waiting for the scheduler to {action} {len(refs)}"):
            results = client.act(action, refs) if refs else []
        if as_json:
            print_json(results)
        for result in results:
            if not result.ok:
                terminal.warn(f"cannot {action} {result.ref}: {result.detail}")
            elif not as_json:
                print(terminal.plain(f"{result.ref}: {result.detail}"))
        if not all(result.ok for result in results):
            sys.exit(1)

    return command


def _matches(
    client: Client,
    cluster: list[str],
    user: list[str],
    owner: list[str],
    state: list[str],
    queue: list[str],
    name: str | None,
) -> tuple[str, ...]:
    """Work that has no job yet matches too, or it would be fed in as the others leave."""
    with terminal.spinner("Looking for matches"):
        jobs: list[Job] = client.jobs(
            cluster, user=user, state=state, queue=queue, name=name, fresh=True
        )
        unsent: list[Work] = []
        if owner or not user:
            jobs, unsent = _owned(client, cluster, owner, jobs)
    words = {"active": None, "pending": ("waiting", "submitting"), "held": ("held",)}
    states = [words.get(word.lower(), ()) for word in state]
    works = [
        work
        for work in unsent
        if any(allowed is None or work.state in allowed for allowed in states)
        and (not queue or work.queue in queue)
        and (name is None or fnmatchcase(work.name, name.replace("[", "[[]")))
    ]
    lines = render(columns.JOBS, jobs[:_SHOWN]) if jobs else []
    lines += render(columns.WORK, works[:_SHOWN]) if works else []
    if hidden := len(jobs[_SHOWN:]) + len(works[_SHOWN:]):
        lines.append(f"and {hidden:,} more")
    print("\n".join(lines) or "Nothing matches.", file=sys.stderr)
    return (*(work.id for work in works), *(job.ref for job in jobs))


def _owned(
    client: Client, cluster: list[str], owners: list[str], jobs: list[Job]
) -> tuple[list[Job], list[Work]]:
    """Their jobs, and their work that has none yet. The account's jobs may be a whole group's, so
    one is the caller's only if it is nobody else's work."""
    me, active = client.me().name, client.work(cluster, state="active")
    wanted = set(owners or [me])
    owner_of = {(work.cluster, work.job): work.owner for work in active}
    return (
        [job for job in jobs if owner_of.get((job.cluster, job.parent or job.id), me) in wanted],
        [work for work in active if not work.job and work.owner in wanted],
    )


cancel = _command(Action.CANCEL, "Cancel jobs.")
hold = _command(Action.HOLD, "Keep waiting jobs from starting.")
release = _command(Action.RELEASE, "Let held jobs start.")
