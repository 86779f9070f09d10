"""Adding and removing clusters, in the configuration file with its comments kept, and their keys."""

import asyncio
import os
import shutil
from collections.abc import Sequence

import tomlkit
from msgspec.structs import asdict

from qherd.config import parse_settings, read_config
from qherd.control.clusters.fleet import Fleet
from qherd.control.clusters.scheduler_backend import SchedulerBackend
from qherd.control.work.ledger import Ledger
from qherd.model.cluster import LOCAL, Cluster, NewCluster
from qherd.model.credential import Credential, NewCredential
from qherd.model.errors import ClusterError, Conflict, NeedsLogin, NotFound
from qherd.model.observation import Scope
from qherd.transport.waiting import at_most

_LOGIN_PATIENCE = 10.0


async def add_cluster(fleet: Fleet, new: NewCluster) -> Cluster:
    """One that needs a login is added all the same, since `qherd login` takes its name."""
    table = {key: value for key, value in asdict(new).items() if value and key != "name"}

    def edited() -> str:
        document = _document(fleet)
        if new.name == LOCAL or new.name in document.get("clusters", {}):
            raise Conflict(f"there is already a cluster named {new.name}")
        document.setdefault("clusters", tomlkit.table(is_super_table=True))[new.name] = table
        return tomlkit.dumps(document)

    await fleet.reload()
    settings = parse_settings(edited()).clusters[new.name]
    if not settings.scheduler:
        channel = fleet.channel(new.name, settings)
        try:
            kind, _ = await SchedulerBackend(new.name, settings, channel).identify()
            table["scheduler"] = kind.name
        except NeedsLogin:
            pass
        except ClusterError:
            await channel.close()
            raise
    await _save(fleet, edited())
    poller = fleet.poller(new.name)
    await poller.first_look(settings.timeout)
    return poller.cluster


async def remove_cluster(fleet: Fleet, ledger: Ledger, name: str) -> None:
    """Its jobs run on, and its history is kept."""
    await fleet.reload()
    document = _document(fleet)
    if name == LOCAL:
        raise Conflict("the cluster `local` is this machine, and is always there")
    if name not in document.get("clusters", {}):
        raise NotFound(f"{fleet.home.config_file} has no cluster named {name!r}")
    if open_work := [i for i, order in ledger.orders.items() if order.work.cluster == name]:
        raise Conflict(f"{name} has unfinished work, such as {open_work[0]}; cancel it or wait")
    del document["clusters"][name]
    await _save(fleet, tomlkit.dumps(document))


async def add_credential(fleet: Fleet, new: NewCredential) -> Credential:
    await fleet.reload()
    added = await fleet.credentials.add(new)
    await _log_in_again(fleet, added.clusters)
    return added


async def remove_credential(fleet: Fleet, name: str) -> Credential:
    await fleet.reload()
    removed = await fleet.credentials.remove(name)
    await _log_in_again(fleet, removed.clusters)
    return removed


async def _log_in_again(fleet: Fleet, names: Sequence[str]) -> None:
    """A channel itself notices that its key has changed, when it is next used."""
    pollers = [poller for name, poller in fleet.pollers.items() if name in names]
    for poller in pollers:
        poller.backend.channel.allow_login()
    polls = (poller.refresh(Scope.ROUTINE, spaced=False) for poller in pollers)
    await at_most(_LOGIN_PATIENCE, asyncio.gather(*polls))


def _document(fleet: Fleet) -> tomlkit.TOMLDocument:
    if fleet.config_error:
        raise Conflict(f"mend the configuration first: {fleet.config_error}")
    return tomlkit.parse(read_config(fleet.home.config_file))


async def _save(fleet: Fleet, text: str) -> None:
    parse_settings(text)
    # The file may be a link into a repository of dotfiles.
    path = fleet.home.config_file.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(0o600)
        draft.write_text(text, encoding="utf-8")
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        raise Conflict(f"cannot write {path}: {error.strerror}") from error
    await fleet.reload()
