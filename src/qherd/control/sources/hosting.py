"""Runs a policy inside the server, where one that is slow or raises harms nobody else."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pkgutil import resolve_name
from typing import TypeVar

import structlog
from msgspec.json import decode

from qherd.config import sources as config
from qherd.control.clusters.fleet import Fleet
from qherd.control.journal import Journal, event_kinds
from qherd.control.views import Views
from qherd.model.errors import Invalid, QherdError
from qherd.model.event import Event, State
from qherd.model.policy import BasePolicy, Situation, Wish
from qherd.planning.policies import built_in

log = structlog.get_logger()
Result = TypeVar("Result")

_PATIENCE = 30.0


def make_policy(settings: config.PolicySettings) -> BasePolicy:
    if policy := built_in(settings):
        return policy
    assert isinstance(settings, config.PythonPolicy)
    try:
        made = resolve_name(settings.class_)(**settings.options)
    except Exception as error:
        raise Invalid(f"cannot make the policy {settings.class_}: {error!r}") from error
    if not isinstance(made, BasePolicy):
        raise Invalid(f"{settings.class_} is not a subclass of qherd.Policy")
    return made


class HostedPolicy:
    """All calls to the policy are made in one thread of its own, one at a time."""

    def __init__(
        self, settings: config.SourceSettings, fleet: Fleet, journal: Journal, views: Views
    ) -> None:
        self._settings, self._fleet, self._journal, self._views = settings, fleet, journal, views
        self._policy: BasePolicy | None = None
        self._after: int | None = None
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._last_call: Future[object] | None = None
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self) -> None:
        self._calls.put(None)

    async def decide(self, situation: Situation) -> Wish:
        """It first hears all that has happened."""
        policy = self._policy = self._policy or await self._call(
            lambda: make_policy(self._settings.policy)
        )
        items = await self._news(event_kinds(policy.kinds()))

        def hear_and_decide() -> Wish:
            for item in items:
                try:
                    policy.deliver(item)
                except Exception as error:
                    log.warning(
                        "a policy's handler failed", policy=type(policy).__name__, error=repr(error)
                    )
            wish = policy.decide(situation)
            if not (isinstance(wish, Wish) and isinstance(wish.nodes, int)):
                raise TypeError(f"`decide` returned {wish!r}, not a Wish for a number of nodes")
            return wish

        return await self._call(hear_and_decide)

    async def _news(self, kinds: set[str]) -> list[State | Event]:
        self._refuse_if_busy()
        journal, watched = self._journal, self._settings.watch
        news: list[State | Event] = []
        while self._after is not None and kinds and (entries := await journal.read(self._after)):
            if not journal.can_resume(self._after):
                break
            self._after = entries[-1][0]
            news += [
                decode(e[3], type=Event)
                for e in entries
                if e[1] in kinds and e[2] in (watched, None)
            ]
        if self._after is None or (kinds and not journal.can_resume(self._after)):
            state = await self._views.state([self._fleet.poller(watched)])
            self._after = state.seq
            return [state]
        return news

    def _refuse_if_busy(self) -> None:
        if self._last_call and not self._last_call.done():
            raise QherdError("its policy has not finished its last call")

    async def _call(self, function: Callable[[], Result]) -> Result:
        self._refuse_if_busy()
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()

        def call() -> None:
            try:
                future.set_result(function())
            except QherdError as error:
                future.set_exception(error)
            except BaseException as error:
                future.set_exception(QherdError(f"its policy raised {error!r}"))

        self._last_call = future  # type: ignore[assignment]
        self._calls.put(call)
        try:
            async with asyncio.timeout(_PATIENCE):
                return await asyncio.wrap_future(future)
        except TimeoutError:
            raise QherdError(f"its policy took more than {_PATIENCE:g} s") from None

    def _serve(self) -> None:
        while call := self._calls.get():
            call()
