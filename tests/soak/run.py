"""One soak, from starting the labs to gathering the evidence."""

import contextlib
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

from qherd.model.errors import QherdError
from tests.labs.daemons import until
from tests.soak import evidence
from tests.soak.faults import Faults
from tests.soak.rig import ADMINISTRATORS_REASON, INTERVAL, MOST_NODES, running_rig
from tests.soak.users import MARKER, SERVICE, Users

_LONG_RUN = 300
_KILLING_SHARE = 0.4
_RECOVERY = 240


def soak(seconds, seed):
    """The seed fixes what is done and in which order; the machine decides how that interleaves."""
    found, is_long = evidence.Evidence(), seconds >= _LONG_RUN
    with running_rig(accounting=is_long) as rig:
        rig.server.start()
        users, faults = Users(rig, seed), Faults(rig, Random(seed), 8 if is_long else 2)
        look_at_bystanders = _bystanders(rig.slurm, users.secret)
        before, began = look_at_bystanders(), time.monotonic()

        def measure():
            found.levels += filter(None, [evidence.level(rig)])

        try:
            users.start()
            with _every(5, rig.mend_slurm):
                with _every(2 if is_long else 1, measure):
                    faults.run(began + _KILLING_SHARE * seconds, began + seconds)
                users.rest()
                found.troubles = faults.misses + _wind_down(rig, users)
            found.calm = _calm(users, 5 * INTERVAL if is_long else 2 * INTERVAL)
            found.last_seq = users.client.server().seq
            found.troubles += _failing(
                "the subscribers catch up",
                lambda: all(s.position >= found.last_seq for s in users.subscribers),
            )
        finally:
            users.leave()
        found.seconds = time.monotonic() - began
        found.bystanders = {k: (before[k], after) for k, after in look_at_bystanders().items()}
        _gather(found, rig, users, faults)
    return found


@contextlib.contextmanager
def _every(seconds, step):
    done = threading.Event()

    def loop():
        while not done.wait(seconds):
            step()

    with ThreadPoolExecutor(1) as pool:
        looping = pool.submit(loop)
        try:
            yield
        finally:
            done.set()
        looping.result()


def _bystanders(slurm, secret):
    """A job that the account's owner holds, and a node that an administrator has drained."""
    job = slurm.sbatch("--hold", "--job-name=bystander", f"--export=PASSWORD={secret}")
    node = f"spare{MOST_NODES + 1}"
    slurm.run(
        "scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={ADMINISTRATORS_REASON}"
    )
    # A controller that stops in good order saves them both.
    slurm.slurmctld.stop()
    slurm.start()
    return lambda: {
        "the held job": slurm.run("squeue", "-hj", job, "-o", "%j %T %r", check=False),
        "the drained node": slurm.run("sinfo", "-hn", node, "-o", "%E"),
    }


def _wind_down(rig, users):
    """Everything has to come right by itself, with the clock left as it is."""
    client, slurm = users.client, rig.slurm

    def is_healthy():
        service = client.service(SERVICE)
        return service.healthy == service.instances

    troubles = _failing("the service is healthy", is_healthy)
    client.cancel(client.services(state="active"))
    troubles += _failing("all work ends", lambda: not client.work(state="active"))
    troubles += [f"left: {work}" for work in client.work(state="active")]
    troubles += _failing(
        "every node is released", lambda: not (client.sources()[0].nodes or rig.node_daemons())
    )
    troubles += [f"left: {s.nodes}, {s.frozen or s.reason}" for s in client.sources() if s.nodes]
    troubles += _failing(
        "Slurm is left with the bystander's job alone",
        lambda: slurm.run("squeue", "-ho", "%j").split() == ["bystander"],
    )
    return troubles + _failing(
        "qherd shows the bystander's job alone",
        lambda: [job.name for job in client.jobs("lab", state="active")] == ["bystander"],
    )


def _failing(goal, condition):
    def holds():
        try:
            return condition()
        except QherdError:
            return False

    try:
        until(holds, timeout=_RECOVERY, pause=0.3)
    except TimeoutError:
        return [f"it never comes true that {goal}"]
    return []


def _calm(users, seconds):
    began, reads = time.time(), users.counts["reads"]
    while time.time() < began + seconds:
        users.client.jobs(all=True, limit=10)
        users.client.queues()
        reads -= 2
        time.sleep(0.02)
    return began, time.time(), users.counts["reads"] - reads


def _gather(found, rig, users, faults):
    found.orders, found.abandoned, found.counts = users.orders, users.abandoned, users.counts
    found.unauthenticated, found.faults = users.unauthenticated, faults.counts
    found.crashes = faults.crashes
    found.streams = [subscriber.received for subscriber in users.subscribers]
    found.troubles += users.crashes
    found.completions = evidence.completions(rig.completions.read_text())
    found.calls = evidence.calls(rig.calls.read_text(), "\t")
    found.power = evidence.calls(rig.power.read_text(), " ")
    found.runs = Counter(rig.runs.read_text().split())
    found.logins, found.logins_at_impostor = len(rig.sshd.accepted()), faults.logins_at_impostor
    found.log = rig.server.log
    if rig.server.client.is_running():
        rig.server.client.stop()
    stored = (path for path in rig.server.home.root.rglob("*") if path.is_file())
    found.leaks = [str(path) for path in stored if users.secret.encode() in path.read_bytes()]
    for root in (rig.root, rig.sshd.root, rig.slurm.work):
        found.leaks += map(str, root.rglob(MARKER))
