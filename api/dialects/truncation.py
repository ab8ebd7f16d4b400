"""The ways to ask that an input which is too long to embed or rank be cut."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from runtime.request.params import INT32_MAX

Side = Literal["left", "right"]


class Truncation(Struct, kw_only=True):
    # vLLM's. -1 is whatever the model takes, and 0 is a number that was left unset.
    truncate_prompt_tokens: Annotated[int, Meta(ge=-1, le=INT32_MAX)] | None = None
    truncation_side: Side | None = None
    # TEI and Jina send true or false, and Cohere the end to cut.
    truncate: bool | Literal["NONE", "START", "END", "LEFT", "RIGHT", "none", "start", "end", "left", "right"] = False
    truncation_direction: Literal["left", "right", "Left", "Right"] | None = None
    # Voyage sends true or false. The words are those of OpenAI's Responses.
    truncation: bool | Literal["auto", "disabled"] = False

    def most_tokens(self) -> int | None:
        """None if a long input is to be refused."""
        if most := self.truncate_prompt_tokens:
            return INT32_MAX if most < 0 else most
        return INT32_MAX if self.truncation in (True, "auto") or self.truncate not in (False, "NONE", "none") else None

    def side(self) -> Side:
        """The end that is cut off."""
        asked = self.truncation_side or self.truncation_direction or self.truncate
        return "left" if str(asked).lower() in ("left", "start") else "right"
