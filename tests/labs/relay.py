"""A TCP relay on loopback that can stop passing bytes without closing anything."""

import contextlib
import select
import socket
import threading


class Relay:
    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._peers = {}
        self._abandoned = []
        self.is_cut = False
        """While it is, nothing passes, and nothing is refused."""
        self.last_answer = b""
        self._go_silent, self._hang_up = threading.Event(), threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def go_silent(self):
        """Open connections become half open; new ones work."""
        self._go_silent.set()

    def redirect(self, target_port):
        """Open connections are closed."""
        self._target = ("127.0.0.1", target_port)
        self._hang_up.set()

    def close(self):
        self._closing.set()
        self._thread.join()
        for end in (self._listener, *self._peers, *self._abandoned):
            end.close()

    def _run(self):
        while not self._closing.is_set():
            if self._go_silent.is_set():
                self._abandoned += self._peers
                self._peers = {}
                self._go_silent.clear()
            if self._hang_up.is_set():
                self._hang_up.clear()
                while self._peers:
                    self._peers.popitem()[0].close()
            if self.is_cut:
                self._closing.wait(0.05)
                continue
            for end in select.select([self._listener, *self._peers], [], [], 0.05)[0]:
                if end is self._listener:
                    self._join(end.accept()[0])
                elif end in self._peers:
                    self._forward(end)

    def _join(self, near):
        try:
            far = socket.create_connection(self._target)
        except OSError:
            near.close()
        else:
            self._peers |= {near: far, far: near}

    def _forward(self, end):
        with contextlib.suppress(OSError):
            if data := end.recv(1 << 16):
                self._peers[end].sendall(data)
                if data.startswith(b"HTTP/"):
                    self.last_answer = data
                return
        other = self._peers.pop(end)
        del self._peers[other]
        end.close()
        other.close()
