"""What runs inside a reservation: how it is started, and what the word that it leaves means."""

from msgspec.structs import replace

from qherd.control.clusters.poller import Poller
from qherd.control.work.ledger import amended
from qherd.control.work.submission import directory_on, mailbox_of
from qherd.model.units import format_duration, now
from qherd.model.work import Order, WorkState
from qherd.schedulers.allocations import stepping
from qherd.transport.mailbox import Delivery, Report, watched, without_variables

_NOT_STARTED = (126, 127)


def placed_in(step: Order, reservation: Order, poller: Poller) -> Order | None:
    if step.work.inside or step.retiring or step.outcome:
        return None
    step = replace(step, mailbox=f"{reservation.mailbox}/{step.work.id}")
    return amended(
        step,
        inside=reservation.work.id,
        reason=None,
        directory=directory_on(poller, step.request),
        log=f"{mailbox_of(step, poller)}/out",
    )


def delivery(step: Order, poller: Poller) -> Delivery:
    assert poller.site and step.work.directory
    request, directory = step.request, mailbox_of(step, poller)
    rules, driver = stepping(poller.site.scheduler), request.driver
    argv = list(request.command or [f"{directory}/script"])
    if driver:
        argv = [*rules.launch, *without_variables(rules.job_variables, rules.kept_variables, argv)]
    inherited = request.caller.environment if request.caller else {}
    own = {k: v for k, v in inherited.items() if not k.startswith(rules.job_variables)}
    check, startup = (driver.ready, driver.startup) if driver else (None, 0)
    return Delivery(
        watched(argv, directory, check, startup, request.time or 0),
        step.work.directory,
        own | request.env,
        request.script_base64,
    )


def reported(step: Order, report: Report, reservation_ended: bool) -> Order:
    """`reservation_ended` must have been known before the report was read."""
    work = step.work
    if report.host and not work.started_at:
        step = amended(step, state=WorkState.RUNNING, host=report.host, started_at=now())
    if report.is_ready:
        step = amended(step, healthy=1)
    if report.cause:
        code = report.status if report.cause == "exit" else None
        return amended(replace(step, outcome=_outcome(step, report)), exit_code=code)
    if not reservation_ended:
        return step
    if step.request.driver and not report.is_claimed:
        return amended(replace(step, mailbox=None), inside=None, log=None)
    return replace(step, outcome=(WorkState.FAILED, f"its reservation {work.inside} ended"))


def _outcome(step: Order, report: Report) -> tuple[WorkState, str | None]:
    driver = step.request.driver
    if report.cause == "stop":
        return WorkState.CANCELLED, None
    if report.cause == "time":
        return WorkState.TIMEOUT, None
    if report.cause == "startup" and driver:
        return WorkState.FAILED, f"it was not ready within {format_duration(driver.startup)}"
    if report.cause != "exit":
        return WorkState.FAILED, f"its reservation {step.work.inside} ended"
    if report.status == 0:
        return WorkState.COMPLETED, None
    if report.status in _NOT_STARTED:
        return WorkState.FAILED, "it could not be started; see its output"
    return WorkState.FAILED, None if report.is_ready else "it ended before it was ready"
