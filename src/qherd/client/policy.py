"""A policy that runs in a process of its own."""

import threading

from qherd.client import Client
from qherd.model.errors import Invalid, ServerUnavailable
from qherd.model.policy import BasePolicy


class Policy(BasePolicy):
    """Name the `events` that you want, override their handlers, and call `run`."""

    client: Client
    """For acting on what it hears, while it runs."""

    def run(self, url: str, token: str, *, retry_delay: float = 10, tries: int = 10) -> None:
        """Blocks until `shutdown`. A handler's exception is logged, and the next event follows.

        Raises `ServerUnavailable` once `tries` attempts in a row to connect have failed.
        """
        # Imported here, since it would add to the start of every command.
        import logging

        log = logging.getLogger("qherd.policy")
        if not (url and token) or tries < 1 or retry_delay < 0:
            raise Invalid("a policy needs a server's URL, a token, and at least one try")
        # The stream cannot be asked for no kind at all, and `deliver` drops what was not named.
        kinds = self.kinds() or ["cluster.removed"]
        after, failures = None, 0
        with Client(url, token) as self.client, Client(url, token) as listener:
            self._listener = listener
            while not self._stopping.is_set():
                try:
                    for position, item in listener.stream(kind=kinds, after=after):
                        after, failures = position, 0
                        if self._stopping.is_set():
                            return
                        try:
                            if item:
                                self.deliver(item)
                        except Exception:
                            log.exception("a handler of %s failed", type(self).__name__)
                except ServerUnavailable as error:
                    failures += 1
                    if failures >= tries and not self._stopping.is_set():
                        raise ServerUnavailable(f"gave up after {tries} tries: {error}") from error
                self._stopping.wait(retry_delay)

    def shutdown(self) -> None:
        """Unsubscribes and disconnects. It may be called from a handler, a signal or any thread."""
        self._stopping.set()
        if listener := getattr(self, "_listener", None):
            listener.connection.interrupt()

    @property
    def _stopping(self) -> threading.Event:
        # Made on first use, so that a subclass's `__init__` need not call this one's.
        event: threading.Event = vars(self).setdefault("_stop_event", threading.Event())
        return event
