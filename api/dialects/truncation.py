"""For `truncation: "auto"` and Ollama's chats: the oldest turns are left out, in large steps.

Many turns in a row then share a prefix. Nothing is remembered between requests: the cut is a round offset into the
conversation, which later turns do not move.
"""

import bisect
import itertools
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from actors.front.models.loaded import Jobs
from api.dialects.base import Preparer
from api.dialects.references import Document
from runtime.errors import ContextOverflow
from runtime.request.files import files_of
from runtime.request.prompts import Conversation, Message, Request

_T = TypeVar("_T")
# In characters, about as much as these take of a prompt. The result fits whatever they really take.
_MESSAGE_SIZE, _FILE_SIZE = 16, 2048


def prompt_room(request: Request, n_ctx: int) -> int:
    """Return how many tokens a prompt may have that leaves room for the reply."""
    limit = request.params.n_predict
    return n_ctx - (min(limit, n_ctx // 4) if limit >= 0 else n_ctx // 8)


async def prepare_truncated(request: Request, preparer: Preparer, *, keep_system: bool = False) -> tuple[Request, Jobs]:
    """Leaves room for the reply, unless even the last turn alone does not.

    With `keep_system`, the system messages among the turns that are left out stay, unless nothing fits with them.
    """
    (chat,) = request.prompts
    assert isinstance(chat, Conversation)
    model = preparer.model
    room = prompt_room(request, model.info.n_ctx)

    async def prepared(messages: tuple[Message, ...]) -> tuple[Request, Jobs]:
        shorter = replace(request, prompts=(replace(chat, messages=messages),))
        return shorter, await preparer.prepare(shorter)

    async def fitted(messages: tuple[Message, ...]) -> tuple[Request, Jobs] | None:
        files = files_of(replace(chat, messages=messages))
        # To a model without a projector, pictures and audio are notes, which do not count.
        if sum(bool(model.modalities) or isinstance(file, Document) for file in files) > model.settings.media.max_media:
            return None
        try:
            shorter, jobs = await prepared(messages)
        except ContextOverflow:
            return None
        return (shorter, jobs) if len(jobs[0].tokens) <= room else None

    has_later_system = any(message.role == "system" for message in chat.messages[_first_turn(chat.messages) :])
    if keep_system and has_later_system and (found := await truncate(chat.messages, fitted, keep_system=True)):
        return found
    return await truncate(chat.messages, fitted) or await prepared(from_turn(chat.messages, turns(chat.messages)[-1]))


async def truncate(
    messages: tuple[Message, ...],
    fitted: Callable[[tuple[Message, ...]], Awaitable[_T | None]],
    *,
    keep_system: bool = False,
) -> _T | None:
    """What `fitted` makes of the part that is kept. None if no part fits.

    This bisects the offsets, and stops as soon as the part that fits is a third as long as one that does not.
    """
    starts = turns(messages)
    offsets = [0, *itertools.accumulate(map(_size, messages[starts[0] :]))]
    turn_offsets = [offsets[start - starts[0]] for start in starts]
    tried: dict[int, _T | None] = {}

    async def cut_at(offset: int) -> _T | None:
        start = starts[min(bisect.bisect_left(turn_offsets, offset), len(starts) - 1)]
        if start not in tried:
            tried[start] = await fitted(from_turn(messages, start, keep_system=keep_system))
        return tried[start]

    if whole := await cut_at(0):
        return whole
    too_long, short_enough = 0, 1 << offsets[-1].bit_length()
    while (gap := short_enough - too_long) > max(2 * (offsets[-1] - short_enough), 1):
        if await cut_at(middle := too_long + gap // 2):
            short_enough = middle
        else:
            too_long = middle
    return await cut_at(short_enough)


def turns(messages: Sequence[Message]) -> list[int]:
    """Where the kept part may begin: after the system prompt, and never between a call and its result."""
    first = _first_turn(messages)
    starts, unanswered = [first], set[str]()
    answered = {message.call_id for message in messages if message.role == "tool"}
    for at, message in enumerate(messages[first:], first):
        if at > first and message.role in ("user", "assistant") and not unanswered:
            starts.append(at)
        unanswered |= answered.intersection(call.id for call in message.calls)
        unanswered.discard(message.call_id)
    return starts


def from_turn(messages: tuple[Message, ...], start: int, *, keep_system: bool = False) -> tuple[Message, ...]:
    """An agent's work goes with the user's message that asked for it."""
    first = _first_turn(messages)
    asking = [message for message in messages[first:start] if message.role == "user"][-1:]
    mid_turn = start < len(messages) and messages[start].role != "user"
    system = [message for message in messages[first:start] if keep_system and message.role == "system"]
    return (*messages[:first], *system, *(asking if mid_turn else ()), *messages[start:])


def _first_turn(messages: Sequence[Message]) -> int:
    return next((at for at, message in enumerate(messages) if message.role != "system"), len(messages))


def _size(message: Message) -> int:
    """Without reasoning, which many templates leave out of earlier turns."""
    calls = sum(len(call.arguments) for call in message.calls)
    return _MESSAGE_SIZE + len(message.content) + calls + _FILE_SIZE * len(message.attachments)
