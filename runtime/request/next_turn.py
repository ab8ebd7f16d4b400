"""The start of a conversation's next prompt, as far as it is known once a reply has ended.

A template seldom writes a past reply as the model wrote it: it drops the reasoning, or lays the calls out anew. The
cache is of no use from the first such change on, unless the rewritten text has been evaluated in the meantime.
"""

import itertools
from array import array
from bisect import bisect_right
from collections.abc import Sequence

from msgspec.structs import replace

from runtime.request.job import Job
from runtime.request.params import SamplingParams
from runtime.request.prompts import Conversation, Message

# So few tokens add nothing that a client would notice to the batch that its new message needs anyway.
_NEGLIGIBLE = 8
# Stands for the text that has not been written yet.
_PLACEHOLDER = "Unwritten7Qz"
# The most tokens that a template takes to open a message.
_HEADER = 24
# A next turn is soon of no use, so it goes before the lines of its key's batches, whose priority is 0.
_PRIORITY = -1


def sent_back(chat: Conversation, reply: Message, *, usually_with_reasoning: bool) -> Conversation:
    """Return the conversation with the reply and with what must follow it: its calls' results, or a user's message.

    Templates write a reply according to what follows it.
    """
    if not _returns_reasoning(chat.messages, reply, usually_with_reasoning):
        reply = replace(reply, reasoning="")
    results = [Message("tool", _PLACEHOLDER, call_id=call.id, name=call.name) for call in reply.calls]
    following = results or [Message("user", _PLACEHOLDER)]
    return replace(chat, messages=(*chat.messages, reply, *following))


def _returns_reasoning(history: Sequence[Message], reply: Message, usually: bool) -> bool:
    """Guess whether the client will send this reply's reasoning back, from what it did with earlier replies.

    Some clients do so only for replies with tool calls, so only replies of the same kind are looked at.
    """
    alike = [message for message in history if message.role == "assistant" and bool(message.calls) == bool(reply.calls)]
    if not alike:
        return usually
    return any(message.reasoning or message.content.startswith("<think>") for message in alike)


def next_turn_job(
    job: Job, generated: Sequence[int], rendered: Job, texts: Sequence[bytes], *, rewinds: bool
) -> Job | None:
    """Return the job that evaluates the next prompt up to the reply's end, or None if the cache has that already.

    `job` is the finished turn, and `generated` its reply. `rendered` is the job for the conversation from `sent_back`.
    `texts` has the text of each token. A model that `rewinds` can go on from any cached token, and any other only from
    the last.
    """
    asked = len(job.boundaries)
    end = _known_length(rendered, rendered.boundaries[asked], texts)
    prompt = rendered.prompt[: 4 * end]
    # A reply's last token is never evaluated.
    held = job.prompt + array("i", generated[:-1]).tobytes()
    if rewinds:
        is_cached = held.startswith(prompt[: -4 * _NEGLIGIBLE])
    else:
        is_cached = prompt.startswith(held) and len(prompt) - len(held) <= 4 * _NEGLIGIBLE
    if is_cached:
        return None
    return Job(
        choice=0,
        prompt=prompt,
        params=SamplingParams(),
        seed=0,
        # To the cache, this is the same turn with another reply.
        boundaries=rendered.boundaries[:asked],
        hint=job.hint,
        tenant=job.tenant,
        media=tuple(chunk for chunk in rendered.media if chunk.end <= end),
        adapters=job.adapters,
        share=replace(job.share, priority=_PRIORITY, backfill=True),
        purpose="next_turn",
        follows=job.prompt,
        retain=job.retain,
        memory_only=job.memory_only,
        sender=job.sender,
    )


def _known_length(rendered: Job, reply_end: int, texts: Sequence[bytes]) -> int:
    """How many of the tokens do not depend on what is still to be written.

    That is up to the reply's end, whatever role speaks next. But a template may close the reply with no control token,
    so that its end is not known, or write much between the two messages. Then it is up to the placeholder.
    """
    pieces = [texts[token] if token >= 0 else b"" for token in rendered.tokens[reply_end:]]
    offset = b"".join(pieces).find(_PLACEHOLDER.encode())
    between = bisect_right(list(itertools.accumulate(map(len, pieces))), offset)
    # The real text may merge with the token before it.
    return reply_end + between - 1 if between > _HEADER else reply_end


def goes_on_from(later: Sequence[Message], earlier: Sequence[Message]) -> bool:
    """Whether a conversation repeats all of an earlier one, and so is its next turn or asks for another reply."""
    pairs = zip(later, earlier, strict=False)
    return len(later) >= len(earlier) and all(new.content == old.content for new, old in pairs)
