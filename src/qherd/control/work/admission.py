"""Puts work before the fair-share planner, and sums it up by class."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import inf

from msgspec.structs import asdict, replace

from qherd.control.clusters.poller import Poller
from qherd.control.work.router import size_of
from qherd.control.work.submission import share_of
from qherd.model.classes import ClassUse, SchedulingClass
from qherd.model.errors import Invalid
from qherd.model.job import STARTED
from qherd.model.work import Order
from qherd.planning.fair_share import (
    EXPLANATIONS,
    NOTHING,
    Allotment,
    Claim,
    Run,
    Size,
    exceeded_cap,
    plan,
)

_SUBMITTED = (Run(0, 0),)


def _task_size(order: Order) -> Size:
    nodes = order.needs.nodes or 1
    return Size(1, (order.needs.cpus or 1) * nodes, (order.needs.memory or 0) * nodes)


def check_caps(order: Order, class_: SchedulingClass) -> None:
    size = _task_size(order)
    if exceeded_cap(class_, size, size):
        raise Invalid(f"it asks for more than the caps of the class {class_.name} allow in all")


def _claim(
    poller: Poller, order: Order, classes: Mapping[str, SchedulingClass], tasks: int
) -> Claim:
    # An array is submitted whole. The embedded engine applies the caps itself, task by task.
    size = NOTHING.plus(Size(1, 0, 0) if poller.backend.is_embedded else _task_size(order), tasks)
    # Nothing that is with a scheduler is ever taken back.
    share = replace(share_of(order, classes), preemptable=False)
    return Claim(
        order.work.id, share, size, int(not order.sent_at), _SUBMITTED if order.sent_at else ()
    )


def submitted_claims(
    poller: Poller, orders: Iterable[Order], classes: Mapping[str, SchedulingClass]
) -> list[Claim]:
    """One for all the work that is alike."""
    examples: dict[object, Order] = {}
    tasks: Counter[object] = Counter()
    for order in orders:
        work, needs = order.work, order.needs
        if order.sent_at and work.cluster == poller.name:
            key = work.class_, work.owner, work.role, needs.cpus, needs.nodes, needs.memory
            examples[key] = order
            tasks[key] += size_of(order)
    return [_claim(poller, order, classes, tasks[key]) for key, order in examples.items()]


def admit(
    poller: Poller,
    submitted: Sequence[Claim],
    waiting: Sequence[Order],
    classes: Mapping[str, SchedulingClass],
) -> Allotment:
    """The work that may be submitted now, in turn, and why the rest may not."""
    claims = [*submitted, *(_claim(poller, order, classes, size_of(order)) for order in waiting)]
    return plan(claims, Size(jobs=poller.backend.settings.max_jobs or inf))


def explain(poller: Poller, cause: str) -> str:
    window = f"{poller.name} is at its max_jobs of {poller.backend.settings.max_jobs}. "
    return ("" if cause.endswith("Cap") else window) + EXPLANATIONS[cause]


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
