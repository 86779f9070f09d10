"""Starting, freezing and stopping the processes that a lab owns."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import time

import psutil

SYSTEM_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def which(program):
    return shutil.which(program, path=SYSTEM_PATH)


def until(condition, timeout=60, pause=0.05):
    """Return the condition's first truthy value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = condition.__code__
            raise TimeoutError(f"still {value!r}: {code.co_filename}:{code.co_firstlineno}")
        time.sleep(pause)
    return value


def free_ports(count=1):
    """The first of `count` free ports, below the range that outgoing connections draw from."""
    while True:
        first = random.SystemRandom().randrange(10_000, 32_000 - count)
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            for port in range(first, first + count):
                held.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first


def listening(port):
    """Asks the kernel, so that the server sees no connection."""
    return any(c.laddr.port == port and c.status == "LISTEN" for c in psutil.net_connections())


class Daemon:
    def __init__(self, argv, log, env=None):
        self.argv = [which(argv[0]), *map(str, argv[1:])]
        self.log = log
        self.env = env
        self.process = None

    def start(self):
        if self.process is None:
            with self.log.open("ab") as log:
                self.process = subprocess.Popen(
                    self.argv,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=self.env,
                    start_new_session=True,
                )

    def stop(self):
        if self.process is not None:
            self.process.send_signal(signal.SIGCONT)
            self.process.terminate()
            try:
                self.process.wait(20)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()
            self.process = None

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process = None

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)
