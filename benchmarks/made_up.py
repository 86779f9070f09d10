"""Stand-ins for `squeue` and `scontrol`, for queues too large to fill a real Slurm with."""

import itertools
import random
import sys

from benchmarks.parsers import slurm
from tests.conftest import write_program

QUEUES = 8
_SQUEUE = """
import sys
[layout] = [word for word in sys.argv if word.startswith("--Format=")]
wanted = layout.encode()[-len(MADE_WITH) - 1 : -1]
with open(LISTING, "rb") as listing:
    while lines := listing.readlines(1 << 16):
        sys.stdout.buffer.write(b"".join(lines).replace(MADE_WITH, wanted))
"""
_NODE = (
    "NodeName=node{index:04} Arch=x86_64 CoresPerSocket=32  CPUAlloc={used} CPUEfctv=64 CPUTot=64 "
    "CPULoad={load:.2f} AvailableFeatures=ib,avx512 ActiveFeatures=ib,avx512 Gres=(null) "
    "GresDrain=N/A GresUsed=gpu:0 NodeAddr=node{index:04} NodeHostName=node{index:04} "
    "Version=22.05.8 OS=Linux 6.1.0 #1 SMP  RealMemory=256000 AllocMem={memory} FreeMem={free} "
    "Sockets=2 Boards=1 State=MIXED ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A "
    "Partitions=q{queue}  BootTime=1789000000 SlurmdStartTime=1789000100 LastBusyTime=1789900000 "
    "CfgTRES=cpu=64,mem=250G,billing=64 AllocTRES=cpu={used},mem={memory}M CapWatts=n/a "
    "CurrentWatts=0 AveWatts=0 ExtSensorsJoules=n/s ExtSensorsWatts=0 ExtSensorsTemp=n/s\n"
)


class MadeUpSlurm:
    """Two in five jobs run, on a tenth as many nodes. `commands` is the cluster's setting."""

    def __init__(self, root, jobs):
        self._root, self._size, self._chance = root, jobs, random.Random(0)
        self._numbers = itertools.count(1_000_000)
        self._lines, self._ended = {}, []
        self._running = [self._submit(running=True) for _ in range(jobs * 2 // 5)]
        self._waiting = [self._submit(running=False) for _ in range(jobs - len(self._running))]
        self._used = [self._chance.randrange(1, 64) for _ in range(max(jobs // 10, 1))]
        partitions = (f"PartitionName=q{n} State=UP TotalCPUs=64\n" for n in range(QUEUES))
        (root / "partition").write_text("".join(partitions))
        (root / "config").write_text("PrivateData = none\n")
        (root / "--version").write_text("slurm 22.05.8\n")
        constants = f"MADE_WITH, LISTING = {slurm.SEPARATOR.encode()!r}, {str(root / 'jobs')!r}"
        (root / "squeue.py").write_text(constants + _SQUEUE)
        self.commands = {
            "squeue": write_program(
                root / "squeue", f'exec {sys.executable} -S {root}/squeue.py "$@"'
            ),
            "scontrol": write_program(
                root / "scontrol", f'for last; do :; done; cat "{root}/$last"'
            ),
        }
        self._write()

    def __len__(self):
        return len(self._lines)

    def move_on(self):
        """Of 1% of the jobs, a third end, a third start and a third are new; those that ended the
        last time leave. Every node's load changes, as on a busy cluster."""
        for number in self._ended:
            del self._lines[number]
        count = self._size // 300
        self._ended, started = self._draw(self._running, count), self._draw(self._waiting, count)
        for number in self._ended:
            self._lines[number] = self._lines[number].replace(b"RUNNING", b"COMPLETED")
        for number in started:
            self._list(number, running=True)
            self._used[self._chance.randrange(len(self._used))] = self._chance.randrange(1, 64)
        self._running += started
        self._waiting += [self._submit(running=False) for _ in range(count)]
        self._write()

    def run_array(self, tasks, state):
        """Lists, beside the rest, an array whose tasks all have this state, or else not at all."""
        fields, _ = slurm.job(999, state != "PENDING", random.Random(0))
        rows = {f"999_{task}": 5_000_000 + task for task in range(tasks)}
        if state == "PENDING":
            rows = {f"999_[0-{tasks - 1}]": 999}
        self._lines["array"] = b"".join(
            slurm.line(fields | {"JobArrayID": row, "JobID": serial, "State": state})
            for row, serial in (rows.items() if state else ())
        )
        self._write()

    def _draw(self, numbers, count):
        return [numbers.pop(self._chance.randrange(len(numbers))) for _ in range(count)]

    def _submit(self, running):
        self._list(number := next(self._numbers), running)
        return number

    def _list(self, number, running):
        self._lines[number] = slurm.line(slurm.job(number, running, random.Random(number))[0])

    def _write(self):
        with (self._root / "jobs").open("wb") as listing:
            listing.writelines([slurm.line(slurm.HEADER), *self._lines.values()])
        nodes = (
            _NODE.format(
                index=index,
                queue=index % QUEUES,
                used=used,
                memory=used * 4000,
                load=used * self._chance.random(),
                free=self._chance.randrange(256_000),
            )
            for index, used in enumerate(self._used)
        )
        (self._root / "node").write_text("".join(nodes))
