"""Slurm's reasons for waiting, in plain words."""

import re

from qherd.model.job import Job

_EXPLANATIONS = {
    "Priority": "Jobs with a higher priority are ahead of it in this queue.",
    "Resources": "It is at the front of the queue, waiting for enough resources to come free.",
    "Dependency": "It waits for the jobs that it depends on: {dependency}.",
    "DependencyNeverSatisfied": "It will never start, because a job that it depends on did not "
    "end as required: {dependency}. Cancel it.",
    "BeginTime": "It may not start yet: it was given a later start time, or was just requeued.",
    "JobHeldUser": "It is on hold, and waits until you run `qherd release`.",
    "JobHeldAdmin": "An administrator put it on hold, and only one can release it.",
    "JobHoldMaxRequeue": "It was requeued too many times and is now on hold.",
    "JobArrayTaskLimit": "Its array already runs as many tasks at once as it is allowed.",
    "PartitionDown": "Its queue is down: it accepts jobs but starts none.",
    "PartitionInactive": "Its queue is inactive and starts no jobs.",
    "PartitionTimeLimit": "It asks for more time than its queue allows, so it will not start "
    "unless one of them changes.",
    "PartitionNodeLimit": "It asks for a number of nodes that its queue does not allow or have "
    "in service.",
    "PartitionConfig": "It asks for more than its queue can ever give.",
    "BadConstraints": "No node has the features that it asks for.",
    "ReqNodeNotAvail": "Nodes that it needs are down, drained or reserved. If maintenance is "
    "near, a shorter time limit may let it start before then.",
    "Nodes required for job are DOWN": "Nodes that it needs are down, drained, or kept for jobs "
    "in queues with a higher priority.",
    "NodeDown": "A node that it needs is down.",
    "Reservation": "The reservation that it asked for has not begun, or is full.",
    "Licenses": "It waits for software licences to come free.",
    "InvalidAccount": "Its account is not valid for this user or queue.",
    "InvalidQOS": "Its quality of service is not valid for this account or queue.",
    "AccountNotAllowed": "Its account may not use this queue.",
    "QOSNotAllowed": "Its quality of service may not be used in this queue.",
    "Cleaning": "It was requeued, and its last run is still being cleaned up.",
    "launch failed requeued held": "It failed to launch on a node, and was put back on hold. "
    "Run `qherd release` to try again.",
}


def explain(job: Job) -> str | None:
    if job.reason is None:
        return "The scheduler has not considered it yet."
    reason = job.reason.partition(",")[0].replace("_", " ")
    if known := _EXPLANATIONS.get(reason):
        return known.format(dependency=job.dependency)
    if not re.match("QOS|Assoc|Max", reason):
        return None
    if re.search("PerJob|PerNode|QOSMin", reason):
        return f"It breaks a limit on single jobs ({reason}), so it will not start as it is."
    if re.search("Grp(?!.*Run).*(Minutes|Wall)", reason):
        return f"The time allowance of its account is used up ({reason})."
    return f"You or your group have reached a limit ({reason}); it starts as other jobs end."
