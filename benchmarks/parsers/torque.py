"""The Torque adapter on `qstat -x`, against aiida-core's plugin on `qstat -f`."""

from itertools import groupby

from benchmarks.parsers.pbs_family import Listing, as_text, parse_with_qherd, population
from qherd.schedulers.torque import Torque

QUEUES = b"Queue: batch\n    queue_type = Execution\n    enabled = True\n    started = True\n\n"


def _attributes(nodes, cpus, created, started, variables):
    return {
        "Resource_List.nodes": f"{nodes}:ppn={cpus}",
        "session_id": started and started % 32_768,
        "Variable_List": variables,
        "queue_type": "E",
        "etime": created,
        "submit_args": "job.sh",
        "start_time": started,
        "start_count": started and 1,
        "fault_tolerant": "False",
        "job_radix": "0",
        "submit_host": "login1",
        "request_version": "1",
    }


def _element(job_id, attributes):
    parts = [f"<Job_Id>{job_id}</Job_Id>"]
    for group, names in groupby(attributes, lambda name: name.rpartition(".")[0]):
        leaves = ((name.rpartition(".")[2], attributes[name]) for name in names)
        inside = "".join(f"<{tag}>{value}</{tag}>" for tag, value in leaves)
        parts.append(f"<{group}>{inside}</{group}>" if group else inside)
    return f"<Job>{''.join(parts)}</Job>"


def listing(jobs: int):
    records = list(population(jobs, _attributes))
    document = f"<Data>{''.join(_element(*record) for record in records)}</Data>\n"
    return Listing({"jobs": document.encode(), "qstat": QUEUES}, as_text(records, width=78))


def ours(listing):
    return parse_with_qherd(Torque, listing)


def theirs(listing):
    from aiida.schedulers.plugins.torque import TorqueScheduler

    return len(TorqueScheduler()._parse_joblist_output(0, listing.theirs, ""))
