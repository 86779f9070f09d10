"""A command on a pseudo-terminal of its own."""

import contextlib
import fcntl
import os
import pty
import select
import signal
import struct
import termios

from tests.labs.daemons import until


def _take_terminal():
    os.login_tty(0)
    # Tests that were started in the background have it ignored, and would pass that on.
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Terminal:
    def __init__(self, qherd, *args, columns=80):
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        self.process = qherd.spawn(
            *args,
            env={"TERM": "xterm"},
            stdin=slave,
            stdout=slave,
            stderr=slave,
            preexec_fn=_take_terminal,
        )
        os.close(slave)
        self._shown = b""

    @property
    def screen(self):
        with contextlib.suppress(OSError):
            while select.select([self._master], [], [], 0)[0] and (
                data := os.read(self._master, 1 << 16)
            ):
                self._shown += data
        return self._shown.decode(errors="replace")

    def answer(self, prompt, text):
        until(lambda: prompt in self.screen)
        os.write(self._master, f"{text}\n".encode())

    def finish(self):
        until(lambda: self.screen is not None and self.process.poll() is not None)
        screen = self.screen
        os.close(self._master)
        return self.process.returncode, screen
