"""A real sshd with its own keys, home directory and client configuration."""

import contextlib
import getpass
import os
import re
import subprocess
from pathlib import Path

import psutil

from tests.labs.daemons import Daemon, free_ports, listening, until, which

PROGRAMS = ("ssh", "sshd", "ssh-keygen")


def make_key(path, passphrase="", *options):
    argv = ["ssh-keygen", "-qt", "ed25519", "-a", "1", *options, "-N", passphrase, "-f", path]
    subprocess.run(argv, check=True)
    return Path(f"{path}.pub").read_text()


def fingerprint(path):
    return subprocess.check_output(["ssh-keygen", "-lf", f"{path}.pub"], text=True).split()[1]


@contextlib.contextmanager
def users_master(sshd):
    ssh = ["ssh", "-F", sshd.config, "lab"]
    with subprocess.Popen([*ssh, "-M", "-N"], stdin=subprocess.DEVNULL) as master:
        try:
            until(
                lambda: subprocess.run([*ssh, "-O", "check"], capture_output=True).returncode == 0
            )
            yield master
        finally:
            master.kill()


class Sshd:
    """`ssh -F sshd.config ALIAS` logs in as the current user, with `sshd.home` as HOME."""

    def __init__(self, root, *, alias="lab", env=None, shell="bash", passphrase="", **options):
        self.root, self.alias = root, alias
        self.home = root / "home"
        self.home.mkdir(parents=True)
        self.port = free_ports()
        self.config = root / "ssh_config"
        self.known_hosts = root / "known_hosts"
        self.host_key = make_key(root / "host_key")
        self.known_hosts.write_text(f"{alias} {self.host_key}")
        (root / "authorized_keys").write_text(make_key(root / "key", passphrase))
        self.config.write_text(self.client_config())
        env = {"HOME": self.home, "SHELL": which(shell), **(env or {})}
        settings = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "HostKey": root / "host_key",
            "AuthorizedKeysFile": root / "authorized_keys",
            "AuthenticationMethods": "publickey",
            "PidFile": "none",
            "StrictModes": "no",
            "UsePAM": "no",
            "PermitUserRC": "no",
            "PermitOpen": "127.0.0.1:*",
            "LogLevel": "VERBOSE",
            "SetEnv": " ".join(f'"{name}={value}"' for name, value in env.items()),
            # Stands in for the account's own login shell and home, which a test cannot change.
            "ForceCommand": f'cd && exec {which(shell)} -c "$SSH_ORIGINAL_COMMAND"',
            **options,
        }
        (root / "sshd_config").write_text("".join(f"{k} {v}\n" for k, v in settings.items()))
        self.daemon = Daemon(["sshd", "-De", "-f", root / "sshd_config"], root / "sshd.log")

    def client_config(self, **options):
        settings = {
            "HostName": "127.0.0.1",
            "Port": self.port,
            "User": getpass.getuser(),
            "HostKeyAlias": self.alias,
            "IdentityFile": self.root / "key",
            "IdentitiesOnly": "yes",
            "IdentityAgent": "none",
            "UserKnownHostsFile": self.known_hosts,
            **options,
        }
        lines = (f"  {k} {v}\n" for k, v in settings.items() if v is not None)
        return f"Host {self.alias}\n" + "".join(lines)

    def authorize(self, *keys):
        with (self.root / "authorized_keys").open("a") as file:
            file.writelines(Path(f"{key}.pub").read_text() for key in keys)

    def start(self):
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self.daemon.start()
        until(lambda: listening(self.port))
        return self

    def cut(self):
        """Drop every open connection, as a network fault does; remote commands run on."""
        for child in psutil.Process(self.daemon.process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if child.name().startswith("sshd"):
                    child.kill()

    def stop(self):
        if self.daemon.process:
            with self.daemon.frozen():
                self.cut()
            self.daemon.stop()

    @property
    def log(self):
        return self.daemon.log.read_text()

    def logged(self, text):
        return self.log.count(text)

    def accepted(self):
        """The fingerprint of each login's key."""
        return re.findall(r"Accepted publickey .* (SHA256:\S+)", self.log)

    @property
    def connections(self):
        return self.logged("Connection from")

    @property
    def settings(self):
        """The keys of a cluster behind this sshd."""
        return {"ssh": self.alias, "ssh_config": str(self.config)}
