"""What a handler can reach: the server's services, and the state of the request that it is handling."""

import contextlib
import re
import secrets
from dataclasses import dataclass, field
from typing import Any, cast

from anyio.streams.memory import MemoryObjectReceiveStream
from quart import request

from actors.fleet import Fleet
from actors.replica import Replica
from api.observe.observer import ServerObserver
from runtime.request.events import Event
from runtime.request.job import Job
from runtime.settings.schema import Settings
from runtime.status import Ticket

SCOPE_KEY = "slotwise"
_REQUEST_ID = re.compile(r"[!-~]{1,128}")


@dataclass
class Visit:
    """One HTTP request. `holds` is closed when it ends, however it ends: no handler or generator can promise that."""

    settings: Settings
    fleet: Fleet
    observer: ServerObserver
    holds: contextlib.ExitStack
    id: str = field(default_factory=lambda: f"req_{secrets.token_hex(8)}")
    tenant: str = ""


def visit() -> Visit:
    return cast(Visit, cast(dict[str, Any], request.scope)[SCOPE_KEY])


def settings() -> Settings:
    return visit().settings


def fleet() -> Fleet:
    return visit().fleet


def observer() -> ServerObserver:
    return visit().observer


def tenant() -> str:
    return visit().tenant


def request_id() -> str:
    given = request.headers.get("X-Request-Id", "")
    return given if _REQUEST_ID.fullmatch(given) else visit().id


def ticket(dialect: str, user: str = "") -> Ticket:
    return Ticket(id=request_id(), route=request.path, dialect=dialect, user=user)


async def replica(model: str | None) -> Replica:
    return await fleet().hold(model, visit().holds)


def submit(replica: Replica, jobs: list[Job], ticket: Ticket) -> MemoryObjectReceiveStream[list[Event]]:
    """Batches of events, ending after every choice's Finish or one Failure. The jobs end when the request does."""
    order, channel = replica.supervisor.submit(jobs, ticket)
    visit().holds.enter_context(channel)
    visit().holds.callback(replica.supervisor.withdraw, order)
    return channel
