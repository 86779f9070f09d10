"""The port: login links, other sites' pages, TLS and proxies."""

import http.client
import ipaddress
import re
import stat
from datetime import timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from qherd import Client
from qherd.api.perimeter import Perimeter
from qherd.config import parse_settings
from qherd.config.server import ServerSettings
from qherd.model.errors import Forbidden, Invalid, Unauthorized
from qherd.model.units import now
from tests.conftest import write_program
from tests.labs.daemons import until

LINK = re.compile(r"(http\S+)/#token=(\S+)")


def test_serve_prints_a_link_that_logs_in_until_one_signs_out(qherd):
    owner = qherd.start().me()
    url, session = until(lambda: LINK.search(qherd.log)).groups()
    assert session != qherd.token and Client(url, session).me() == owner
    signed_out = qherd.request(
        "/api/v1/sessions/current", "DELETE", Authorization=f"Bearer {session}"
    )
    assert signed_out.status == 204
    with pytest.raises(Unauthorized):
        Client(url, session).me()
    for path in ("/healthz", "/readyz"):
        assert qherd.request(path, Authorization="", Host="probe.example").status == 200


def test_open_gives_a_background_server_a_port_and_keeps_the_link_out_of_arguments(qherd):
    opened = qherd.cwd / "opened"
    browser = write_program(qherd.cwd / "browser", f'echo "$@" > {opened}')
    url, session = LINK.search(qherd.run("open", env={"BROWSER": browser}).stdout).groups()
    assert url.startswith("http://127.0.0.1:") and Client(url, session).clusters()
    page = qherd.home.state / "open.html"
    assert opened.read_text().strip() == page.as_uri() and session in page.read_text()
    assert stat.S_IMODE(page.stat().st_mode) == 0o600


def test_other_sites_are_turned_away(qherd):
    client = qherd.start()
    for headers in (
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.example:80"},
        {"Host": "["},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert (
            qherd.request("/api/v1/work", "POST", '{"command": ["true"]}', **headers).status == 403
        )
    assert client.work() == []
    tunnelled = {"Host": "localhost:9", "Origin": "http://localhost:9"}
    for path, status in (("/api/v1/me", 200), ("/api/v1/nothing", 404), ("/", 200)):
        response = qherd.request(path, **tunnelled)
        assert response.status == status and not response.getheader("Set-Cookie")
        assert "default-src 'none'" in response.getheader("Content-Security-Policy")
        assert not response.getheader("Access-Control-Allow-Origin")
    assert qherd.request("//api/v1/jobs", Authorization="").status in (401, 404)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('host = "0.0.0.0"', "in the clear"),
        ('host = "login.example"', "in the clear"),
        ('proxy = "10.0.0.5"', "needs the `url`"),
        ('proxy = "nginx"\nurl = "https://q.example"', "server.proxy"),
        ('url = "q.example"', "server.url"),
        ('key = "q.key"', "certificate"),
    ],
)
def test_listening_beyond_loopback_needs_tls_or_a_proxy(table, cause):
    with pytest.raises(Invalid, match=cause):
        parse_settings(f"[server]\n{table}")


def test_only_the_declared_proxy_is_let_in_and_believed():
    perimeter = Perimeter(ServerSettings(host="::", proxy="10.0.0.0/30", url="https://q.example/h"))
    headers = {b"host": b"q.example", b"origin": b"https://q.example"}
    headers[b"x-forwarded-for"] = b"forged, 192.0.2.7"
    assert perimeter.check(headers, "10.0.0.2") == "192.0.2.7"
    assert perimeter.check(headers, "::1") == "::1"
    with pytest.raises(Forbidden, match="only through its proxy"):
        perimeter.check(headers, "10.0.0.9")


def write_certificate(path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    day = timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now() - day, now() + day)
    certificate = draft.add_extension(address, False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    path.write_bytes(certificate.public_bytes(pem))
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.with_suffix(".key").write_bytes(private)


def test_tls_with_sessions_that_outlast_a_restart(qherd):
    qherd.configure(server={"certificate": "q.pem", "key": "q.key"})
    assert "cannot use q.pem and q.key" in qherd.run("serve", "--port=0", status=1).stderr
    write_certificate(certificate := qherd.home.root / "q.pem")
    session = qherd.start().open_session().token
    qherd.client.stop()
    qherd.start()
    assert qherd.url.startswith("https://") and "token=" not in qherd.log
    remote = {"QHERD_URL": qherd.url, "QHERD_TOKEN": session}
    assert "certificate" in qherd.run("jobs", env=remote, status=1).stderr
    assert qherd.json("jobs", env=remote | {"SSL_CERT_FILE": str(certificate)}) == []
    with pytest.raises((http.client.HTTPException, ConnectionError)):
        qherd.request("/api/v1/me")
