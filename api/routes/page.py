"""The web page: its files, which hold nothing about the server and need no key, and what it asks about its viewer."""

import functools
import hashlib
from pathlib import Path

from quart import Blueprint, Response, request

from api.http.context import current
from api.http.replies import json_response
from runtime.errors import Fault, RequestError

WEB = Path(__file__).parents[1] / "web"
# Not the platform's table: Windows' registry can call a script text/plain, which browsers refuse to run.
CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml; charset=utf-8",
    ".txt": "text/plain; charset=utf-8",
    ".woff2": "font/woff2",
}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types dompurify"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    # A browser may look up the hosts of a reply's links unasked, and a host's name can carry the conversation's words.
    "X-DNS-Prefetch-Control": "off",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}

blueprint = Blueprint("page", __name__)


@blueprint.get("/")
@blueprint.get("/ui/<path:name>")
async def show_file(name: str = "index.html") -> Response:
    _require_page()
    # The name is looked up in a listing, never joined to a path.
    path = _files().get(name)
    if path is None:
        raise RequestError("File Not Found", fault=Fault.NOT_FOUND)
    content = path.read_bytes()
    digest = hashlib.sha256(content).hexdigest()
    headers = HEADERS | {"ETag": f'"{digest}"'}
    if request.if_none_match.contains_weak(digest):
        return Response(b"", status=304, content_type=CONTENT_TYPES[path.suffix], headers=headers)
    return Response(content, content_type=CONTENT_TYPES[path.suffix], headers=headers)


@blueprint.get("/ui/viewer")
async def show_viewer() -> Response:
    """Who is looking, and what the server offers them.

    A page asks this every few seconds, also while it has no valid key. That is no refusal, which would fill the log.
    """
    _require_page()
    call = current()
    if call.keyring and not call.key.owner:
        response = json_response({"locked": True})
    else:
        http = call.settings.http
        viewer = {
            "locked": False,
            "name": call.key.name,
            "admin": call.key.admin,
            # The browser files conversations under this. An unnamed key's owner is the digest of its secret.
            "owner": hashlib.sha256(f"conversations of {call.key.owner}".encode()).hexdigest()[:32],
            "slots": http.slots,
            "usage": http.usage,
            "max_body_size": call.settings.limits.max_body_size,
            "embedding_models": [name for name in call.model_names() if _embeds(name)],
        }
        response = json_response(viewer)
    response.headers["Cache-Control"] = "no-store"
    return response


def _embeds(model: str) -> bool:
    engine = current().manager.catalog.offers[model].settings.engine
    return engine.embeddings or engine.reranking


def _require_page() -> None:
    if not current().settings.http.ui:
        raise RequestError("the web page is turned off (--no-ui)", fault=Fault.NOT_FOUND)


@functools.cache
def _files() -> dict[str, Path]:
    return {path.relative_to(WEB).as_posix(): path for path in WEB.rglob("*") if path.suffix in CONTENT_TYPES}
