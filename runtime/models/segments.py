"""A cross-encoder tells a document from the query by a segment embedding, but libllama gives every token segment 0.

So a converted cross-encoder has each token twice, the second time with the difference between the segments added.
"""

from collections.abc import Callable

OFFSET_KEY = "slotwise.second_segment_offset"


def in_second_segment(tokens: list[int], metadata: Callable[[str], str | None]) -> list[int]:
    """The ids for a document and the token that closes it. They stay as they are for a GGUF made elsewhere."""
    offset = int(metadata(OFFSET_KEY) or 0)
    return [token + offset if token < offset else token for token in tokens]
