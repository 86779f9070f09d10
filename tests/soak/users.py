"""Those who go on using the server through it all. Each is a loop, and notes what it was told."""

import contextlib
import secrets
import threading
import time
from collections import Counter
from dataclasses import dataclass
from http.client import HTTPException
from random import Random

from qherd.model.errors import QherdError
from qherd.model.event import State
from qherd.model.work import Decision

SERVICE = "keeper"
MOST_INSTANCES = 3
SERVICE_TIME = 60
MARKER = "ran-as-shell"
_AWKWARD = f" ;$(touch {MARKER})`touch {MARKER}`'\"<b>é"


@dataclass
class Order:
    name: str
    cluster: str
    exit_code: int
    is_doomed: bool
    """It is cancelled at some point."""
    work: str | None = None


class Subscriber:
    """`received` has the true time of each message, and whether the log had been pruned past it."""

    def __init__(self, client, random=None):
        self._client, self._random = client, random
        self.received = []
        self.position = None

    def listen(self):
        """One connection. With `random` it soon hangs up, and stays away for a moment."""
        with contextlib.closing(self._client.stream(after=self.position)) as stream:
            for position, item in stream:
                is_pruned = False
                if isinstance(item, State) and self.position is not None:
                    kept = self._client.events(after=self.position, limit=1)
                    is_pruned = bool(kept) and kept[0].seq > self.position + 1
                if item:
                    self.received.append((time.time(), item, is_pruned))
                self.position = position
                if self._random and self._random.random() < 0.03:
                    break
        time.sleep(self._random.uniform(0, 2) if self._random else 0)


class Users:
    def __init__(self, rig, seed):
        self._rig, self._seed = rig, seed
        self.client = rig.server.connect()
        self.secret = secrets.token_hex(16)
        self.orders = []
        self.counts = Counter()
        self.unauthenticated = Counter()
        self.abandoned = []
        self.subscribers = [
            Subscriber(self.client, random) for random in (None, None, Random(f"{seed} flaky"))
        ]
        self.crashes = []
        self._doomed = []
        self._resting, self._gone = threading.Event(), threading.Event()
        self._actors, self._watchers = [], []

    def start(self):
        for subscriber in self.subscribers:
            self._repeat(lambda _, subscriber=subscriber: subscriber.listen(), 0.2)
        self.client.start_service(
            SERVICE,
            ["sleep", "600"],
            cluster="lab",
            time=SERVICE_TIME,
            health="true",
            max_failures=100,
        )
        self._repeat(self._read, 0.15)
        self._repeat(self._abandon_unsettled, 3)
        self._repeat(self._submit, 1.2, acts=True)
        self._repeat(self._burst, 25, acts=True)
        self._repeat(self._cancel, 3, acts=True)
        self._repeat(self._scale, 20, acts=True)

    def rest(self):
        """Nobody acts any more, but they still look."""
        self._resting.set()
        for thread in self._actors:
            thread.join(180)
        while self._doomed:
            self._cancel(None)

    def leave(self):
        self._resting.set()
        self._gone.set()
        for thread in self._watchers:
            while thread.is_alive():
                self.client.connection.interrupt()
                thread.join(0.2)
        self.client.connection.close()

    def _repeat(self, step, pause, acts=False):
        stop, random = self._resting if acts else self._gone, Random(f"{self._seed} {pause}")

        def loop():
            while not stop.is_set():
                try:
                    step(random)
                except (QherdError, OSError, HTTPException):
                    self.counts["calls that failed"] += 1
                except Exception as error:
                    self.crashes.append(repr(error))
                stop.wait(random.uniform(0.5, 1.5) * pause)

        thread = threading.Thread(target=loop, daemon=True)
        (self._actors if acts else self._watchers).append(thread)
        thread.start()

    def _submit(self, random):
        kind = random.choices(["one", "many", "array", "doomed", "local"], [8, 1, 1, 1, 2])[0]
        options = {"array": "1-3"} if kind == "array" else {}
        cluster = "local" if kind == "local" else "lab"
        self._send(random, 8 if kind == "many" else 1, cluster, kind == "doomed", **options)

    def _burst(self, random):
        self._send(random, random.randint(1, 3), "lab", False, queue="spare", cpus=2)

    def _send(self, random, count, cluster, is_doomed, **options):
        """As a gateway would, it repeats a call that failed, under the same keys."""
        orders, requests = [], []
        for _ in range(count):
            key = f"s{random.getrandbits(48):012x}"
            name = key + _AWKWARD * (random.random() < 0.1)
            order = Order(name, cluster, random.choice((0, 0, 0, 3, 7)), is_doomed)
            lasts = 40 if is_doomed else random.choice((0, 1, 4))
            script = f"echo {key} >>{self._rig.runs}; sleep {lasts}; exit {order.exit_code}"
            fields = {"name": name, "key": key, "env": {"PASSWORD": self.secret}, **options}
            orders.append(order)
            requests.append(self.client.request(["sh", "-c", script], cluster=cluster, **fields))
        self.orders += orders
        while not self._gone.is_set():
            try:
                works = self.client.submit_many(requests)
            except QherdError:
                self.counts["submissions repeated"] += count
                time.sleep(0.5)
                continue
            for order, work in zip(orders, works, strict=True):
                order.work = work.id
            self._doomed += [order.work for order in orders if is_doomed]
            return

    def _cancel(self, _):
        if self._doomed:
            self.counts["cancellations"] += 1
            self.client.cancel(self._doomed.pop(0))

    def _scale(self, random):
        self.counts["rescalings"] += 1
        self.client.scale_service(SERVICE, random.randint(1, MOST_INSTANCES))

    def _read(self, random):
        client = self.client
        random.choice((client.queues, client.nodes, client.clusters, client.sources))()
        client.jobs(all=True, limit=50)
        client.work(limit=20)
        self.counts["reads"] += 3
        if random.random() < 0.1:
            path = random.choice(("/api/v1/jobs", "/api/v1/events", "/metrics"))
            response = self._rig.server.request(path, Authorization="Bearer guess")
            self.unauthenticated[response.status] += 1
            response.close()

    def _abandon_unsettled(self, _):
        for work in self.client.work(state="unsettled"):
            self.abandoned.append(work.name)
            self.client.decide(work.id, Decision("abandon"))
