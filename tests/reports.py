"""Made-up output of the probe."""

import json

GB = 1 << 30


def process(pid, user="ann", uid=1000, start=100, command="spin", job="", evidence=""):
    return [pid, 1, uid, user, start, 1 << 20, command, job, evidence, f"{command} --key=s3cret"]


def report(*processes, **fields):
    usual = {
        "probe": 1,
        "host": "n1",
        "boot": "b",
        "uptime": 1000,
        "ticks": 100,
        "uid_min": 1000,
        "addresses": [],
        "cpus": 8,
        "load": 0.5,
        "gpus": [],
        "sees_all": True,
        "memory": 16 * GB,
        "available_memory": 8 * GB,
        "swap": 4 * GB,
        "free_swap": 4 * GB,
        "swapped": 0,
        "processes": processes,
    }
    return json.dumps(usual | fields, separators=(",", ":")).encode()
