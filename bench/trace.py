"""Traces of requests: recorded conversations, and a seeded one with agents, chats and prompts that never come back."""

import functools
import json
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tests.support.recital import letters

AGENTS, CHATS, ONE_OFFS, SECONDS = 8, 24, 80, 1800
# A recorded block of 64 tokens is played as this many, and a conversation starts so long after the one before.
BLOCK_TOKENS, SECONDS_APART = 8, 20
TOOLS = [{"type": "function", "function": {"name": "run", "parameters": {"type": "object"}}}]

# Ends a message so that the echo model replies with a text.
Cue = Callable[[str], str]


class Turn(NamedTuple):
    at: float
    messages: list[dict[str, Any]]
    tools: bool
    reply: str


def recorded(path: Path) -> list[str]:
    """The prompts of a file's conversations, in the order of their times.

    Each line is a conversation, such as `{"requests": [{"t": 17.0, "blocks": [[1, 329]]}]}`. `t` is a request's time in
    seconds. `blocks` has its prompt's `hash_ids`, as kv-cache-tester records them, in half-open ranges.
    """

    @functools.cache
    def text(conversation: int, block: int) -> str:
        return letters(f"{conversation} {block}", BLOCK_TOKENS)

    timed = []
    for number, line in enumerate(path.read_text().splitlines()):
        for request in json.loads(line)["requests"]:
            prompt = "".join(text(number, block) for start, end in request["blocks"] for block in range(start, end))
            timed.append((number * SECONDS_APART + request["t"], prompt))
    return [prompt for _, prompt in sorted(timed, key=lambda request: request[0])]


def trace(seed: int, cue: Cue) -> list[Turn]:
    rng = random.Random(seed)

    def text(least: int, most: int) -> str:
        return letters(rng.random(), rng.randint(least, most))

    def converse(at: float, system: str, turns: int, *, tools: bool, delegates: bool = False) -> Iterator[Turn]:
        history: list[dict[str, Any]] = [{"role": "system", "content": system}]
        asking: dict[str, Any] = {"role": "user"}
        for turn in range(turns):
            calls = tools and turn < turns - 1 and rng.random() < 0.88
            call = {"name": "run", "arguments": {"x": text(8, 16)}}
            reply = f"<tool_call>\n{json.dumps(call)}\n</tool_call>" if calls else text(20, 60)
            history.append(asking | {"content": text(10, 300) + cue(reply)})
            yield Turn(at, history[:], tools, reply)
            at += rng.uniform(2, 6)
            if not calls:
                history.append({"role": "assistant", "content": reply})
                asking, at = {"role": "user"}, at + rng.lognormvariate(3.5, 1)
                continue
            function = {"name": "run", "arguments": json.dumps(call["arguments"])}
            history.append({"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]})
            asking, at = {"role": "tool", "tool_call_id": "c"}, at + rng.lognormvariate(0.7, 1.3)
            if delegates and rng.random() < 0.06:
                for inner in converse(at, helper, rng.randint(4, 10), tools=True):
                    at = inner.at + 4
                    yield inner

    agent, helper, assistant = text(2000, 2000), text(1000, 1000), text(300, 300)
    turns: list[Turn] = []
    for _ in range(AGENTS):
        turns += converse(rng.uniform(0, SECONDS / 2), agent, rng.randint(35, 45), tools=True, delegates=True)
    for _ in range(CHATS):
        turns += converse(rng.uniform(0, SECONDS * 0.8), assistant, rng.randint(2, 8), tools=False)
    for _ in range(ONE_OFFS):
        turns += converse(rng.uniform(0, SECONDS), text(500, 3000), 1, tools=False)
    return sorted(turns, key=lambda turn: turn.at)
