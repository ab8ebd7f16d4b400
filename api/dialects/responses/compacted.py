"""What a compaction item stands for: which items a summary replaces, which stay, and how a later request reads it."""

import itertools
import re
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from api.dialects.responses.sealing import Seal, is_sealed
from api.dialects.wire import Json, encode

TRIGGER = "compaction_trigger"
_STANDING_TYPES = ("additional_tools", "configuration_update")
_FILE_PART = re.compile("file|document|image|screenshot|audio")
# What a file counts for beyond its part. An id, a URL or a small PDF can stand for any number of tokens.
_FILE_BYTES = 16 << 10


class CompactedHistory(Struct, frozen=True, kw_only=True):
    """What a compaction item holds.

    One that a client asked for is only a `summary`, and the client chooses what it sends in front of it. One that
    `context_management` made has the whole `context` that the model went on with, the summary included, and replaces
    every item before it. `kept_bytes` is how much of the user's own messages stays word for word.
    """

    summary: str
    kept_bytes: int
    context: list[Json] | None = None


def opened(content: str, seal: Seal) -> CompactedHistory:
    return msgspec.json.decode(seal.open(content), type=CompactedHistory)


def summary_item(summary: str) -> Json:
    """A compaction item that is not encrypted, which the model reads as a message from the user."""
    return {"type": "compaction", "encrypted_content": summary}


def unsealed(items: Sequence[Json], seal: Seal) -> tuple[list[Json], int]:
    """Return the items as the model is to read them, and the index of the last that replaces all before it, or 0."""
    context: list[Json] = []
    restart = 0
    for index, item in enumerate(items):
        if not is_sealed(item):
            context.append(item)
            continue
        compacted = opened(item["encrypted_content"], seal)
        if compacted.context is not None:
            # A client may drop all that came before the item, or keep its system messages and change them.
            sealed_opening = opening(compacted.context)
            context = (opening(context) or sealed_opening) + compacted.context[len(sealed_opening) :]
            restart = index
        elif context and context[-1].get("type") == TRIGGER:
            # The history of the response that wrote the summary, which nobody has cut.
            context = with_summary(context[:-1], compacted.summary, compacted.kept_bytes)
        else:
            context.append(summary_item(compacted.summary))
    return context, restart


def with_summary(items: Sequence[Json], summary: str, kept_bytes: int) -> list[Json]:
    """Return what stands for `items` once they are summarised. The system prompt is unchanged, so it stays cached."""
    first = opening(items)
    rest = kept(items[len(first) :], kept_bytes)
    users = [item for item in rest if not _is_standing(item)]
    return [*first, *users, summary_item(summary), *filter(_is_standing, rest)]


def kept(items: Sequence[Json], kept_bytes: int) -> list[Json]:
    """Return the items that no summary can replace: instructions, and the user's latest words that fit the size."""
    found = []
    for item in reversed(items):
        if _is_standing(item):
            found.append(item)
        elif _role(item) == "user":
            words = _without_files(item)
            size = size_of(words)
            if words.get("content") and size <= kept_bytes:
                found.append(words)
                kept_bytes -= size
    return found[::-1]


def opening(items: Sequence[Json]) -> list[Json]:
    return list(itertools.takewhile(_is_standing, items))


def turn_starts(items: Sequence[Json]) -> list[int]:
    """Return where the items may be cut in two: before a turn, and never between a call and its result."""
    last_result = {_call_id(item): index for index, item in enumerate(items) if _is_result(item)}
    starts = []
    answered_until = len(opening(items))
    for index, item in enumerate(items):
        begins = _role(item) == "user" or (_is_the_models(item) and not _is_the_models(items[index - 1]))
        if begins and index > answered_until:
            starts.append(index)
        if call_id := _call_id(item):
            answered_until = max(answered_until, last_result.get(call_id, 0))
    return starts


def replaceable_bytes(items: Sequence[Json], kept_bytes: int) -> int:
    """Return how much a summary of the items would take the place of, apart from earlier summaries."""
    summaries = [item for item in items if item.get("type") == "compaction"]
    return sum(map(size_of, items)) - sum(map(size_of, kept(items, kept_bytes) + summaries))


def size_of(item: Json) -> int:
    """Estimate, in bytes of text, how much of a prompt the item takes."""
    parts = [*_parts(item, "content"), *_parts(item, "output")]
    return len(encode(item)) + _FILE_BYTES * sum(map(_is_file, parts))


def _without_files(message: Json) -> Json:
    parts = _parts(message, "content")
    if not any(map(_is_file, parts)):
        return message
    return message | {"content": [part for part in parts if not _is_file(part)]}


def _parts(item: Json, field: str) -> list[object]:
    value = item.get(field)
    return value if isinstance(value, list) else [value]


def _is_file(part: object) -> bool:
    return isinstance(part, dict) and bool(_FILE_PART.search(str(part.get("type"))))


def _role(item: Json) -> object:
    return item.get("role") if item.get("type") in (None, "", "message") else None


def _call_id(item: Json) -> str:
    return call_id if isinstance(call_id := item.get("call_id"), str) else ""


def _is_standing(item: Json) -> bool:
    return _role(item) in ("system", "developer") or item.get("type") in _STANDING_TYPES


def _is_result(item: Json) -> bool:
    return str(item.get("type")).endswith("_output")


def _is_the_models(item: Json) -> bool:
    return _role(item) == "assistant" or item.get("type") == "reasoning" or str(item.get("type")).endswith("_call")
