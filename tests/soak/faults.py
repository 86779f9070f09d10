"""What goes wrong. Each fault is over when its function returns, but for a step of the clock."""

import contextlib
import itertools
import time
from collections import Counter

from qherd.model.errors import QherdError
from tests.labs.daemons import listening, until
from tests.labs.sshd import make_key

_HOUR = 3600


class Faults:
    def __init__(self, rig, random, longest):
        self._rig, self._random, self._longest = rig, random, longest
        self._signs = itertools.cycle((1, -1))
        self.counts = Counter()
        self.misses = []
        """Faults that did not show, and so tested nothing."""
        self.logins_at_impostor = 0
        self.crashes = []

    def run(self, kill_until, end):
        """Each kind comes at least once. The last server lives long, so that a leak would show."""
        kinds = [self.cut_sshd, self.crash_slurmctld, self.fill_disk, self.swap_host_key]
        kinds += [self.step_clock] * 2
        is_first = True
        while is_first or time.monotonic() < end:
            kills = 2 * (is_first or time.monotonic() < kill_until)
            faults = kinds + [self.kill_server] * kills
            for fault in self._random.sample(faults, len(faults)):
                is_late = time.monotonic() > (kill_until if fault == self.kill_server else end)
                if is_first or not is_late:
                    self._pause()
                    fault()
                    self.counts[fault.__name__] += 1
            is_first = False

    def kill_server(self):
        self._rig.await_submission()
        self._rig.server.kill()
        self._pause(0.3)
        self._rig.server.start()

    def cut_sshd(self):
        self._rig.await_submission()
        self._rig.sshd.stop()
        self._pause()
        self._rig.sshd.start()

    def crash_slurmctld(self):
        """Killed outright, it forgets its last few jobs and gives their ids to others."""
        slurm = self._rig.slurm
        self._rig.await_submission()
        slurm.slurmctld.kill()
        self.crashes.append(time.time())
        self._pause(2)
        slurm.slurmctld.start()
        until(lambda: listening(slurm.port))

    def fill_disk(self):
        self._rig.await_submission()
        with self._rig.server.disk_full(), self._rig.server.connect() as client:
            self._expect("a full disk", lambda: _refuses(client))
            self._pause()

    def swap_host_key(self):
        sshd = self._rig.sshd
        sshd.stop()
        key = sshd.root / "host_key"
        own = key.rename(sshd.root / "own_key")
        make_key(key)
        before = len(sshd.accepted())
        sshd.start()
        with self._rig.server.connect() as client:
            self._expect("another host key", lambda: client.poll("lab").status == "needs_login")
            sshd.stop()
            self.logins_at_impostor += len(sshd.accepted()) - before
            own.replace(key)
            key.with_suffix(".pub").unlink()
            sshd.start()
            client.doctor("lab")

    def step_clock(self):
        seconds = next(self._signs) * self._random.choice((_HOUR // 6, _HOUR, 25 * _HOUR))
        self._rig.await_submission()
        self._rig.server.step_clock(seconds)

    def _expect(self, fault, sign):
        try:
            until(sign, pause=0.3)
        except TimeoutError:
            self.misses.append(f"{fault} did not show")

    def _pause(self, scale=1):
        time.sleep(scale * self._random.uniform(0.3, 1) * self._longest)


def _refuses(client):
    with contextlib.suppress(QherdError):
        client.submit(["true"], cluster="local", name="probe")
        return False
    return True
