"""A real Slurm cluster kept wholly inside one directory.

Nodes n1 (with four GPUs) and n2 run jobs. Any further nodes borrow n1's slurmd to answer pings:
they hold allocations, which is enough to fill a queue, but cannot run scripts. Spare
nodes, in the queue `spare`, are down until someone runs `slurmd -D -N spare1`.
"""

import getpass
import os
import socket
import subprocess

from tests.labs.daemons import SYSTEM_PATH, Daemon, free_ports, listening, until

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged")
ACCOUNTING_PROGRAMS = ("slurmdbd", "mariadbd", "mariadb-install-db")
SIMULATED_QUEUES = 16
OTHER_USER = "nobody"


class Slurm:
    """`root` must be a short path that everyone can traverse, as munged demands."""

    def __init__(self, root, *, nodes=2, spare_nodes=0, accounting=False, **options):
        self.root, self.nodes, self.accounting = root, nodes, accounting
        self.conf = root / "slurm.conf"
        self.env = {"PATH": SYSTEM_PATH, "SLURM_CONF": str(self.conf)}
        self.work = root / "work"
        if not self.conf.exists():
            self._configure(spare_nodes, options)
        self.port = int((root / "port").read_text())
        self.munged = self._daemon(
            "munged",
            "-F",
            f"--socket={root}/munge.sock",
            f"--key-file={root}/munge.key",
            f"--pid-file={root}/munged.pid",
            f"--seed-file={root}/munge.seed",
        )
        self.database = self._daemon(
            "mariadbd", *self._database_options(), f"--port={self.port + 4}"
        )
        self.slurmdbd = self._daemon("slurmdbd", "-D")
        self.slurmctld = self._daemon("slurmctld", "-D")
        self.slurmds = [self._daemon("slurmd", "-D", "-N", name) for name in ("n1", "n2")]

    def _daemon(self, *argv):
        return Daemon(argv, self.root / f"{argv[0]}.out", self.env)

    def _database_options(self):
        return [
            "--no-defaults",
            f"--user={getpass.getuser()}",
            f"--datadir={self.root}/database",
            f"--socket={self.root}/database.sock",
            "--bind-address=127.0.0.1",
            "--skip-grant-tables",
            "--innodb-log-file-size=8M",
            "--innodb-flush-log-at-trx-commit=0",
        ]

    def _configure(self, spare_nodes, options):
        root, user, host = self.root, getpass.getuser(), socket.gethostname().split(".")[0]
        # Slurm binds either to every address or to the one that the host name resolves to.
        address = socket.gethostbyname(socket.gethostname())
        assert address.startswith("127."), f"the host name must resolve to loopback, not {address}"
        for name in ("state", "spool", "work"):
            (root / name).mkdir(parents=True)
        root.chmod(0o755)
        self.work.chmod(0o1777)
        port = free_ports(60)
        (root / "port").write_text(str(port))
        (root / "munge.key").touch(0o600)
        (root / "munge.key").write_bytes(os.urandom(128))
        shared = {
            "SlurmUser": user,
            "AuthInfo": f"socket={root}/munge.sock",
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        }
        eager = ",sched_interval=1,bf_interval=1" if self.nodes <= 100 else ""
        settings = {
            **shared,
            "ClusterName": "lab",
            "SlurmctldHost": f"{host}({address})",
            "SlurmctldPort": port,
            "SrunPortRange": f"{port + 10}-{port + 59}",
            "SlurmdUser": user,
            "StateSaveLocation": root / "state",
            "SlurmdSpoolDir": root / "spool/%n",
            "SlurmctldPidFile": root / "slurmctld.pid",
            "SlurmdPidFile": root / "slurmd-%n.pid",
            "MailProg": "/bin/true",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "MpiDefault": "none",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_Core_Memory",
            "DefMemPerCPU": 100,
            "GresTypes": "gpu",
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": f"batch_sched_delay=0{eager}",
            "ReturnToService": 2,
            "SlurmdTimeout": 0,
            "KillWait": 2,
            "TreeWidth": 65533,
            "MaxJobCount": 600_000,
            "MaxArraySize": 100_001,
        }
        if self.accounting:
            settings |= {
                "AccountingStorageType": "accounting_storage/slurmdbd",
                "AccountingStorageHost": address,
                "AccountingStoragePort": port + 3,
                "AccountingStoragePass": root / "munge.sock",
            }
            slurmdbd = {
                **shared,
                "DbdHost": host,
                "DbdAddr": address,
                "DbdPort": port + 3,
                "PidFile": root / "slurmdbd.pid",
                "StorageType": "accounting_storage/mysql",
                "StorageHost": "127.0.0.1",
                "StoragePort": port + 4,
            }
            (root / "slurmdbd.conf").touch(0o600)
            (root / "slurmdbd.conf").write_text(_lines(slurmdbd))
            self.run("mariadb-install-db", *self._database_options(), "--skip-test-db")
        here = f"NodeHostname={host} NodeAddr={address}"
        layout = [
            f"NodeName=n1 {here} Port={port + 1} CPUs=16 RealMemory=16000 Gres=gpu:a100:4",
            f"NodeName=n2 {here} Port={port + 2} CPUs=16 RealMemory=16000",
            "PartitionName=batch Nodes=n[1-2] Default=YES MaxTime=7-0",
            "PartitionName=debug Nodes=n1 MaxTime=30",
            "PartitionName=maint Nodes=n2 State=DOWN",
        ]
        if spare_nodes:
            assert spare_nodes <= 5, "there are only five ports for them"
            for number in range(1, spare_nodes + 1):
                layout.append(
                    f"NodeName=spare{number} {here} Port={port + 4 + number} CPUs=2 "
                    "RealMemory=999 State=DOWN Reason=qherd"
                )
            layout.append(f"PartitionName=spare Nodes=spare[1-{spare_nodes}]")
        if simulated := self.nodes - 2:
            layout.append(
                f"NodeName=sim[00001-{simulated:05}] {here} Port={port + 1} "
                "CPUs=64 RealMemory=256000"
            )
            for index in range(SIMULATED_QUEUES):
                first, last = (i * simulated // SIMULATED_QUEUES for i in (index, index + 1))
                layout.append(f"PartitionName=q{index:02} Nodes=sim[{first + 1:05}-{last:05}]")
        # Slurm wants a device file for each GPU, and takes any.
        devices = ("null", "zero", "full", "random")
        (root / "gres.conf").write_text(
            "".join(f"NodeName=n1 Name=gpu Type=a100 File=/dev/{name}\n" for name in devices)
        )
        self.conf.write_text(_lines(settings | options) + "\n".join(layout) + "\n")

    def start(self):
        self.munged.start()
        until(lambda: (self.root / "munge.sock").exists())
        if self.accounting:
            self.database.start()
            until(lambda: listening(self.port + 4))
            self.slurmdbd.start()
            until(lambda: listening(self.port + 3))
        self.slurmctld.start()
        until(lambda: listening(self.port), timeout=300)
        for slurmd in self.slurmds:
            slurmd.start()
        until(self._nodes_ready, timeout=300, pause=0.1)
        return self

    def _nodes_ready(self):
        rows = self.run("sinfo", "-ho", "%R %t", check=False).splitlines()
        states = " ".join(row for row in rows if not row.startswith("spare"))
        return states and "unk" not in states and "*" not in states

    def stop(self):
        try:
            if self.slurmctld.process:
                self.clear()
        finally:
            for daemon in (*self.slurmds, self.slurmctld, self.slurmdbd, self.database):
                daemon.stop()
            self.munged.stop()

    def clear(self):
        """End every job in the queues that run scripts."""
        queues = "--partition=batch,debug,maint"

        def is_empty():
            if ids := self.run("squeue", "-ho", "%F", queues).split():
                self.run("scancel", *set(ids), check=False)
            return not ids

        until(is_empty, pause=0.2)

    def run(self, *argv, user=None, check=True):
        done = subprocess.run(argv, env=self.env, cwd=self.work, user=user, capture_output=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.decode(errors="replace")

    def sbatch(self, *options, script="sleep 600", user=None):
        return self.run("sbatch", "--parsable", *options, "--wrap", script, user=user).strip()

    def states(self):
        """Slurm's own word for every job that it still lists."""
        rows = self.run("squeue", "-ah", "-t", "all", "-o", "%i %T").splitlines()
        return dict(row.split() for row in rows)

    def wait_for(self, job, state):
        until(lambda: self.states().get(job) == state, pause=0.1)
        return job


def _lines(settings):
    return "".join(f"{key}={value}\n" for key, value in settings.items())
