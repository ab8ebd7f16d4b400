"""The ways to ask that an input which is too long to embed or rank be cut."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from runtime.errors import RequestError
from runtime.request.params import INT32_MAX

TokenCount = Annotated[int, Meta(ge=1, le=INT32_MAX)]
Side = Literal["left", "right"]


class Truncation(Struct, kw_only=True):
    # vLLM's. -1 is whatever the model takes.
    truncate_prompt_tokens: Annotated[int, Meta(ge=-1, le=INT32_MAX)] | None = None
    truncation_side: Side | None = None
    # TEI and Jina send true or false, and Cohere the end to cut.
    truncate: bool | Literal["NONE", "START", "END"] = False
    truncation_direction: Literal["left", "right", "Left", "Right"] | None = None
    # Voyage's.
    truncation: bool = False

    def most_tokens(self) -> int | None:
        """None if a long input is to be refused."""
        if (most := self.truncate_prompt_tokens) == 0:
            message = "`truncate_prompt_tokens` takes a count of 1 or more, or -1 for as many as the model takes"
            raise RequestError(message, param="truncate_prompt_tokens")
        if most is not None:
            return INT32_MAX if most < 0 else most
        return INT32_MAX if self.truncation or self.truncate not in (False, "NONE") else None

    def side(self) -> Side:
        """The end that is cut off."""
        asked = self.truncation_side or self.truncation_direction or self.truncate
        return "left" if asked in ("left", "Left", "START") else "right"
