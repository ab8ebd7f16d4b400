"""The call of the HTTP request that is being handled, and what its headers and query say of it."""

import re
from collections.abc import Callable
from typing import Any, cast

from quart import request
from werkzeug.datastructures import Headers

from api.monitor.scope import Scope
from api.pipeline.call import Call
from runtime.errors import RequestError
from runtime.settings.values import TRUTH

SCOPE_KEY = "slotwise"
NEW_CALL_KEY = "slotwise.new_call"
_REQUEST_ID = re.compile(r"[!-~]{1,128}")
# The headers by which agents name a conversation, narrowest first. Claude Code's subagents share their session's id.
_CONVERSATION_HEADERS = (
    ("x-claude-code-session-id", "x-claude-code-agent-id"),
    ("thread-id",),
    ("thread_id",),
    ("x-session-affinity",),
    ("x-session-id",),
    ("session-id",),
    ("session_id",),
)
_LONGEST_NAME = 256


def current() -> Call:
    return cast(Call, cast(dict[str, Any], request.scope)[SCOPE_KEY])


def further_call() -> Call:
    """Return a new call on the current request's connection, under the settings that are now in force."""
    new_call: Callable[..., Call] = cast(dict[str, Any], request.scope)[NEW_CALL_KEY]
    return new_call(budget=current().budget, route=request.path)


def identify() -> None:
    """Give the call its id and route, by which even a refusal is logged."""
    call = current()
    call.route = request.path
    if _REQUEST_ID.fullmatch(given := request.headers.get("X-Request-Id", "")):
        call.id = given


def scope() -> Scope:
    """What this request's key may see, narrowed by `?model=`."""
    call = current()
    return Scope.select(call.manager, call.observer, call.key, request.args.get("model"))


def query_switch(name: str) -> bool | None:
    if (given := request.args.get(name)) is None:
        return None
    if given.lower() not in TRUTH:
        raise RequestError(f"`{name}` in the query must be true or false", param=name)
    return TRUTH[given.lower()]


def conversation_key(headers: Headers) -> str:
    for names in _CONVERSATION_HEADERS:
        if names[0] in headers:
            return "/".join(headers[name][:_LONGEST_NAME] for name in names if name in headers)
    return ""
