"""Loopback servers that alerts are sent to."""

import contextlib
import email
import email.policy
import json
import socketserver
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextlib.contextmanager
def _serving(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    with server:
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def running_receiver():
    """`answers` gives a path a status, or "hang". `tried` has every request, `got` those taken."""
    lab = SimpleNamespace(answers={}, tried=defaultdict(list), got=defaultdict(list))
    over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            path = self.path.split("/")[1]
            status = lab.answers.get(path, 200)
            request = SimpleNamespace(headers=self.headers, body=body, json=json.loads(body or "0"))
            lab.tried[path].append(request)
            with contextlib.suppress(OSError):
                if status == "hang":
                    # A trickle outlasts any limit on a single read.
                    self.wfile.write(b"HTTP/1.1 200 OK\r\nx: ")
                    while not over.wait(0.2):
                        self.wfile.write(b"x")
                    return
                if status == 200:
                    lab.got[path].append(request)
                self.send_response(status)
                self.send_header("location", "/redirected")
                self.end_headers()
                self.wfile.write(b"ok" if status == 200 else self.path.encode())

        def do_GET(self):
            self.do_POST()

        def log_message(self, *_):
            pass

    with _serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as lab.address:
        try:
            yield lab
        finally:
            over.set()


@contextlib.contextmanager
def running_mailbox():
    lab = SimpleNamespace(mails=[])

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 lab\r\n")
            for line in self.rfile:
                if line.upper().startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    raw = b"".join(iter(self.rfile.readline, b".\r\n"))
                    lab.mails.append(email.message_from_bytes(raw, policy=email.policy.default))
                self.wfile.write(b"221 bye\r\n" if line.upper()[:4] == b"QUIT" else b"250 ok\r\n")

    with _serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)) as lab.address:
        yield lab
