"""Requests for nodes, such as `2:ppn=8:gpus=1:fast+node7`."""

from msgspec import Struct

from qherd.schedulers.parsing import number


class Group(Struct, frozen=True):
    count: int
    cpus: int
    """On each node, as is `gpus`."""
    gpus: int


def parse(request: str | None) -> list[Group]:
    groups = []
    for group in request.strip().split("+") if request else ():
        parts = group.partition("#")[0].split(":")
        amounts = {name: number(value) for name, _, value in (p.partition("=") for p in parts)}
        groups.append(
            Group(number(parts[0]) or 1, amounts.get("ppn") or 1, amounts.get("gpus") or 0)
        )
    return groups


def amend(group: str, count: int | None, cpus: int | None, gpus: int | None) -> str:
    """Keeps the properties, and the order in which a GPU mode must follow `gpus`."""
    first, *parts = group.split(":")
    if count and not first.isdecimal():
        parts.insert(0, first)
    for name, amount in (("gpus", gpus), ("ppn", cpus)):
        place = next((i for i, part in enumerate(parts) if part.startswith(f"{name}=")), None)
        if amount and place is None:
            parts.insert(sum(part.startswith("ppn=") for part in parts[:1]), f"{name}={amount}")
        elif amount and place is not None:
            parts[place] = f"{name}={amount}"
    return ":".join([str(count or first), *parts])
