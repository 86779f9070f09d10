"""Puts work before the fair-share planner, and sums it up by class."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import inf

from msgspec.structs import asdict, replace

from qherd.control.poller import Poller
from qherd.control.router import size_of
from qherd.control.submission import share_of
from qherd.model.classes import ClassUse, SchedulingClass
from qherd.model.errors import Invalid
from qherd.model.job import STARTED
from qherd.model.work import Order
from qherd.planning.fair_share import EXPLANATIONS, NOTHING, Claim, Run, Size, exceeded_cap, plan

_SUBMITTED = (Run(0, 0),)


def _task_size(order: Order) -> Size:
    nodes = order.needs.nodes or 1
    return Size(1, (order.needs.cpus or 1) * nodes, (order.needs.memory or 0) * nodes)


def check_caps(order: Order, class_: SchedulingClass) -> None:
    size = _task_size(order)
    if exceeded_cap(class_, size, size):
        raise Invalid(f"it asks for more than the caps of the class {class_.name} allow in all")


def admit(
    poller: Poller,
    orders: Iterable[Order],
    waiting: Sequence[Order],
    classes: Mapping[str, SchedulingClass],
) -> tuple[list[str], dict[str, str]]:
    """The work that may be submitted now, in turn, and why the rest may not."""
    limit = poller.backend.settings.max_jobs

    def claim(order: Order) -> Claim:
        # An array is submitted whole. The embedded engine applies the caps itself, task by task.
        size = NOTHING.plus(
            Size(1, 0, 0) if poller.backend.is_embedded else _task_size(order), size_of(order)
        )
        # Nothing that is with a scheduler is ever taken back.
        share = replace(share_of(order, classes), preemptable=False)
        return Claim(
            order.work.id, share, size, int(not order.sent_at), _SUBMITTED if order.sent_at else ()
        )

    submitted = (order for order in orders if order.sent_at and order.work.cluster == poller.name)
    claims = list(map(claim, (*submitted, *waiting)))
    allotment = plan(claims, Size(jobs=limit or inf))
    admitted = set(allotment.starts)

    def why(work_id: str) -> str:
        reason = allotment.why_waiting(work_id)
        window = "" if reason.endswith("Cap") else f"{poller.name} is at its max_jobs of {limit}. "
        return window + EXPLANATIONS[reason]

    return allotment.starts, {
        o.work.id: why(o.work.id) for o in waiting if o.work.id not in admitted
    }


def class_uses(orders: Iterable[Order], classes: Mapping[str, SchedulingClass]) -> list[ClassUse]:
    totals: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    for order in orders:
        if not order.is_supervised:
            running = sum(count for state, count in order.work.states.items() if state in STARTED)
            waiting, size = size_of(order) - running, _task_size(order)
            totals[order.work.class_].update(
                waiting=waiting,
                waiting_cpus=waiting * int(size.cpus),
                running=running,
                running_cpus=running * int(size.cpus),
                running_memory=running * int(size.memory),
            )
    in_order = sorted(classes.values(), key=lambda class_: (class_.priority, -class_.weight))
    return [replace(ClassUse(**asdict(class_)), **totals[class_.name]) for class_ in in_order]
