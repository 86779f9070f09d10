"""One name for each node, however the scheduler, the inventory or the node itself spells it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from qherd.model.errors import Invalid


class Directory:
    """A short name stands for one qualified name at most, so that domains stay apart."""

    def __init__(self, scheduled: Iterable[str], inventory: Sequence[str], domain: str | None):
        self.names: dict[str, None] = {}
        self._domain = _key(domain or "").lstrip(".")
        self._spellings: dict[str, str] = {}
        self._qualified: dict[str, set[str]] = {}
        """The qualified spellings of each short name."""
        self._addresses: dict[str, set[str]] = {}
        rivals = Counter(_short(key) for key in set(map(_key, inventory)) if key != _short(key))
        self._contested = {short for short, count in rivals.items() if count > 1}
        for name in scheduled:
            self._add(name, name)
        for name in sorted(inventory, key=lambda name: "." not in name):
            found = self._matches(_key(name))
            self._add(name, found[0] if len(found) == 1 else name)

    def find(self, given: str) -> str | None:
        key = _key(given)
        found = self._matches(key) or sorted(self._addresses.get(key, ()))
        if len(found) > 1:
            raise Invalid(f"{given} could be {' or '.join(found[:5])}; give the full name")
        return found[0] if found else None

    def identify(self, given: str, addresses: Sequence[str]) -> str:
        """The name of a node that reports as `given`, which is its own if it is not listed."""
        found = self._matches(_key(given))
        if len(found) == 1:
            return found[0]
        return self.find(given) or next(iter(self._listed_as(addresses)), given.rstrip("."))

    def learn(self, name: str, given: str, addresses: Sequence[str]) -> list[str]:
        """Returns the nodes that were listed by an address, and have turned out to be this one."""
        self._add(given, name)
        for address in addresses:
            self._addresses.setdefault(_key(address), set()).add(name)
        doubles = [] if _is_address(name) else self._listed_as(addresses)
        for double in doubles:
            del self.names[double]
            self._spellings[_key(double)] = name
        return doubles

    def _listed_as(self, addresses: Sequence[str]) -> list[str]:
        usable = (a for a in addresses if _is_address(a) and not a.startswith("127."))
        return [address for address in usable if address in self.names]

    def _add(self, spelling: str, name: str) -> None:
        key = _key(spelling)
        self.names[name] = None
        self._spellings[key] = name
        if key != _short(key):
            self._qualified.setdefault(_short(key), set()).add(key)

    def _matches(self, key: str) -> list[str]:
        if name := self._spellings.get(key):
            return [name]
        short = _short(key)
        qualified = self._qualified.get(short, set())
        at_home = f"{short}.{self._domain}"
        if key == short:
            keys = {at_home} & qualified or qualified
            return sorted({self._spellings[each] for each in keys})
        name = self._spellings.get(short)
        if not name or any(self._spellings[other] == name for other in qualified):
            return []
        is_same = key == at_home if self._domain else short not in self._contested
        return [name] if is_same else []


def _key(name: str) -> str:
    return name.lower().rstrip(".")


def _is_address(name: str) -> bool:
    return ":" in name or (name.count(".") == 3 and name.replace(".", "").isdecimal())


def _short(key: str) -> str:
    return key if _is_address(key) else key.partition(".")[0]
