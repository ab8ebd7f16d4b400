"""What a handler can reach: the server's services, and the state of the request that it is handling."""

import contextlib
import re
import secrets
from dataclasses import dataclass, field
from typing import Any, cast

import structlog
from quart import request

from actors.front.inflight import Channel
from actors.front.manager import ModelManager
from actors.front.model import LoadedModel
from api.observe.observer import ServerObserver
from runtime.errors import Fault, RequestError
from runtime.logs import without_quotations
from runtime.request.job import Job
from runtime.settings.keys import Key
from runtime.settings.schema import Settings
from runtime.status import Caller

SCOPE_KEY = "slotwise"
_REQUEST_ID = re.compile(r"[!-~]{1,128}")
_log = structlog.get_logger()


@dataclass
class RequestContext:
    """One HTTP request. `holds` is closed when it ends, however it ends: no handler or generator can promise that.

    `model_hold` is closed sooner, when the handler returns, so that a client that stops reading pins no model.
    `logged` says that the request has a log line of its own.
    """

    settings: Settings
    manager: ModelManager
    observer: ServerObserver
    holds: contextlib.ExitStack
    model_hold: contextlib.ExitStack
    id: str = field(default_factory=lambda: f"req_{secrets.token_hex(8)}")
    key: Key = field(default_factory=Key)
    logged: bool = False


def current() -> RequestContext:
    return cast(RequestContext, cast(dict[str, Any], request.scope)[SCOPE_KEY])


def settings() -> Settings:
    return current().settings


def manager() -> ModelManager:
    return current().manager


def observer() -> ServerObserver:
    return current().observer


def key() -> Key:
    return current().key


def tenant() -> str:
    return key().tenant


def require_admin(action: str) -> None:
    """`action` completes "only an admin's key may ..."."""
    if not key().admin:
        raise RequestError(f"only an admin's key may {action}", fault=Fault.FORBIDDEN)


def model_names() -> list[str]:
    """The models that this request's key may use."""
    return [name for name in manager().names() if key().may_use(name)]


def resolve(model: str | None) -> str:
    """The model's own name, if this request's key may use it."""
    return manager().resolve(model, key().may_use)


def request_id() -> str:
    given = request.headers.get("X-Request-Id", "")
    return given if _REQUEST_ID.fullmatch(given) else current().id


def caller(dialect: str, user: str = "") -> Caller:
    return Caller(id=request_id(), route=request.path, dialect=dialect, user=user)


async def hold(model: str | None) -> LoadedModel:
    return await manager().hold(resolve(model), current().model_hold)


def submit(loaded: LoadedModel, jobs: list[Job], caller: Caller) -> Channel:
    """Batches of events, ending after every choice's Finish or one Failure.

    The jobs end when the request does. They take over the hold on the model, which lasts until the engine is done.
    """
    context = current()
    hold = context.holds.enter_context(context.model_hold.pop_all())
    inflight, channel = loaded.supervisor.submit(jobs, caller, hold.close)
    context.holds.enter_context(channel)
    context.holds.callback(loaded.supervisor.withdraw, inflight)
    context.logged = True
    return channel


def log_refusal(error: RequestError) -> None:
    if not current().logged:
        cause = without_quotations(error.message)
        _log.info("refused", id=request_id(), route=request.path, finish=error.fault.value, cause=cause)
