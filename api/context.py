"""What a handler can reach: the server's services, and the state of the request that it is handling."""

import contextlib
import re
import secrets
from dataclasses import dataclass, field
from typing import Any, cast

from anyio.streams.memory import MemoryObjectReceiveStream
from quart import request

from actors.front.manager import ModelManager
from actors.front.model import LoadedModel
from api.observe.observer import ServerObserver
from runtime.request.events import Event
from runtime.request.job import Job
from runtime.settings.schema import Settings
from runtime.status import Caller

SCOPE_KEY = "slotwise"
_REQUEST_ID = re.compile(r"[!-~]{1,128}")


@dataclass
class RequestContext:
    """One HTTP request. `holds` is closed when it ends, however it ends: no handler or generator can promise that."""

    settings: Settings
    manager: ModelManager
    observer: ServerObserver
    holds: contextlib.ExitStack
    id: str = field(default_factory=lambda: f"req_{secrets.token_hex(8)}")
    tenant: str = ""


def current() -> RequestContext:
    return cast(RequestContext, cast(dict[str, Any], request.scope)[SCOPE_KEY])


def settings() -> Settings:
    return current().settings


def manager() -> ModelManager:
    return current().manager


def observer() -> ServerObserver:
    return current().observer


def tenant() -> str:
    return current().tenant


def request_id() -> str:
    given = request.headers.get("X-Request-Id", "")
    return given if _REQUEST_ID.fullmatch(given) else current().id


def caller(dialect: str, user: str = "") -> Caller:
    return Caller(id=request_id(), route=request.path, dialect=dialect, user=user)


async def hold(model: str | None) -> LoadedModel:
    return await manager().hold(model, current().holds)


def submit(loaded: LoadedModel, jobs: list[Job], caller: Caller) -> MemoryObjectReceiveStream[list[Event]]:
    """Batches of events, ending after every choice's Finish or one Failure. The jobs end when the request does."""
    order, channel = loaded.supervisor.submit(jobs, caller)
    current().holds.enter_context(channel)
    current().holds.callback(loaded.supervisor.withdraw, order)
    return channel
