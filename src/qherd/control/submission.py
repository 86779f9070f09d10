"""Resolving an order for the cluster that it goes to."""

import os
import posixpath
import secrets
from datetime import timedelta

from msgspec.structs import replace

from qherd.control.poller import Poller
from qherd.model.job import Job, JobState
from qherd.model.request import Options, Request, Submission, overlaid
from qherd.model.tasks import count_tasks
from qherd.model.work import Order
from qherd.planning.requests import script_name
from qherd.schedulers import SCHEDULERS, script_options
from qherd.transport.job_script import for_command


def needs_of(request: Request, scheduler: str | None) -> Options:
    script = (request.script_base64 or b"").decode(errors="replace")
    own, _ = script_options(script, request.native, scheduler if scheduler in SCHEDULERS else None)
    return overlaid(own, request)


def directory_on(poller: Poller, request: Request, path: str | None = None) -> str:
    """The job's working directory or, with a path, where that leads from the default one."""
    assert poller.site
    home, settings = poller.site.home, poller.backend.settings

    def expanded(text: str) -> str:
        return home + text[1:] if text == "~" or text.startswith("~/") else text

    if request.caller and not settings.ssh:
        base = request.caller.directory
    else:
        base = posixpath.join(home, expanded(settings.workdir or "."))
    joined = posixpath.join(base, expanded(path or request.chdir or "."))
    # `..` is left alone, since it may follow a link.
    return "/" + "/".join(part for part in joined.split("/") if part not in ("", "."))


def resolve(
    order: Order,
    poller: Poller,
    queue: str | None,
    after: tuple[str, ...] = (),
    after_any: tuple[str, ...] = (),
) -> Submission:
    assert poller.site
    request, site = order.request, poller.site
    directory = directory_on(poller, request)
    script = request.script_base64 or b""
    if request.command:
        kind = SCHEDULERS.get(site.scheduler)
        task_variable = kind.task_variable if kind and order.needs.array else None
        script = for_command(request.command, directory, task_variable)
    inherited = None
    if not poller.backend.settings.ssh:
        bare = {"HOME": site.home, "USER": site.user, "PATH": f"/usr/local/bin:{os.defpath}"}
        inherited = request.caller.environment if request.caller else bare
    return Submission(
        token=secrets.token_hex(16),
        script=script,
        script_name=script_name(request),
        options=replace(overlaid(Options(), request), queue=queue),
        after=after,
        after_any=after_any,
        env=request.env,
        chdir=directory if request.chdir else None,
        directory=directory,
        native=request.native,
        inherited=inherited,
    )


def expected_job(order: Order, poller: Poller, job_id: str) -> Job:
    """Stands for a job from its submission until the scheduler first lists it."""
    assert poller.site and order.sent_at
    array = needs_of(order.request, poller.site.scheduler).array
    job = Job(
        cluster=poller.name,
        id=poller.backend.part_id(job_id, array) if array else job_id,
        name=order.work.name,
        user=poller.site.user,
        queue=order.work.queue,
        state=JobState.PENDING,
        submitted_at=order.sent_at + timedelta(seconds=poller.site.clock_offset),
        parent=job_id if array else None,
        array_tasks=array,
        tasks=count_tasks(array) if array else 1,
        workdir=order.work.directory,
    )
    return poller.backend.as_submitted(job, resolve(order, poller, order.work.queue))
