"""The PBS adapter on `qstat -fw`, against aiida-core's plugin on `qstat -f`."""

from benchmarks.parsers.pbs_family import Listing, as_text, parse_with_qherd, population
from qherd.schedulers.pbs import Pbs

QUEUES = b'{"Queue": {"batch": {"queue_type": "Execution", "enabled": "True", "started": "True"}}}'


def _attributes(nodes, cpus, created, started, variables):
    return {
        "Resource_List.ncpus": nodes * cpus,
        "Resource_List.place": "scatter",
        "Resource_List.select": f"{nodes}:ncpus={cpus}",
        "stime": started,
        "session_id": started and started % 32_768,
        "substate": 42 if started else 10,
        "Variable_List": variables,
        "comment": "Job run on its nodes" if started else "Not Running: Not enough free nodes",
        "etime": created,
        "run_count": started and 1,
        "Submit_arguments": "job.sh",
        "project": "_pbs_project_default",
        "Submit_Host": "login1",
    }


def listing(jobs: int):
    records = list(population(jobs, _attributes))
    answers = {"jobs": as_text(records, width=1 << 20).encode(), "qstat": QUEUES}
    return Listing(answers, as_text(records, width=78))


def ours(listing):
    return parse_with_qherd(Pbs, listing)


def theirs(listing):
    from aiida.schedulers.plugins.pbspro import PbsproScheduler

    return len(PbsproScheduler()._parse_joblist_output(0, listing.theirs, ""))
