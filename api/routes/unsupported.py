"""llama-server's routes that slotwise does not offer. Each is refused by name, with what to do instead."""

import functools

from quart import Blueprint, Response, request

from runtime.errors import Fault, RequestError

blueprint = Blueprint("unsupported", __name__)

REFUSED = {
    "slotwise replies only in text": ("POST /v1/audio/speech", "POST /audio/speech", "POST /tts"),
    "send whole recordings to /v1/audio/transcriptions": ("GET /v1/realtime",),
    "decision models are not served": ("POST /v1/systemone",),
    "edit the config file, and send SIGHUP or GET /models?reload=1": ("POST /props",),
    "slotwise runs no tools and opens no connection for a client": (
        "GET /tools",
        "POST /tools",
        "GET /cors-proxy",
        "POST /cors-proxy",
    ),
}


async def refuse(reason: str) -> Response:
    raise RequestError(f"{request.method} {request.path} is not supported: {reason}", fault=Fault.NOT_SUPPORTED)


for _reason, _routes in REFUSED.items():
    for _route in _routes:
        _method, _path = _route.split()
        blueprint.add_url_rule(_path, _route, functools.partial(refuse, _reason), methods=[_method])
