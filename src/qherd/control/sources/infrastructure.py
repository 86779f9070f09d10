"""The ways in which a node is started and stopped. Stopping may be repeated."""

import asyncio
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence

from ClusterShell.NodeSet import NodeSet
from msgspec.structs import replace

from qherd.config import ClusterSettings
from qherd.config import sources as config
from qherd.control.clusters.fleet import Fleet
from qherd.control.work.drafts import new_order
from qherd.control.work.ledger import Ledger, called_off
from qherd.model.classes import class_for
from qherd.model.cluster import LOCAL
from qherd.model.command import Command
from qherd.model.errors import NeedsLogin, QherdError
from qherd.model.request import Request
from qherd.model.source import SourceNode
from qherd.model.work import Work
from qherd.transport.process import spawned
from qherd.transport.shell import Shell

_PAUSE = 0.2


class Infrastructure(ABC):
    """Its methods raise `QherdError` with the cause."""

    can_repeat_start = False

    def __init__(self, source: str, settings: config.SourceSettings) -> None:
        self._source, self._settings = source, settings

    def names(self) -> list[tuple[int, str]]:
        pattern = self._settings.names or f"{self._source}-{{number}}"
        return [
            (n, pattern.replace("{number}", str(n)))
            for n in range(1, self._settings.policy.max + 1)
        ]

    @abstractmethod
    async def start(self, node: SourceNode) -> None: ...

    @abstractmethod
    async def stop(self, node: SourceNode) -> None: ...

    async def fault(self, node: SourceNode) -> str | None:
        """Why the node is known to be dead, where that can be known."""
        return None

    def _filled(self, words: Sequence[str], node: SourceNode) -> tuple[str, ...]:
        return tuple(
            w.replace("{node}", node.name).replace("{number}", str(node.number)) for w in words
        )


class Commands(Infrastructure):
    def __init__(
        self, source: str, settings: config.SourceSettings, own: config.CommandNodes
    ) -> None:
        super().__init__(source, settings)
        self._own = own

    async def start(self, node: SourceNode) -> None:
        await self._run(self._filled(self._own.start, node))

    async def stop(self, node: SourceNode) -> None:
        await self._run(self._filled(self._own.stop, node))

    async def _run(self, argv: Sequence[str]) -> None:
        # A file, since a daemon that the command starts would hold a pipe open.
        with tempfile.TemporaryFile() as output:
            try:
                async with (
                    asyncio.timeout(self._own.timeout),
                    spawned(argv, output=output) as process,
                ):
                    assert process.stdin
                    process.stdin.close()
                    status = await process.wait()
            except TimeoutError:
                raise QherdError(
                    f"{argv[0]} did not finish within {self._own.timeout:g} s"
                ) from None
            if status:
                output.seek(max(output.seek(0, 2) - 500, 0))
                said = output.read().decode(errors="replace").strip()
                raise QherdError(f"{argv[0]} exited with status {status}: {said or 'no message'}")


class Hosts(Infrastructure):
    def __init__(
        self, source: str, settings: config.SourceSettings, own: config.HostNodes, fleet: Fleet
    ) -> None:
        super().__init__(source, settings)
        self._own, self._fleet = own, fleet

    def names(self) -> list[tuple[int, str]]:
        return list(enumerate(NodeSet.fromlist(self._own.hosts, resolver=None), 1))

    async def start(self, node: SourceNode) -> None:
        await self._run(self._own.start, node)

    async def stop(self, node: SourceNode) -> None:
        await self._run(self._own.stop, node)

    async def _run(self, argv: Sequence[str], node: SourceNode) -> None:
        own = self._own
        settings = ClusterSettings(ssh=node.name, ssh_config=own.ssh_config, timeout=own.timeout)
        channel = self._fleet.channel(f"{self._source}/{node.name}", settings)
        try:
            await Shell(channel, settings).run([Command(self._filled(argv, node), required=True)])
        except NeedsLogin as error:
            raise QherdError(str(error).rpartition("; run ")[0]) from error
        finally:
            await channel.close()


class Pilots(Infrastructure):
    """Each node is work, found again by its key. A local process is a pilot on `local`."""

    can_repeat_start = True

    def __init__(
        self,
        source: str,
        settings: config.SourceSettings,
        own: config.PilotNodes | config.ProcessNodes,
        fleet: Fleet,
        ledger: Ledger,
    ) -> None:
        super().__init__(source, settings)
        self._own, self._fleet, self._ledger = own, fleet, ledger

    async def start(self, node: SourceNode) -> None:
        own = self._own
        cluster = own.cluster if isinstance(own, config.PilotNodes) else LOCAL
        request = Request(
            command=self._filled(own.command, node),
            name=node.name,
            clusters=(cluster,),
            env=own.env,
            key=self._key(node),
        )
        if isinstance(own, config.PilotNodes):
            sizes = {"cpus": own.cpus, "gpus": own.gpus, "memory": own.memory, "time": own.time}
            given = {name: int(value) for name, value in sizes.items() if value}
            request = replace(request, queue=own.queue, account=own.account, **given)
        class_ = class_for(self._fleet.settings.classes, "service", None, None)
        draft = new_order(
            request, self._owner, class_.name, self._fleet.poller(cluster), role="node"
        )
        await self._ledger.add([draft])

    async def stop(self, node: SourceNode) -> None:
        if work := await self._work(node):
            await self._ledger.edit([work.id], called_off)
            while work.id in self._ledger.orders:
                await asyncio.sleep(_PAUSE)

    async def fault(self, node: SourceNode) -> str | None:
        if any(order.work.key == self._key(node) for order in self._ledger.orders.values()):
            return None
        work = await self._work(node)
        if not (work and work.ended_at):
            return None
        return f"its job {work.id} is {work.state}{f': {work.reason}' if work.reason else ''}"

    @property
    def _owner(self) -> str:
        return f"source {self._source}"

    def _key(self, node: SourceNode) -> str:
        return f"{node.name}/{node.serial}/{node.started_at.timestamp():.0f}"

    async def _work(self, node: SourceNode) -> Work | None:
        return (await self._ledger.with_keys([self._key(node)])).get((self._owner, self._key(node)))


def infrastructure_for(
    source: str, settings: config.SourceSettings, fleet: Fleet, ledger: Ledger
) -> Infrastructure:
    own = settings.infrastructure
    if isinstance(own, config.CommandNodes):
        return Commands(source, settings, own)
    if isinstance(own, config.HostNodes):
        return Hosts(source, settings, own, fleet)
    return Pilots(source, settings, own, fleet, ledger)
