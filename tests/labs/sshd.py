"""A real sshd with its own keys, home directory and client configuration."""

import contextlib
import getpass
import os
import subprocess
from pathlib import Path

import psutil

from tests.labs.daemons import Daemon, free_ports, listening, until, which

PROGRAMS = ("ssh", "sshd", "ssh-keygen")


def make_key(path, passphrase=""):
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", passphrase, "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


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
        make_key(root / "key", passphrase)
        self.config.write_text(self.client_config())
        env = {"HOME": self.home, "SHELL": which(shell), **(env or {})}
        settings = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "HostKey": root / "host_key",
            "AuthorizedKeysFile": root / "key.pub",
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
        return f"Host {self.alias}\n" + "".join(f"  {k} {v}\n" for k, v in settings.items())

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

    def logged(self, text):
        return self.daemon.log.read_text().count(text)

    @property
    def connections(self):
        return self.logged("Connection from")

    @property
    def settings(self):
        """The keys of a cluster behind this sshd."""
        return {"ssh": self.alias, "ssh_config": str(self.config)}
