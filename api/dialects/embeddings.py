"""Requests to embed or rank, in the shapes of llama-server, OpenAI, Jina, Cohere and TEI, and their vectors."""

import base64
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from actors.front.models.loaded import LoadedModel
from api.dialects.references import named_file
from api.dialects.wire import Json
from runtime.errors import RequestError
from runtime.request.events import Finish
from runtime.request.media import Media
from runtime.request.params import INT32_MAX

_INT16_RANGE = 32760
_OPENAI_MODELS = ("text-embedding-ada-", "text-embedding-3-")
# The size of cl100k_base, the tokenizer of all of those models.
_OPENAI_TOKENS = 100_277
Side = Literal["left", "right"]


class Truncation(Struct, kw_only=True):
    """The ways to ask that an input which is too long be cut."""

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


class EmbeddingsBody(Truncation, kw_only=True):
    """`embd_normalize` is -1 for none, 0 to scale into 16-bit integers' range, and otherwise the p of a p-norm."""

    model: str | None = None
    user: str = ""
    input: Any = None
    content: Any = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Annotated[int, Meta(ge=1)] | None = None
    embd_normalize: Annotated[int, Meta(ge=-1, le=64)] | None = None
    max_tokens: int = 0
    lora: Any = None
    own_token_ids: bool = False

    def from_openai_client(self) -> bool:
        """OpenAI's SDKs always send `model` and `encoding_format`. Unlike their headers, these survive a gateway."""
        if self.input is None or self.model is None:
            return False
        return self.encoding_format is not None or self.model.startswith(_OPENAI_MODELS)

    def most_tokens(self) -> int | None:
        """Cohere's `max_tokens` is where its `truncate` cuts."""
        most = super().most_tokens()
        return min(self.max_tokens, most or INT32_MAX) if self.max_tokens > 0 else most


class RerankDocument(Struct):
    text: str | list[str] | None = None
    image: str | list[str] | None = None
    video: Any = None


class RerankBody(Truncation, kw_only=True):
    """Jina's and Cohere's clients send `documents`, and TEI's `texts`."""

    query: str | RerankDocument
    model: str | None = None
    user: str = ""
    documents: list[str | RerankDocument] | None = None
    texts: list[str] | None = None
    top_n: Annotated[int, Meta(ge=0)] | None = None
    return_documents: bool = False
    return_text: bool = False
    lora: Any = None
    max_tokens_per_query: Annotated[int, Meta(ge=0, le=INT32_MAX)] = 0
    max_tokens_per_doc: Annotated[int, Meta(ge=0, le=INT32_MAX)] = 0

    def most_tokens(self) -> int | None:
        """Cohere's clients send 4096 for each document, whatever the model takes."""
        return super().most_tokens() or (INT32_MAX if self.max_tokens_per_doc else None)


def has_markers(ids: Sequence[object], markers: Sequence[int]) -> bool:
    """Whether `ids` show the special tokens that the model puts around a text, and so are the model's own.

    One marker alone proves that only if tiktoken has no such id: the id 1, which often starts a text, is its quote.
    """
    match markers:
        case [first, *_, last]:
            return ids[0] == first and ids[-1] == last
        case [only]:
            return only >= _OPENAI_TOKENS and only in (ids[0], ids[-1])
    return False


def read_vector(row: bytes, dimensions: int | None, norm: int) -> NDArray[np.float32]:
    vector = np.frombuffer(row, np.float32)[:dimensions]
    if norm < 0:
        return vector
    wide = vector.astype(np.float64)
    size = np.linalg.norm(wide, norm) if norm else np.abs(wide).max() / _INT16_RANGE
    return (wide / size).astype(np.float32) if size else vector


def openai_entry(index: int, vector: NDArray[np.float32], encoding: str) -> Json:
    entry = {"object": "embedding", "index": index}
    if encoding == "float":
        return entry | {"embedding": vector.tolist()}
    return entry | {"embedding": base64.b64encode(vector.astype("<f4").tobytes()).decode(), "encoding_format": encoding}


def envelope(loaded: LoadedModel, results: list[Finish]) -> Json:
    tokens = sum(result.usage.prompt for result in results)
    return {"object": "list", "model": loaded.name, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}


def document_text(document: str | RerankDocument) -> str:
    if isinstance(document, str):
        return document
    if document.video or (document.text is None and not document.image):
        message = "A query or document must be a string, or an object with `text` or `image`, and no `video`"
        raise RequestError(message, param="documents")
    return document.text if isinstance(document.text, str) else "".join(document.text or ())


def document_pictures(document: str | RerankDocument, place: str) -> tuple[Media, ...]:
    match document:
        case RerankDocument(image=list(sources)):
            return tuple(named_file(source, f"{place}.image[{index}]") for index, source in enumerate(sources))
        case RerankDocument(image=str(source)) if source:
            return (named_file(source, f"{place}.image"),)
    return ()
