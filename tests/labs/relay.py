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
        self._go_silent = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def go_silent(self):
        """Open connections become half open; new ones work."""
        self._go_silent.set()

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
            for end in select.select([self._listener, *self._peers], [], [], 0.05)[0]:
                if end is self._listener:
                    near, far = end.accept()[0], socket.create_connection(self._target)
                    self._peers |= {near: far, far: near}
                elif end in self._peers:
                    self._forward(end)

    def _forward(self, end):
        with contextlib.suppress(OSError):
            if data := end.recv(1 << 16):
                self._peers[end].sendall(data)
                return
        other = self._peers.pop(end)
        del self._peers[other]
        end.close()
        other.close()
