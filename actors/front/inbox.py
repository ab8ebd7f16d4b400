"""The inbox of an actor in the front."""

import math
from typing import Generic, TypeVar

import anyio

T = TypeVar("T")


class Inbox(Generic[T]):
    """Any task may post, and only the actor takes.

    Posting never waits and never fails, so a request that is being cancelled can post as it cleans up.
    """

    def __init__(self) -> None:
        self._messages: list[T] = []
        self._posted = anyio.Event()

    @property
    def has_messages(self) -> bool:
        return bool(self._messages)

    def post(self, message: T) -> None:
        self._messages.append(message)
        self._posted.set()

    async def take(self, deadline: float = math.inf) -> list[T]:
        """Wait for a message or for the deadline, and return all that have come, oldest first."""
        with anyio.CancelScope(deadline=deadline):
            await self.wait()
        return self.take_nowait()

    async def wait(self) -> None:
        """Wait for a message, and leave it there."""
        await self._posted.wait()

    def take_nowait(self) -> list[T]:
        messages = self._messages
        self._messages = []
        if self._posted.is_set():
            self._posted = anyio.Event()
        return messages
