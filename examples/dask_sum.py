"""A Dask computation whose scheduler is a driver and whose workers are jobs.

    python examples/dask_sum.py [CLUSTER]

This file and this Python, with `distributed` installed, must be at the same paths on the cluster.
"""

import asyncio
import os
import shlex
import socket
import sys
from pathlib import Path

WORKERS = 2


def submit(cluster):
    from qherd import Client

    program = [sys.executable, str(Path(__file__).resolve())]
    # The driver picks a free port, and leaves it in the working directory.
    port_file = f"dask-{os.urandom(4).hex()}.port"
    client = Client()
    driver = client.drive(
        [*program, "--driver", port_file],
        cluster=cluster,
        name="dask-sum",
        time="10m",
        ready=f"test -s {shlex.quote(port_file)}",
        workers={"count": WORKERS, "command": [*program, "--worker", port_file], "memory": "1G"},
    )
    [end] = client.wait(driver)
    print(b"".join(client.logs(driver)).decode(), end="")
    return 0 if end.state == "completed" else 1


async def drive(port_file):
    from distributed import Client, Scheduler

    # Dask lets whoever reaches this port run code; on a shared network, give it `security`.
    async with (
        Scheduler(host=socket.gethostname(), port=0, dashboard_address="127.0.0.1:0") as scheduler,
        Client(scheduler.address, asynchronous=True) as client,
    ):
        try:
            port_file.write_text(str(scheduler.port))
            await client.wait_for_workers(WORKERS)
            squares = client.map(pow, range(1, 101), [2] * 100)
            print("the sum of squares is", await client.submit(sum, squares))
        finally:
            port_file.unlink()


async def work(port_file):
    from distributed import Worker

    address = f"tcp://{os.environ['QHERD_DRIVER_HOST']}:{port_file.read_text()}"
    async with Worker(address, nthreads=1, dashboard_address="127.0.0.1:0") as worker:
        await worker.finished()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--driver", path]:
            asyncio.run(drive(Path(path)))
        case ["--worker", path]:
            asyncio.run(work(Path(path)))
        case clusters:
            sys.exit(submit(clusters))
