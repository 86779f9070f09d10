"""`qherd agent`."""

import socket
import subprocess
import time

import click

from qherd.cli.terminal import warn
from qherd.client import Client
from qherd.machines import scripts
from qherd.model.errors import Forbidden, Invalid, NotFound, QherdError, Unauthorized
from qherd.model.machine import HeartbeatAnswer

_FIRST_RETRY = 5.0
_SCRIPT_DEADLINE = 30


@click.command()
@click.option("-c", "--cluster", help="The node's cluster. [default: the token's, else local]")
@click.option("--name", help="The node's name. [default: this host's]")
@click.option("--may-end", is_flag=True, help="End the aliens that an administrator names.")
@click.option("--once", is_flag=True, help="Send one heartbeat, and exit.")
def agent(cluster: str | None, name: str | None, may_end: bool, once: bool) -> None:
    """Send this machine's heartbeats to a server.

    Set QHERD_URL to the server, and QHERD_TOKEN to what `qherd token add NAME --role agent
    -c CLUSTER` prints there. That token can do nothing but send heartbeats.
    """
    client = Client()
    name = name or _own_name()
    interval, state = _FIRST_RETRY, ""
    while True:
        began = time.monotonic()
        try:
            answer = _beat(client, cluster, name, may_end)
            interval, news = answer.interval, f"reporting as {answer.cluster}:{answer.node}"
        except QherdError as error:
            is_mistake = isinstance(error, Invalid | NotFound | Forbidden) and not state
            if once or is_mistake or isinstance(error, Unauthorized):
                raise
            news = f"{error}; trying again"
        if news != state:
            warn(state := news)
        if once:
            return
        time.sleep(max(began + interval - time.monotonic(), 0))


def _beat(client: Client, cluster: str | None, name: str, may_end: bool) -> HeartbeatAnswer:
    # The connection is closed each time, since a server cannot hold one for every node.
    with client:
        answer = client.heartbeat(
            _run(scripts.probe()), cluster=cluster, node=name, may_end=may_end
        )
    for signal in answer.signals if may_end else ():
        said = _run(scripts.send_signal(signal)).decode(errors="replace").strip()
        outcome = "signalled" if said == scripts.SIGNALLED else f"not signalled: {said}"
        warn(f"process {signal.pid} was {outcome}")
    return answer


def _run(script: str) -> bytes:
    try:
        done = subprocess.run(
            ["/bin/sh"], input=script.encode(), capture_output=True, timeout=_SCRIPT_DEADLINE
        )
    except (subprocess.TimeoutExpired, OSError) as error:
        raise QherdError(f"cannot probe this machine: {error}") from error
    if not done.stdout:
        raise QherdError(f"cannot probe this machine: {done.stderr.decode(errors='replace')}")
    return done.stdout


def _own_name() -> str:
    """With its domain, unless the resolver answers with another name, such as `localhost`."""
    short, qualified = socket.gethostname(), socket.getfqdn()
    return qualified if qualified.startswith(f"{short}.") else short
