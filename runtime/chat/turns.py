"""A client's messages, made ready for a template: shielded, marked, and with each result tied to its call."""

import itertools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from runtime.chat.marks import Shield, file_mark, mark_end
from runtime.request.prompts import Message, Tool

# From the client's id, the tool's name and the number of calls before this one. Appending turns changes none of them.
ID_STYLES: dict[str, Callable[[str, str, int], str]] = {
    "given": lambda given, name, number: given or f"call_{number}",
    "nine characters": lambda given, name, number: f"call{number:05x}",
    "named": lambda given, name, number: f"functions.{name}:{number}",
}


class TurnCall(Struct, frozen=True):
    """`arguments` is text only where the client's is no JSON object."""

    id: str
    name: str
    arguments: dict[str, Any] | str


class Turn(Struct, frozen=True):
    """A tool's result has the `call` that it answers, if the history holds that."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    reasoning: str = ""
    calls: tuple[TurnCall, ...] = ()
    call: TurnCall | None = None
    name: str = ""


class _Waiting:
    """The calls of one turn that have no result yet, each with the id that the client gave it."""

    def __init__(self, calls: Sequence[tuple[str, TurnCall]]) -> None:
        self._calls = OrderedDict(enumerate(calls))
        self._places: defaultdict[str, deque[int]] = defaultdict(deque)
        for place, (given, _) in enumerate(calls):
            self._places[given].append(place)

    def take(self, given: str) -> TurnCall | None:
        if not self._calls:
            return None
        if not self._places[given]:
            # Some clients send no ids, or other ids than the calls had.
            given = next(iter(self._calls.values()))[0]
        return self._calls.pop(self._places[given].popleft())[1]


def read_turns(messages: Sequence[Message], shield: Shield, id_style: str) -> list[Turn]:
    turns = []
    waiting = _Waiting([])
    count, files = 0, itertools.count()
    for index, message in enumerate(messages):
        content = mark_end(_content(message, shield, files), index)
        turn = Turn(message.role, content, shield.text(message.reasoning), name=shield.text(message.name))
        if message.calls:
            calls = []
            for call in message.calls:
                name = shield.text(call.name)
                call_id = ID_STYLES[id_style](shield.text(call.id), name, count)
                calls.append((call.id, TurnCall(call_id, name, _arguments(call.arguments, shield))))
                count += 1
            turn, waiting = replace(turn, calls=tuple(call for _, call in calls)), _Waiting(calls)
        elif message.role == "tool":
            turn = replace(turn, call=waiting.take(message.call_id))
        turns.append(turn)
    return turns


def read_tools(tools: Sequence[Tool], shield: Shield) -> list[dict[str, Any]]:
    return [
        {
            "type": "function",
            "function": {
                "name": shield.text(tool.name),
                "description": shield.text(tool.description),
                "parameters": shield.value(tool.parameters) or {"type": "object", "properties": {}},
            },
        }
        for tool in tools
    ]


def split_reasoning(message: Message, tags: Sequence[tuple[str, str]]) -> Message:
    """Move a leading block between one of the pairs of `tags` out of an assistant's text. It need not be closed."""
    if message.role == "assistant":
        text = message.content.lstrip()
        for start, end in tags:
            if text.startswith(start):
                thought, _, answer = text.removeprefix(start).partition(end)
                return replace(message, content=answer.lstrip(), reasoning=message.reasoning or thought.strip())
    return message


def _content(message: Message, shield: Shield, files: Iterator[int]) -> str:
    """Each file is a mark in the text, so it goes wherever a template or a change of shape puts that text."""
    cuts = [0, *(attachment.offset for attachment in message.attachments), len(message.content)]
    first, *rest = (shield.text(message.content[start:end]) for start, end in itertools.pairwise(cuts))
    return first + "".join(file_mark(next(files)) + text for text in rest)


def _arguments(text: str, shield: Shield) -> dict[str, Any] | str:
    try:
        parsed: dict[str, Any] = shield.value(msgspec.json.decode(text.strip() or "{}", type=dict))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return shield.text(text)
    return parsed
