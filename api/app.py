"""The Quart application: the routes, and what happens around every request."""

import functools
import time
from collections.abc import Awaitable, Callable
from typing import Any

import structlog
from hypercorn.typing import ASGIFramework
from quart import Quart, Response, request
from werkzeug.exceptions import HTTPException

from api.http import access, context, prefix, transfer
from api.http.context import current
from api.http.headers import IndexedHeaders
from api.http.replies import error_response
from api.keys.quota_headers import quota_headers
from api.pipeline.call import Call
from api.routes import (
    batches,
    conversations,
    embeddings,
    files,
    generation,
    metrics,
    models,
    ollama,
    openapi,
    page,
    responses,
    responses_socket,
    router,
    saved_slots,
    slots,
    storage,
    tokens,
    unsupported,
)
from runtime.errors import Fault, RequestError
from runtime.settings.schema import Settings

ROUTES = (
    generation,
    embeddings,
    batches,
    tokens,
    responses,
    files,
    responses_socket,
    conversations,
    models,
    router,
    slots,
    saved_slots,
    metrics,
    storage,
    ollama,
    openapi,
    page,
    unsupported,
)
_TRACE_HEADERS = ("traceparent", "tracestate")
_log = structlog.get_logger()


def create_app(settings: Settings, new_call: Callable[..., Call]) -> ASGIFramework:
    """`new_call` makes a call with the server's parts, given the `budget` of its body."""
    app = _application_class(settings.http.loop)(__name__, static_folder=None)
    # Quart would cut a stream after 60 s without a word.
    app.config.update(RESPONSE_TIMEOUT=None)
    for module in ROUTES:
        app.register_blueprint(module.blueprint)
    app.before_request(_begin)
    app.after_request(_finish)
    app.register_error_handler(Exception, _report)

    async def serve(scope: Any, receive: Any, send: Any) -> None:
        prefix.mount(scope, settings.http.api_prefix)
        with new_call(budget=scope[transfer.SCOPE_KEY].upload.budget) as call:
            scope[context.SCOPE_KEY] = call
            scope[context.NEW_CALL_KEY] = new_call
            await app(scope, functools.partial(_receive, receive, call), functools.partial(call.write, send))

    return serve


async def _receive(receive: Callable[[], Awaitable[Any]], call: Call) -> Any:
    """Quart cancels a handler when it hears that the client has left, and a named stream must first begin."""
    message = await receive()
    if message["type"] == "http.disconnect" and call.pending_stream:
        await call.pending_stream.over.wait()
    return message


def _application_class(loop: str) -> type[Quart]:
    if loop == "trio":
        from quart_trio import QuartTrio

        return QuartTrio
    return Quart


async def _begin() -> Response | None:
    """Runs before every handler. A reply that it returns takes the handler's place."""
    call = current()
    headers = request.headers = IndexedHeaders(request.headers)
    context.identify()
    if "traceparent" in headers:
        call.trace_parent = {name: ",".join(headers.getlist(name)) for name in _TRACE_HEADERS}
    if call.settings.http.api_prefix and (redirect := await prefix.refuse_outside()):
        return redirect
    if preflight := await access.admit():
        return preflight
    if request.query_string:
        call.autoload = context.query_switch("autoload")
    return None


async def _finish(response: Response) -> Response:
    call = current()
    call.model_hold.close()
    # A caller who was not let in has no name either, and must not be told the quota of the unnamed keys.
    if call.key.digest and (quota := call.observer.quotas.allowance(call.key.name, time.monotonic())):
        response.headers.update(quota_headers(quota, request.path))
    access.add_cors_headers(response)
    response.headers["X-Request-Id"] = call.id
    return response


async def _report(error: Exception) -> Response:
    if isinstance(error, RequestError):
        current().log_refusal(error)
        return error_response(error, request.path)
    if isinstance(error, HTTPException) and error.code:
        fault = Fault.NOT_FOUND if error.code == 404 else Fault.INVALID
        response = await _report(RequestError(f"{error.name}: {request.method} {request.path}", fault=fault))
        response.status_code = error.code
        return response
    _log.error("a request failed", route=request.path, request_id=current().id, exc_info=error)
    if trace := current().trace:
        trace.outcome = Fault.INTERNAL
    return error_response(RequestError("Internal server error", fault=Fault.INTERNAL), request.path)
