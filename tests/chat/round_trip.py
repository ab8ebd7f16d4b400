"""The round trip over llama.cpp's chat templates: write a tool call into a history, and read it back.

python -m tests.chat.round_trip
"""

import json
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from runtime.chat.detect import shared_header
from runtime.chat.format import ChatFormat
from runtime.chat.reply_start import find_lead
from runtime.errors import RequestError
from runtime.llama.vocabulary import Vocabulary
from runtime.logs import configure_logs
from runtime.output.parser import OutputParser
from runtime.request.events import Arguments, CallStart
from runtime.request.prompts import Conversation, Message, Tool, ToolCall
from runtime.settings.schema import ChatSettings, Limits, LogSettings
from tests.support import echo
from tests.support.upstream import llama_cpp_source

NOT_FOR_CHAT = re.compile("-tts|-ASR|translate")
PROPERTIES = {
    "city": {"type": "string", "description": "Where to go"},
    "code": {"type": "string", "description": "A postal code"},
    "nights": {"type": "integer", "description": "How long"},
    "budget": {"type": "number", "description": "The most to spend"},
    "flexible": {"type": "boolean", "description": "Whether the dates may move"},
    "sights": {"type": "array", "items": {"type": "string"}, "description": "What to see"},
    "room": {"type": "object", "properties": {"beds": {"type": "integer"}}, "description": "The room"},
}
TOOL = Tool("book_trip", "Books a journey", {"type": "object", "properties": PROPERTIES, "required": ["city"]})
ARGUMENTS = {
    "city": 'Zürich, the "old" town <3',
    "code": "8001",
    "nights": 3,
    "budget": 99.5,
    "flexible": True,
    "sights": ["lake", "zoo"],
    "room": {"beds": 2},
}
QUESTION = Message("user", "Plan my holiday")


class Outcome(NamedTuple):
    """`way` is native where the template writes the call, and fallback where slotwise does."""

    way: str
    syntax: str
    fault: str | None


def chat_templates() -> list[Path]:
    folder = llama_cpp_source() / "models" / "templates"
    return sorted(path for path in folder.glob("*.jinja") if not NOT_FOR_CHAT.search(path.stem))


def read_back(chat: ChatFormat, arguments: dict[str, Any]) -> list[tuple[str, Any]]:
    """The calls that the parser finds in an assistant's turn, as the prompt of a later turn has it."""
    call = Message("assistant", calls=(ToolCall("toolu_01A", TOOL.name, json.dumps(arguments)),))
    asking = Conversation(messages=(QUESTION,), tools=(TOOL,))
    first = chat.render(asking)
    later = chat.render(replace(asking, messages=(QUESTION, call), add_generation_prompt=False, continue_final=False))
    opening, turn = (prompt.text.rpartition(QUESTION.content)[2] for prompt in (first, later))
    header = shared_header(turn, opening)
    parser = OutputParser(replace(first.output, lead=find_lead(header, first.output)))
    calls: list[list[str]] = []
    for part in [part for char in turn[len(header) :] for part in parser.feed(char)] + parser.finish(cut=False):
        if isinstance(part, CallStart):
            calls.append([part.name, ""])
        elif isinstance(part, Arguments):
            calls[-1][1] += part.text
    return [(name, json.loads(text)) for name, text in calls]


def find_fault(chat: ChatFormat) -> str | None:
    call = Message("assistant", calls=(ToolCall("toolu_01A", TOOL.name, json.dumps(ARGUMENTS)),))
    result = Message("tool", "Reference 7731", call_id="toolu_01A")
    prompt = chat.render(Conversation(messages=(QUESTION, call, result), tools=(TOOL,))).text
    for words in (TOOL.description, "8001", result.content):
        if words not in prompt:
            return f"the prompt lacks {words!r}"
    calls = read_back(chat, ARGUMENTS)
    return None if calls == [(TOOL.name, ARGUMENTS)] else f"read back {calls}"


def round_trip(chat: ChatFormat) -> Outcome:
    way = "native" if chat.capabilities["supports_tool_calls"] else "fallback"
    try:
        return Outcome(way, chat.tool_syntax, find_fault(chat))
    except RequestError as error:
        return Outcome(way, chat.tool_syntax, error.message)


def main() -> None:
    configure_logs(LogSettings())
    with tempfile.TemporaryDirectory() as folder:
        echo.write(f"{folder}/echo.gguf")
        vocabulary = Vocabulary.load(Path(folder, "echo.gguf"))
    counts: Counter[str] = Counter()
    for path in chat_templates():
        way, syntax, fault = round_trip(ChatFormat(vocabulary, ChatSettings(chat_template_file=str(path)), Limits()))
        counts["failed" if fault else way] += 1
        print(f"{path.stem:52} {way:9} {syntax:16} {fault or 'ok'}")
    print(f"\nOf {counts.total()}: {counts['native']} native, {counts['fallback']} fallback, {counts['failed']} failed")


if __name__ == "__main__":
    main()
