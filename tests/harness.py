"""A qherd of its own for each test, driven as users drive it."""

import contextlib
import http.client
import json
import os
import signal
import subprocess
import sys

import psutil
import tomlkit

from qherd import Client
from qherd.home import Home
from tests.labs.daemons import until

COMMAND = (sys.executable, "-m", "qherd")


class Qherd:
    def __init__(self, root, env=None):
        self.home = Home(root / "home")
        self.home.root.mkdir()
        self.cwd = root / "cwd"
        self.cwd.mkdir()
        own = {k: v for k, v in os.environ.items() if not k.startswith(("QHERD_", "SLURM_"))}
        own.pop("COLUMNS", None)
        # With no configuration at all, Slurm's commands would look for one in the DNS.
        self.env = own | {"QHERD_HOME": str(self.home.root), "SLURM_CONF": os.devnull} | (env or {})
        self.env["HOME"] = str(root)
        self.client = Client(home=self.home)
        self.server = None

    def configure(self, **tables):
        self.home.config_file.write_text(tomlkit.dumps(tables))

    def watch(self, sshd, interval="1s", **settings):
        """Configures one cluster, `lab`, and starts the server."""
        if interval:
            settings["interval"] = interval
        self.configure(clusters={"lab": sshd.settings | settings})
        return self.start()

    def start(self, *options):
        with (self.home.root / "serve.log").open("ab") as log:
            self.server = self.spawn("serve", "--port", "0", *options, stdout=log, stderr=log)
        until(lambda: self.server.poll() is not None or self._is_serving())
        assert self.server.poll() is None, self.log
        return self.client

    def _is_serving(self):
        holder = self.home.holder()
        return holder and holder.pid == self.server.pid

    def kill(self):
        self.server.send_signal(signal.SIGKILL)
        self.server.wait()

    @property
    def url(self):
        return self.home.holder().url

    @property
    def token(self):
        return self.home.token_file.read_text()

    @property
    def log(self):
        logs = (self.home.root / "serve.log", self.home.log_file)
        return "".join(path.read_text() for path in logs if path.exists())

    def spawn(self, *args, env=None, **options):
        options = {"stdin": subprocess.DEVNULL, "cwd": self.cwd, **options}
        return subprocess.Popen([*COMMAND, *args], env=self.env | (env or {}), **options)

    def run(self, *args, status=0, env=None, input="", text=True):
        done = subprocess.run(
            [*COMMAND, *args],
            env=self.env | (env or {}),
            cwd=self.cwd,
            input=input if text else input.encode(),
            capture_output=True,
            text=text,
        )
        assert status in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        assert "Traceback" not in str(done.stderr), done.stderr
        return done

    def json(self, *args, **options):
        return json.loads(self.run(args[0], "--json", *args[1:], **options).stdout)

    def request(self, path, method="GET", body=None, **headers):
        """Plain HTTP, as the owner unless the headers say otherwise."""
        link = http.client.HTTPConnection(self.url.partition("://")[2], timeout=60)
        link.request(method, path, body, {"Authorization": f"Bearer {self.token}"} | headers)
        return link.getresponse()

    def cluster(self, name="lab"):
        return self.client.clusters(name)[0]

    def wait_status(self, status, name="lab"):
        return until(lambda: (found := self.cluster(name)).status == status and found)

    def wait_polls(self, count=2, name="lab"):
        """Until this many more polls have ended, so that at least one began after the call."""
        goal = self.cluster(name).polls + count
        until(lambda: self.cluster(name).polls >= goal)

    def states(self, name="lab"):
        return {job.id: job.state for job in self.client.jobs(name, all=True)}

    def wait_state(self, ref, state):
        return until(lambda: (found := self.client.show(ref)).state == state and found, pause=0.1)

    def kinds(self, job, name="lab"):
        events = self.client.events(name, kind="job", limit=100_000)
        return [event.kind.removeprefix("job.") for event in events if event.subject == job]

    def close(self):
        log = self.log
        try:
            if self.client.is_running():
                if active := self.client.work("local", state="active"):
                    self.client.cancel(active)
                    self.client.wait(active, timeout=30)
                self.client.stop()
        finally:
            if self.server:
                self.kill()
            self.client.connection.close()
            for master in self.masters():
                master.kill()
        assert "Traceback" not in log, log

    def masters(self):
        """The ssh processes that hold this home's control sockets."""
        marker = f'ControlPath="{self.home.socket_directory()}/'
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                argv = process.cmdline()
                if "ControlMaster=yes" in argv and any(word.startswith(marker) for word in argv):
                    found.append(process)
        return found
