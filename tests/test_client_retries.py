"""What the client repeats when it loses the server."""

import contextlib
import http.server
import json
import threading
from urllib.parse import urlsplit

from qherd import Client, Request
from qherd.client import submitting
from tests.labs.daemons import until
from tests.labs.relay import Relay


def test_a_submission_whose_answer_a_proxy_lost_is_repeated_with_its_key():
    keys = []

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            keys.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))[0]["key"])
            self.send_response(502 if len(keys) == 1 else 200)
            self.end_headers()
            self.wfile.write(b"[]")

    with http.server.HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        Client(f"http://127.0.0.1:{proxy.server_port}", "x").submit_many(
            [Request(command=("true",))]
        )
        proxy.shutdown()
    assert keys == [keys[0]] * 2


def test_a_waiter_leaves_a_server_that_has_gone_silent(qherd, monkeypatch):
    monkeypatch.setattr(submitting, "SILENCE", 1)
    [done] = qherd.start().wait(qherd.client.submit(["true"]))
    with contextlib.closing(Relay(urlsplit(qherd.url).port)) as relay:
        client = Client(f"http://127.0.0.1:{relay.port}", qherd.token)
        client.server()
        relay.go_silent()
        until(lambda: not relay._peers)
        assert client.lookup(done.ref, wait=0.1)[0].state == "completed"
