"""A request to /v1/responses/compact, which is a response to its input and a `compaction_trigger`."""

from typing import Self

from api.dialects.responses import compacted
from api.dialects.responses.body import ResponsesBody
from api.dialects.responses.listing import listed
from api.dialects.wire import Json, new_id
from runtime.errors import RequestError


class CompactBody(ResponsesBody, kw_only=True, dict=True):
    @classmethod
    def read(cls, sent: Json) -> tuple[Self, Json]:
        body, fields = super().read(sent | {"store": False})
        for name in ("stream", "background"):
            if getattr(body, name):
                advice = f"send a `{compacted.TRIGGER}` to /v1/responses"
                raise RequestError(f"This route does not take `{name}`; {advice}", param=name)
        if not body.model:
            raise RequestError("`model` is required", param="model")
        body.items = [*body.items, {"type": compacted.TRIGGER}]
        body.input = list(body.items)
        return body, fields

    def compacted_response(self, response: Json) -> Json:
        """Its `output` is the input of the next request: the items that stay as they are, and then the summary."""
        if not (compaction := self._progress.compaction):
            raise RequestError("Nothing is compacted with `generate: false`", param="generate")
        kept = compacted.kept(self._context, compaction.sizes.kept_bytes)
        return {
            "id": response["id"],
            "object": "response.compaction",
            "created_at": response["created_at"],
            "output": [*(listed(item, item.get("id") or new_id("msg_")) for item in kept), *response["output"]],
            "usage": response["usage"],
        }
