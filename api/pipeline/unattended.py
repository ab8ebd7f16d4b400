"""Calls that no client is waiting on: stored work, which the server runs in the name of the key that stored it."""

import contextlib
from collections.abc import Callable

from actors.front.models.manager import ModelManager
from api.pipeline.call import Call
from runtime.errors import Fault, RequestError


class _Unbudgeted:
    """--max-body-memory guards against clients. Whoever runs stored work bounds how much of it is open at once."""

    def keep(self, count: int, holds: contextlib.ExitStack) -> None:
        pass


def call_for(new_call: Callable[..., Call], owner: str, route: str) -> Call:
    """Return a call of the key with this `Key.owner`, under the limits that it has now. Use it in a `with`.

    Raises RequestError if that key has been removed or has expired.
    """
    call = new_call(budget=_Unbudgeted(), route=route)
    key = call.keyring.of_owner(owner)
    if key is None:
        raise RequestError("The API key was revoked, or has expired", fault=Fault.UNAUTHORIZED)
    call.key = key
    return call


async def wait_until_started(manager: ModelManager) -> None:
    """A server of one model refuses calls until that has loaded. This also returns if the server stops first."""
    while manager.starting and not manager.closing:
        await manager.next_change().wait()
