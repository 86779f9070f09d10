"""Stored keys, from files as people have them to logins at a real sshd."""

import base64
import contextlib
import os
import re
import shlex
import subprocess
from pathlib import Path

import psutil
import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from qherd.model.errors import Conflict, Invalid, NotFound
from qherd.transport.keys import read_key
from tests.conftest import require_programs
from tests.labs.daemons import until
from tests.labs.sshd import fingerprint, make_key, users_master
from tests.labs.terminal import Terminal

PHRASE = " grüne Wiese 7 "
MANUAL = (Path(__file__).parents[1] / "docs" / "credentials.md").read_text()


@pytest.fixture(autouse=True)
def _programs():
    require_programs("ssh-keygen", "ssh-agent", "ssh-add")


@pytest.fixture
def new_key(tmp_path):
    def make(name="key", passphrase="", *options):
        make_key(tmp_path / name, passphrase, *options)
        return tmp_path / name

    return make


def host(sshd, **settings):
    """A cluster with no scheduler, which is polled all the same."""
    return sshd.settings | {"scheduler": "none", "interval": "200ms"} | settings


def agents(qherd):
    marker = f"{qherd.home.socket_directory()}/agent-"
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            argv = process.cmdline()
            if argv and argv[-1].startswith(marker):
                found.append(process)
    return found


@pytest.mark.parametrize("passphrase", ["", PHRASE])
@pytest.mark.parametrize(
    "options",
    [
        "-t ed25519",
        "-t ed25519 -Z aes256-gcm@openssh.com",
        "-t ecdsa -b 521",
        "-t ecdsa -m PEM",
        "-t ecdsa -b 384 -m PKCS8",
        "-t rsa -b 2048",
        "-t rsa -b 2048 -m PEM",
    ],
)
def test_each_kind_of_key_however_it_was_saved(new_key, options, passphrase):
    path = new_key("key", passphrase, *options.split())
    text = path.read_text()
    bits, digest, *_, kind = subprocess.check_output(
        ["ssh-keygen", "-lf", f"{path}.pub"], text=True
    ).split()
    public = Path(f"{path}.pub").read_text()
    for saved in (
        text,
        "\ufeff" + text.replace("\n", "\r\n"),
        text.replace("\n", "\r").strip(),
        text.replace("\n", " "),
        '"' + text.replace("\n", "\\n") + '"',
        "My key:\n\n" + text.replace("\n", " \n\n\t\xa0") + public,
    ):
        key = read_key(saved, PHRASE)
        assert (str(key.bits), key.fingerprint, f"({key.type})") == (bits, digest, kind)
        assert public.startswith(key.public + " ")
    if passphrase:
        with pytest.raises(Invalid, match="needs its passphrase"):
            read_key(text, None)
        with pytest.raises(Invalid, match="passphrase is wrong"):
            read_key(text, PHRASE.strip())


def test_what_is_no_usable_key_is_named(new_key):
    path = new_key()
    text, lines = path.read_text(), path.read_text().splitlines(keepends=True)
    exported = subprocess.check_output(["ssh-keygen", "-ef", path], text=True)
    chacha = new_key("chacha", PHRASE, "-Z", "chacha20-poly1305@openssh.com").read_text()
    for given, cause in (
        (Path(f"{path}.pub").read_text(), "public key"),
        (exported, "public key"),
        ("PuTTY-User-Key-File-3: ssh-ed25519\r\nEncryption: none\r\n", "puttygen"),
        (text.encode("utf-16").decode(errors="replace"), "UTF-16"),
        ("", "no OpenSSH or PEM private key"),
        (text * 2, "several keys"),
        ("".join(lines[:-1]), "cut short"),
        ("".join(lines[:3] + lines[4:]), "damaged"),
        (text.replace(lines[2], "é" + lines[2][1:]), "damaged"),
        (chacha, "ssh-keygen -p"),
        (text + " " * 70_000, "limit of 64 KB"),
    ):
        with pytest.raises(Invalid, match=cause):
            read_key(given, PHRASE)


def test_the_manuals_commands_and_the_ways_to_give_a_passphrase(qherd, new_key):
    (qherd.cwd.parent / ".ssh").mkdir()
    for kind in ("ed25519", "rsa", "ecdsa"):
        make_key(qherd.cwd.parent / ".ssh" / f"id_{kind}", PHRASE, "-t", kind)
    qherd.start()
    printed = ""
    for line in re.findall("^qherd (credential .*)", MANUAL, re.MULTILINE):
        words = shlex.split(line.replace("~", str(qherd.cwd.parent)), comments=True)
        printed += qherd.run(*words, input=f"{PHRASE}\r\n").stdout
    assert re.search(r"site \(default\) +ECDSA 256 +SHA256:", printed)
    [kept] = qherd.client.credentials()
    assert (kept.name, kept.default) == ("atlas-key", False) and kept.public_key in printed

    path = new_key("locked", PHRASE)
    add = ("credential", "add", "typed", str(path))
    assert "standard input" in qherd.run(*add, status=2).stderr
    assert "passphrase is wrong" in qherd.run(*add, input="guess\n", status=2).stderr
    terminal = Terminal(qherd, *add)
    terminal.answer("Passphrase: ", PHRASE)
    status, screen = terminal.finish()
    assert status == 0 and fingerprint(path) in screen and "Wiese" not in screen
    assert "--replace" in qherd.run(*add, status=1).stderr
    qherd.run("credential", "add", "piped", "-", input=new_key().read_text())
    assert [c.name for c in qherd.client.credentials()] == ["atlas-key", "piped", "typed"]
    with pytest.raises(NotFound):
        qherd.client.remove_credential("site")
    with pytest.raises(Invalid, match="name is up to 64"):
        qherd.client.add_credential("a b", new_key("other").read_text())


def test_own_then_default_then_ordinary_with_no_restart(qherd, start_sshd, new_key):
    sshd, own, shared, later = start_sshd(), new_key("own"), new_key("shared"), new_key("later")
    sshd.authorize(own, shared, later)
    clusters = {"named": host(sshd, credential="own", interval="1h"), "plain": host(sshd)}
    qherd.configure(clusters=clusters)
    client = qherd.start()
    assert "no credential is named 'own'" in qherd.wait_status("needs_login", "named").error
    qherd.wait_status("ok", "plain")
    report = qherd.run("doctor", status=1).stdout
    assert "FAILED  credential: no credential" in report and "ordinary SSH set-up" in report
    logins = [sshd.root / "key"]

    def logs_in_with(key):
        logins.append(key)
        until(lambda: sshd.accepted() == [fingerprint(path) for path in logins])

    assert client.add_credential("own", own.read_text()).clusters == ("named",)
    logs_in_with(own)
    qherd.wait_status("ok", "named")
    assert client.add_credential("site", shared.read_text(), default=True).clusters == ("plain",)
    logs_in_with(shared)
    assert f"credential: site, {fingerprint(shared)}" in qherd.run("doctor", "plain").stdout
    assert client.add_credential("site", later.read_text(), replace=True).default
    logs_in_with(later)
    client.add_credential("default", shared.read_text())
    logs_in_with(shared)
    qherd.configure(defaults={"credential": "site"}, clusters=clusters)
    logs_in_with(later)
    assert {c.name: c.clusters for c in client.credentials() if c.default} == {"site": ("plain",)}
    with pytest.raises(Conflict, match="makes site the default"):
        client.add_credential("new", own.read_text(), default=True)
    qherd.configure(clusters=clusters)
    logs_in_with(shared)
    client.remove_credential("default")
    logs_in_with(sshd.root / "key")
    assert "no credential is named" in qherd.run("credential", "remove", "own").stderr
    until(lambda: len(qherd.masters()) == 1)
    assert len(sshd.accepted()) == len(logins)


def test_only_the_stored_key_is_offered_and_no_agent_is_forwarded(qherd, start_sshd, new_key):
    sshd, key = start_sshd(), new_key()
    known_hosts = sshd.known_hosts.rename(sshd.root / "known hosts")
    sshd.config.write_text(
        sshd.client_config(
            UserKnownHostsFile=f'{sshd.root}/absent "{known_hosts}"',
            ControlPath=sshd.root / "master",
            IdentitiesOnly="no",
            IdentityAgent=sshd.root / "agent",
            ForwardAgent="yes",
        )
    )
    setup = 'echo "[$SSH_AUTH_SOCK]" >forwarded'
    qherd.configure(clusters={"lab": host(sshd, credential="key", setup=setup)})
    with contextlib.ExitStack() as stack:
        agent = stack.enter_context(subprocess.Popen(["ssh-agent", "-Da", sshd.root / "agent"]))
        stack.callback(agent.terminate)
        until((sshd.root / "agent").exists)
        env = os.environ | {"SSH_AUTH_SOCK": str(sshd.root / "agent")}
        subprocess.run(["ssh-add", sshd.root / "key"], env=env, check=True)
        qherd.env["SSH_AUTH_SOCK"] = env["SSH_AUTH_SOCK"]
        stack.enter_context(users_master(sshd))
        client = qherd.start()
        client.add_credential("key", key.read_text())
        until(lambda: "with the credential key" in qherd.wait_status("needs_login").error)
        assert len(sshd.accepted()) == 1
        assert re.findall(r"Failed publickey .* (SHA256:\S+)", sshd.log) == [fingerprint(key)]

        sshd.authorize(key)
        client.add_credential("key", key.read_text(), replace=True)
        qherd.wait_status("ok")
        assert sshd.accepted()[1:] == [fingerprint(key)]
        assert (sshd.home / "forwarded").read_text() == "[]\n"


def test_jump_hosts_get_the_key_too_unless_they_have_an_agent(qherd, start_sshd, new_key):
    sshd, outer, inner = (start_sshd(alias=alias) for alias in ("lab", "outer", "inner"))
    key = new_key()
    for server in (sshd, outer, inner):
        server.authorize(key)
    config = sshd.root / "100% my config"
    config.write_text(
        sshd.client_config(ProxyJump=f"outer,%r@inner:{inner.port}")
        + outer.client_config()
        + inner.client_config(IdentityAgent=None, IdentityFile="/nowhere", Port=1)
    )
    client = qherd.start()
    client.add_credential("default", key.read_text())
    added = client.add_cluster("lab", ssh="lab", ssh_config=str(config), scheduler="none")
    assert (added.status, added.error) == ("ok", None)
    assert sshd.accepted() == inner.accepted() == [fingerprint(key)]
    assert outer.accepted() == [fingerprint(outer.root / "key")]

    config.write_text(
        config.read_text() + "Host outer\n  ProxyJump inner\nHost *\n  ProxyJump outer\n"
    )
    sshd.cut()
    until(lambda: "form a loop" in (client.poll("lab").error or ""))


def test_login_lends_an_agent_that_dies_with_the_server_and_the_key_is_nowhere(
    qherd, start_sshd, new_key
):
    sshd, key = start_sshd(), new_key("key", PHRASE)
    sshd.authorize(key)
    sshd.known_hosts.write_text("")
    client = qherd.watch(sshd, scheduler="none")
    answers = qherd.run("credential", "add", "default", str(key), input=PHRASE).stdout
    until(lambda: "with the credential" in qherd.wait_status("needs_login").error)
    until(lambda: not agents(qherd))

    argv = client.login_command("lab")
    lent = agents(qherd)
    assert sorted(process.name() for process in lent) == ["sh", "ssh-agent"]
    seen = [answers.encode(), " ".join(argv).encode()]
    for process in (psutil.Process(qherd.server.pid), *lent):
        # Only root can read an agent's environment.
        with contextlib.suppress(psutil.AccessDenied):
            seen += [repr(process.cmdline()).encode(), repr(process.environ()).encode()]
    for path in ("/credentials", "/clusters", "/events", "/audit"):
        with client.connection.open("GET", path) as response:
            seen.append(response.read())
    qherd.kill()
    until(lambda: not agents(qherd) and not list(qherd.home.socket_directory().glob("agent-*")))

    qherd.start()
    terminal = Terminal(qherd, "login", "lab")
    terminal.answer("continue connecting", "yes")
    assert terminal.finish()[0] == 0 and sshd.accepted() == [fingerprint(key)]
    until(lambda: not agents(qherd))

    seed = load_ssh_private_key(key.read_bytes(), PHRASE.encode()).private_bytes_raw()
    # Base64 spells the same bytes in three ways, by where they start.
    spellings = [base64.b64encode(seed[start:])[:32] for start in range(3)]
    spellings += [seed, seed.hex().encode(), b"Wiese", key.read_bytes().splitlines()[-3]]

    def shows_key(data):
        return any(s in data or s in data.replace(b"\n", b"") for s in spellings)

    assert shows_key(read_key(key.read_text(), PHRASE).private)
    files = [path for path in qherd.cwd.parent.rglob("*") if path.is_file()]
    assert qherd.home.database in files
    assert [path for path in files if shows_key(path.read_bytes())] == []
    assert not any(map(shows_key, seen))


def test_a_missing_or_wrong_master_key_is_named_and_never_replaced(qherd, start_sshd, new_key):
    sshd, key = start_sshd(), new_key()
    sshd.authorize(key)
    qherd.configure(clusters={"lab": host(sshd, credential="key")})
    client = qherd.start()
    client.add_credential("key", key.read_text())
    master, moved = qherd.home.state / "master.key", qherd.cwd / "moved.key"
    assert master.stat().st_mode & 0o777 == 0o600
    qherd.wait_status("ok")
    master.rename(moved)
    sshd.cut()
    for content, cause in (
        (None, "cannot read the master key"),
        (b"", "is not a master key"),
        (base64.b64encode(b"\xfb" * 32) + b"\r\n", "is the wrong master key"),
    ):
        if content is not None:
            master.write_bytes(content)
        until(lambda cause=cause: cause in qherd.wait_status("needs_login").error)
        assert cause in client.doctor("lab")[-1].detail
        with pytest.raises(Conflict, match=cause):
            client.add_credential("key", key.read_text(), replace=True)
        assert (master.read_bytes() if master.exists() else None) == content
    assert len(sshd.accepted()) == 1

    qherd.kill()
    master.unlink()
    qherd.env["QHERD_MASTER_KEY_FILE"] = str(moved)
    qherd.start()
    qherd.wait_status("ok")
    moved.unlink()
    client.remove_credential("key")
    client.add_credential("key", key.read_text())
    qherd.wait_status("ok")
    assert moved.exists() and not master.exists()
