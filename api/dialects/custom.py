"""OpenAI's custom tools, which take raw text. The model sees one as a function of one string."""

import json
import re

from api.dialects.tools import with_remark
from api.dialects.wire import Json, encode
from runtime.errors import RequestError
from runtime.request.prompts import InputGrammar, Tool

_ONE_STRING = {
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "required": ["input"],
    "additionalProperties": False,
}
_STRING_START = re.compile(r'\s*\{\s*"input"\s*:\s*"')
_LONGEST_START = 256
# Stops at the closing quote, in an unfinished escape, and before a high surrogate whose partner may yet come.
_DECIDED = re.compile(
    r'(?:[^"\\]+|\\["\\/bfnrt]|\\u(?![dD][89abAB])[0-9a-fA-F]{4}'
    r"|\\u[0-9a-fA-F]{4}(?=[^\\]|\\[^u]|\\u[0-9a-fA-F]{4}))*+"
)


def custom_tool(name: str, description: str | None, form: Json | None) -> Tool:
    grammar = _grammar(form)
    tool = Tool(name, description or "", _ONE_STRING, grammar=grammar)
    if grammar is None:
        return tool
    return with_remark(tool, f"The input must follow this {grammar.syntax} grammar:\n{grammar.definition}")


def _grammar(form: Json | None) -> InputGrammar | None:
    match form:
        case {"grammar": dict(nested)}:
            return _grammar(nested)
        case {"syntax": "lark" | "regex" as syntax, "definition": str(definition)}:
            return InputGrammar(syntax, definition)
    if form and form.get("type") != "text":
        message = "A custom tool's `format` takes the type `text`, or a `definition` whose `syntax` is lark or regex"
        raise RequestError(message, param="tools")
    return None


def custom_input(arguments: Json) -> str:
    """The raw text in a whole call. Arguments that are not one string go as they are, for the client to refuse."""
    text = next(iter(arguments.values())) if len(arguments) == 1 else None
    return text if isinstance(text, str) else encode(arguments).decode()


class CustomInput:
    """Takes a custom tool's raw text out of the arguments `{"input": "..."}`, fragment by fragment."""

    def __init__(self) -> None:
        self._held = ""
        self._state = "before"

    def feed(self, fragment: str) -> str:
        if self._state == "after":
            return ""
        self._held += fragment
        if self._state == "before":
            if not (start := _STRING_START.match(self._held)):
                self._state = "after" if len(self._held) > _LONGEST_START else "before"
                return ""
            self._held, self._state = self._held[start.end() :], "inside"
        decided = _DECIDED.match(self._held)
        assert decided is not None
        self._held = self._held[decided.end() :]
        if self._held.startswith('"'):
            self._state = "after"
        text: str = json.loads(f'"{decided[0]}"', strict=False)
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
