"""Has each call to a strict tool checked against its whole schema, since a grammar cannot say every keyword."""

from collections import deque
from collections.abc import Sequence

from runtime.errors import RequestError
from runtime.generation.remote_matcher import MatcherChannel
from runtime.request.events import Arguments, CallStart, Part
from runtime.request.prompts import Tool
from runtime.request.tasks import CheckCall


class CallChecks:
    """The worker that follows the reply's grammar does the checking, so call `ready` only once that has answered."""

    def __init__(self, tools: Sequence[Tool], channel: MatcherChannel) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._channel = channel
        self._open: _OpenCall | None = None
        self._unchecked: deque[_OpenCall] = deque()
        self._asked = False

    def take(self, parts: Sequence[Part]) -> bool:
        """Return whether these parts finish a strict call. They must then not be sent until `ready` is true."""
        for part in parts:
            if isinstance(part, CallStart):
                tool = self._tools.get(part.name)
                self._open = _OpenCall(tool) if tool else None
            elif isinstance(part, Arguments) and self._open and self._open.add(part.text):
                self._unchecked.append(self._open)
                self._open = None
        return bool(self._unchecked)

    def ready(self) -> bool:
        """Whether every finished call is known to fit. Raises RequestError for one that does not."""
        while self._unchecked:
            call = self._unchecked[0]
            if not self._asked:
                self._channel.ask(CheckCall(call.tool.parameters, "".join(call.fragments)))
                self._asked = True
            if not (verdict := self._channel.answer()):
                return False
            if verdict.error:
                message = f"the model's call to the strict tool {call.tool.name!r} {verdict.error}"
                raise RequestError(message, param="tools")
            self._asked = False
            self._unchecked.popleft()
        return True


def call_checks(tools: Sequence[Tool], channel: MatcherChannel) -> CallChecks | None:
    strict = [tool for tool in tools if tool.strict and not tool.grammar]
    return CallChecks(strict, channel) if strict else None


class _OpenCall:
    """Collects a call's arguments, which are a JSON object."""

    def __init__(self, tool: Tool) -> None:
        self.tool = tool
        self.fragments: list[str] = []
        self._depth = 0
        self._quoted = False
        self._escaped = False

    def add(self, fragment: str) -> bool:
        """Return whether the object is whole."""
        self.fragments.append(fragment)
        for sign in fragment:
            if self._escaped:
                self._escaped = False
            elif sign == '"':
                self._quoted = not self._quoted
            elif self._quoted:
                self._escaped = sign == "\\"
            elif sign in "{}":
                self._depth += 1 if sign == "{" else -1
        return self._depth == 0 and "}" in fragment
