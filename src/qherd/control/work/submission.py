"""Resolving an order for the cluster that it goes to."""

import os
import posixpath
import secrets
from collections.abc import Mapping

from msgspec.structs import replace

from qherd.control.clusters.poller import Poller
from qherd.model.classes import POLICY_OF_KIND, Placement, SchedulingClass, Share
from qherd.model.job import Job, JobState
from qherd.model.request import Options, Request, Submission, overlaid
from qherd.model.tasks import count_tasks
from qherd.model.work import Order
from qherd.planning.requests import script_name
from qherd.schedulers import SCHEDULERS, script_options
from qherd.schedulers.allocations import qos_arguments
from qherd.transport.job_script import for_command
from qherd.transport.mailbox import launcher


def needs_of(request: Request, scheduler: str | None) -> Options:
    script = (request.script_base64 or b"").decode(errors="replace")
    own, _ = script_options(script, request.native, scheduler if scheduler in SCHEDULERS else None)
    return overlaid(own, request)


def share_of(order: Order, classes: Mapping[str, SchedulingClass]) -> Share:
    """Work whose class has since left the configuration keeps the name, on its kind's terms."""
    work, request = order.work, order.request
    name = work.class_ or ""
    kind = "service" if work.role in ("instance", "node") else work.kind
    class_ = classes.get(name) or SchedulingClass(name=name, policy=POLICY_OF_KIND[kind])
    memory_only = (request.reservation or work.role == "node") and not request.cpus
    return Share(class_, work.owner, request.preemptable or class_.preemptable, memory_only)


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


def mailbox_root(poller: Poller) -> str:
    assert poller.site
    staging = poller.backend.staging.removeprefix("~/")
    return posixpath.join(poller.site.home, staging)


def mailbox_of(order: Order, poller: Poller) -> str:
    """Where a reservation's launcher, or an instance's watcher, leaves word."""
    return f"{mailbox_root(poller)}/{order.mailbox}"


def resolve(
    order: Order,
    poller: Poller,
    queue: str | None,
    share: Share,
    after: tuple[str, ...] = (),
    after_any: tuple[str, ...] = (),
) -> Submission:
    assert poller.site
    request, site = order.request, poller.site
    directory = directory_on(poller, request)
    script = request.script_base64 or b""
    command = launcher(mailbox_of(order, poller)) if request.reservation else request.command
    if command:
        kind = SCHEDULERS.get(site.scheduler)
        task_variable = kind.task_variable if kind and order.needs.array else None
        script = for_command(command, directory, task_variable)
    inherited = None
    if not poller.backend.settings.ssh:
        bare = {"HOME": site.home, "USER": site.user, "PATH": f"/usr/local/bin:{os.defpath}"}
        inherited = request.caller.environment if request.caller else bare
    native = request.native
    placement = share.class_.clusters.get(poller.name, Placement())
    if placement.qos:
        native = (*qos_arguments(site.scheduler, placement.qos, script, native), *native)
    account = request.account or (None if order.needs.account else placement.account)
    return Submission(
        token=secrets.token_hex(16),
        script=script,
        script_name=script_name(request),
        options=replace(overlaid(Options(), request), queue=queue, account=account),
        after=after,
        after_any=after_any,
        env=request.env,
        chdir=directory if request.chdir else None,
        directory=directory,
        native=native,
        inherited=inherited,
        share=share,
    )


def expected_job(order: Order, poller: Poller, job_id: str, share: Share) -> Job:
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
        submitted_at=order.sent_at,
        parent=job_id if array else None,
        array_tasks=array,
        tasks=count_tasks(array) if array else 1,
        workdir=order.work.directory,
    )
    return poller.backend.as_submitted(job, resolve(order, poller, order.work.queue, share))
