"""Commands that run the server and connect clusters."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import msgspec

from qherd.cli import terminal
from qherd.cli.formats import print_json
from qherd.cli.listing import cluster_option, cluster_warnings, complete_cluster, json_option
from qherd.cli.record import LIMITS, save_recording
from qherd.client import Client
from qherd.client.launcher import SERVER_COMMAND
from qherd.home import Home
from qherd.model.cluster import Check, Cluster, ClusterStatus
from qherd.model.errors import Invalid, NeedsLogin, ServerUnavailable

name_argument = click.argument("name", shell_complete=complete_cluster)


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), help="[default: 8642 if free]")
def serve(port: int | None) -> None:
    """Run the server in the foreground, and print a link to its page.

    Other commands start one in the background when they need it; this takes over from that one.
    """
    os.execv(sys.executable, [*SERVER_COMMAND, *([] if port is None else [f"--port={port}"])])


@click.command()
def stop() -> None:
    """Stop the server and close its SSH connections. Jobs run on."""
    client = Client()
    if client.connection.url or client.is_running():
        client.stop()
        return
    holder = Home().holder()
    if holder and holder.host != os.uname().nodename:
        raise ServerUnavailable(
            f"the server was last seen on {holder.host}; run `qherd stop` there"
        )
    print("No server is running.")


@click.command()
@click.argument("name")
@click.option("--ssh", metavar="DESTINATION", help="What you give ssh to reach it. [default: NAME]")
@click.option("--here", is_flag=True, help="Its commands run on this machine.")
@click.option("--ssh-config", type=click.Path(exists=True, dir_okay=False), help="As for ssh -F.")
@click.option("--scheduler", help="slurm, pbs, torque, gridengine or lsf. [default: detected]")
@click.option("--setup", metavar="TEXT", help="What to run first, such as 'module load slurm'.")
def add(
    name: str,
    ssh: str | None,
    here: bool,
    ssh_config: str | None,
    scheduler: str | None,
    setup: str | None,
) -> None:
    """Add a cluster to the configuration, and detect its scheduler."""
    if here and (ssh or ssh_config):
        raise Invalid("a cluster is reached either --here or by --ssh")
    client = Client()
    with terminal.spinner(f"Connecting to {name}"):
        before = {cluster.name for cluster in client.clusters()}
        cluster = client.add_cluster(
            name,
            ssh=None if here else ssh or name,
            ssh_config=ssh_config and str(Path(ssh_config).absolute()),
            scheduler=scheduler,
            setup=setup,
        )
    print(f"Added {name} to {client.server().config_file}.")
    for found in before - {cluster.name for cluster in client.clusters()}:
        print(f"To go on watching this machine's {found} too, run `qherd add {found} --here`.")
    if (
        cluster.status is ClusterStatus.NEEDS_LOGIN
        and sys.stdin.isatty()
        and client.connection.home
    ):
        cluster = _log_in(client, name)
    _report(cluster)


@click.command()
@name_argument
def remove(name: str) -> None:
    """Remove a cluster from the configuration. Its jobs run on."""
    Client().remove_cluster(name)
    print(f"Removed {name}.")


@click.command()
@name_argument
def login(name: str) -> None:
    """Log in to a cluster, answering ssh's questions here.

    The server then keeps and reuses that connection.
    """
    client = Client()
    if client.connection.url:
        raise Invalid("log in on the server's own machine, with QHERD_URL unset")
    _report(_log_in(client, name))


def _log_in(client: Client, name: str) -> Cluster:
    if argv := client.login_command(name):
        directory = Path(client.server().config_file).parent
        # The master outlives this command, so it must not be left holding a pipe to our caller.
        with tempfile.TemporaryFile() as log:
            output = None if sys.stderr.isatty() else log
            if subprocess.call(argv, stdout=subprocess.DEVNULL, stderr=output, cwd=directory):
                log.seek(0)
                said = log.read().decode(errors="replace")
                raise NeedsLogin(f"could not log in to {name}. {' '.join(said.split())}".strip())
    with terminal.spinner(f"Polling {name}"):
        return client.poll(name)


def _report(cluster: Cluster) -> None:
    for warning in cluster_warnings(cluster):
        terminal.warn(warning)
    if cluster.status is not ClusterStatus.OK:
        sys.exit(1)
    kind = " ".join(filter(None, (cluster.scheduler, cluster.version)))
    print(terminal.plain(f"{cluster.name} is ok: {kind}, as {cluster.user}."))


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...", shell_complete=complete_cluster)
@cluster_option()
@click.option(
    "--record",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Save one cluster's answers in a new file for a bug report, with environments and names "
    f"removed. It keeps {LIMITS}.",
)
@json_option
def doctor(names: tuple[str, ...], cluster: list[str], record: Path | None, as_json: bool) -> None:
    """Find the step at which reaching a cluster fails, and the remedy."""
    if record and os.path.lexists(record):
        raise Invalid(f"{record} exists already; name a new file")
    client = Client()
    report: dict[str, list[Check]] = {}

    def note(subject: str, checks: list[Check]) -> None:
        report[subject] = checks
        if as_json:
            return
        print(subject)
        for check in checks:
            verdict = "ok    " if check.ok else "FAILED"
            print(f"  {verdict}  {check.step}: {terminal.plain(check.detail)}")
            if check.remedy:
                print(f"          {terminal.plain(check.remedy)}")

    try:
        server = client.server()
    except ServerUnavailable as error:
        note("qherd", [Check("server", False, str(error), "Mend that, and run this again.")])
    else:
        fault = server.config_error
        remedy = fault and "Correct the file. Until then the last good one stays in force."
        note("qherd", [Check("configuration", not fault, fault or server.config_file, remedy)])
        for known in client.clusters([*names, *cluster]):
            with terminal.spinner(f"Examining {known.name}"):
                checks = client.doctor(known.name)
            note(known.name, checks)
    if as_json:
        print_json(
            [
                {"subject": s, **msgspec.to_builtins(c)}
                for s, checks in report.items()
                for c in checks
            ]
        )
    if record:
        save_recording(client, [*names, *cluster], record)
    if not all(check.ok for checks in report.values() for check in checks):
        sys.exit(1)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands in your shell.

    For bash, add this to ~/.bashrc: eval "$(qherd completion bash)"
    """
    from click.shell_completion import shell_complete

    shell_complete(ctx.find_root().command, {}, "qherd", "_QHERD_COMPLETE", f"{shell}_source")
