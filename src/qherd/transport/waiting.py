"""Waiting for a limited time."""

import asyncio
import contextlib
from collections.abc import Awaitable


async def at_most(seconds: float | None, awaited: Awaitable[object]) -> None:
    """Unlike Python 3.11's `asyncio.wait_for`, this never swallows the caller's cancellation."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await awaited
