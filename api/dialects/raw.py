"""Prompts that go through no chat template: text, token ids, a mix of both, or a list of these."""

from typing import Any

from api.dialects.parts import PartReader
from runtime.errors import RequestError
from runtime.request.params import INT32_MAX
from runtime.request.prompts import RawPrompt
from runtime.request.spellings import whole


def raw_prompts(value: Any, param: str) -> tuple[RawPrompt, ...]:
    """A list is one prompt if it holds a token id, and otherwise one prompt for each of its items."""
    if not isinstance(value, list) or any(isinstance(item, int | float) for item in value):
        return (raw_prompt(value, param),)
    if not value:
        raise RequestError(f"`{param}` must not be empty", param=param)
    return tuple(raw_prompt(item, param) for item in value)


def raw_prompt(value: Any, param: str) -> RawPrompt:
    match value:
        case str():
            return RawPrompt((value,))
        case list():
            return RawPrompt(tuple(_piece(whole(piece), param) for piece in value))
        case {"multimodal_data": media} if media:
            raise RequestError("`multimodal_data` is not supported: this server's models take only text", param=param)
        case {"prompt_string": str(text)}:
            return RawPrompt((text,))
        case {"content": list(parts)}:
            return RawPrompt((PartReader(strict=True).text(parts),))
    raise RequestError(f"`{param}` takes a string, a list of token ids and strings, or a list of those", param=param)


def _piece(piece: Any, param: str) -> str | int:
    if isinstance(piece, str) or (type(piece) is int and 0 <= piece <= INT32_MAX):
        return piece
    raise RequestError(f"`{param}` holds {str(piece)[:40]}, which is neither a string nor a token id", param=param)
