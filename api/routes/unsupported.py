"""llama-server's routes that slotwise does not offer. Each is refused by name, with what to do instead."""

import functools
from collections.abc import Mapping, Sequence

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


def add_refusals(to: Blueprint, refused: Mapping[str, Sequence[str]]) -> None:
    """`refused` has the routes, each as its method and path, by the reason for which they are refused."""
    for reason, routes in refused.items():
        for route in routes:
            method, path = route.split()
            to.add_url_rule(path, route, functools.partial(_refuse, reason), methods=[method])


async def _refuse(reason: str, **_: str) -> Response:
    raise RequestError(f"{request.method} {request.path} is not supported: {reason}", fault=Fault.NOT_SUPPORTED)


add_refusals(blueprint, REFUSED)
