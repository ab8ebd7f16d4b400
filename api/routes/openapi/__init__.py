"""/openapi.json: the routes in `operations.py`, with schemas made from the structs that read the requests."""

import anyio.to_thread
from quart import Blueprint, Response

from api.http.context import current
from api.http.replies import json_response

blueprint = Blueprint("openapi", __name__)


@blueprint.get("/openapi.json")
async def describe() -> Response:
    prefix = current().settings.http.api_prefix
    return await anyio.to_thread.run_sync(_describe, prefix)


def _describe(prefix: str) -> Response:
    # Most servers are never asked, and need not define the replies' types at start-up.
    from api.routes.openapi.document import document

    return json_response(document(prefix))
