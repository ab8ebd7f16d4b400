"""Where each of the client's messages ends among a prompt's tokens."""

from bisect import bisect_left
from collections.abc import Sequence

from runtime.chat.tokenizer import Tokenized
from runtime.request.prompts import Message


def find_boundaries(messages: Sequence[Message], prompt: Tokenized) -> list[int]:
    """Return the token offset at which each message ends. The offsets never decrease.

    A message goes on past its last word up to the next control token, and includes that token if it ends a turn. So the
    system message includes the tools that a template writes after it, and the last message stops before the reply's
    header.
    """
    # A template can move a message down, as Mistral Nemo's does with the system prompt. No message may end after a
    # later message's mark.
    limits, limit = [], len(prompt.tokens)
    for index in reversed(range(len(messages))):
        limits.append(limit)
        limit = min(limit, prompt.marks.get(index, limit))
    limits.reverse()

    controls = [offset for offset, _ in prompt.controls]
    ends = [offset for offset, token in prompt.controls if token.ends_reply]
    boundaries, end = [], 0
    for index, (message, limit) in enumerate(zip(messages, limits, strict=True)):
        mark = prompt.marks.get(index)
        if mark is None or mark <= limit:
            end = max(end, mark or 0)
            turn_end, control = _next(ends, end, limit), _next(controls, end, limit)
            # A message with calls, or with no words and so no mark, may contain control tokens. It ends with its turn.
            if turn_end is not None and (turn_end == control or message.calls or mark is None):
                end = turn_end + 1
            elif control is not None and mark is not None:
                end = control
        boundaries.append(end)
    return boundaries


def _next(offsets: list[int], start: int, limit: int) -> int | None:
    """Return the first of the sorted offsets that is in `range(start, limit)`, if any."""
    at = bisect_left(offsets, start)
    return offsets[at] if at < len(offsets) and offsets[at] < limit else None
