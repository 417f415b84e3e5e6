"""Timeouts for request bodies. One task monitors them all: a timer for each would add 10% to a prediction."""

import asyncio
import time
from typing import Any

from starlette.types import Message, Receive

CHECK_INTERVAL_SECONDS = 0.25


class UploadTimeoutMonitor:
    def __init__(self) -> None:
        self._deadlines: dict[asyncio.Task[Any] | None, float] = {}

    async def receive_message(self, receive: Receive, deadline: float) -> Message | None:
        """Return the next message from `receive`, or None if `time.monotonic()` passes `deadline` first."""
        task = asyncio.current_task()
        self._deadlines[task] = deadline
        try:
            return await receive()
        except asyncio.CancelledError:
            # The monitor removes a task before it cancels it. Any other cancellation must propagate.
            if task is None or task in self._deadlines or task.uncancel():
                raise
            return None
        finally:
            self._deadlines.pop(task, None)

    async def cancel_stalled_uploads(self) -> None:
        """Interrupt each `receive_message` call whose deadline has passed. This runs until it is canceled."""
        while True:
            await asyncio.sleep(CHECK_INTERVAL_SECONDS)
            for task, deadline in list(self._deadlines.items()):
                if task and deadline < time.monotonic():
                    del self._deadlines[task]
                    task.cancel()
