"""The requests of /api/chat and /api/generate."""

import itertools
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from api.dialects.base import note_ignored
from api.dialects.chat import ChatTool
from api.dialects.conversation import ConversationBody, thinking_at
from api.dialects.history import newest_input, past_call
from api.dialects.references import Piece, PromptWithFiles, holding, reference_in
from api.dialects.wire import Json
from runtime.errors import RequestError
from runtime.models.ollama.modelfile import ONLY_PROMPT
from runtime.request.params import INT32_MAX
from runtime.request.prompts import Conversation, Infill, Message, Prompt, RawPrompt, ToolCall
from runtime.settings.schema import Limits

_ROLES: dict[str, Literal["system", "user", "assistant", "tool"]] = {
    "system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool",
}  # fmt: skip
_PICTURE_MARKER = re.compile(r"\[img-([0-9]{1,6})\]")


class OllamaBody(ConversationBody, kw_only=True):
    """`Common` has the fields about the model and its `options`."""

    dialect = "ollama"
    several_choices = False

    stream: bool = True
    format: Json | str = ""
    think: bool | Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    truncate: bool = False
    shift: bool | None = None
    debug_render_only: bool = field(default=False, name="_debug_render_only")

    @property
    def empty(self) -> bool:
        """Such a request only loads its model, or unloads it."""
        raise NotImplementedError

    @property
    def thinking(self) -> bool | None:
        return thinking_at(self.think) if isinstance(self.think, str) else self.think

    def implied(self) -> Json:
        if self.debug_render_only:
            raise RequestError("`_debug_render_only` is not supported: use /apply-template", param="_debug_render_only")
        if self.format == "":
            return super().implied()
        if isinstance(self.format, str) and self.format != "json":
            raise RequestError('`format` takes "json" or a JSON schema', param="format")
        return {"json_schema": self.format if isinstance(self.format, dict) else {"type": "object"}}

    def _conversation(self, messages: Sequence[Message], tools: Sequence[ChatTool] = ()) -> Conversation:
        return Conversation(
            messages=tuple(messages),
            tools=tuple(tool.translate() for tool in tools),
            thinking=self.thinking,
            effort=self.think if isinstance(self.think, str) else None,
        )


class Invocation(Struct):
    name: str
    arguments: Any = None


class PastCall(Struct):
    function: Invocation
    id: str | None = None


class ChatMessage(Struct):
    role: str
    content: str | None = None
    thinking: str | None = None
    images: list[str] | None = None
    tool_calls: list[PastCall] | None = None
    tool_name: str | None = None
    tool_call_id: str | None = None


class ChatBody(OllamaBody, kw_only=True):
    messages: list[ChatMessage] = field(default_factory=list)
    tools: list[ChatTool] = field(default_factory=list)

    @property
    def empty(self) -> bool:
        return not self.messages

    def translate(self) -> Conversation:
        return self._conversation(list(self._history()), self.tools)

    def _history(self) -> Iterator[Message]:
        """Calls often have no ids. A result then goes with the first unanswered call of its `tool_name`."""
        newest, numbers = newest_input([message.role.lower() for message in self.messages]), itertools.count()
        unanswered: defaultdict[str, deque[str]] = defaultdict(deque)
        for index, given in enumerate(self.messages):
            place, name = f"messages[{index}]", given.tool_name or ""
            if not (role := _ROLES.get(given.role.lower())):
                raise RequestError(f"`{place}.role` takes system, user, assistant or tool", param=f"{place}.role")
            calls = tuple(_call(call, next(numbers)) for call in given.tool_calls or () if role == "assistant")
            if calls:
                unanswered.clear()
            for call in calls:
                unanswered[call.name].append(call.id)
            call_id = given.tool_call_id or (unanswered[name].popleft() if unanswered[name] else "")
            pictures = _pictures(given.images or (), f"{place}.images", strict=index == newest)
            if pictures and role == "assistant":
                note_ignored("content that is not text", "image")
                pictures = []
            message = Message(role, "", given.thinking or "", calls, call_id, name, place=place)
            yield holding(message, [*pictures, given.content or ""])


class GenerateBody(OllamaBody, kw_only=True):
    prompt: str = ""
    suffix: str = ""
    system: str = ""
    template: str = ""
    raw: bool = False
    images: list[str] = field(default_factory=list)
    context: list[Annotated[int, Meta(ge=0, le=INT32_MAX)]] = field(default_factory=list)

    @property
    def empty(self) -> bool:
        return not (self.prompt or self.suffix or self.images)

    def prompts(self, limits: Limits) -> tuple[Prompt, ...]:
        if self.template and not ONLY_PROMPT.fullmatch(self.template):
            message = "`template` is not supported: slotwise runs no Go template; send the whole prompt with `raw`"
            raise RequestError(message, param="template")
        if self.raw or self.template:
            # Only `raw` forbids a `context`, since only a raw reply has none.
            self._refuse("raw" if self.raw else "template", "system", "suffix", *["context"] * self.raw)
            return (self._raw_prompt(),)
        if self.suffix:
            self._refuse("suffix", "system", "images", "context")
            return (Infill(RawPrompt((self.prompt,)), RawPrompt((self.suffix,)), RawPrompt(())),)
        return super().prompts(limits)

    def translate(self) -> Conversation:
        asked = holding(Message("user", place="prompt"), [*_pictures(self.images, "images", strict=True), self.prompt])
        return self._conversation([Message("system", self.system, place="system"), asked] if self.system else [asked])

    def _refuse(self, given: str, *others: str) -> None:
        for other in others:
            if getattr(self, other):
                raise RequestError(f"`{other}` cannot go with `{given}`", param=other)

    def _raw_prompt(self) -> RawPrompt:
        """`[img-0]` stands for the first picture. Those that the prompt does not place come before it."""
        if not self.images:
            return RawPrompt((self.prompt,))
        unplaced = dict(enumerate(_pictures(self.images, "images", strict=True)))
        pieces: list[Piece] = []
        for index, text in enumerate(_PICTURE_MARKER.split(self.prompt)):
            if index % 2 and int(text) not in unplaced:
                message = f"`[img-{text}]` names none of the {len(self.images)} `images`, or stands twice"
                raise RequestError(message, param="prompt")
            pieces.append(unplaced.pop(int(text)) if index % 2 else text)
        return PromptWithFiles((*unplaced.values(), *filter(None, pieces)))


def _call(call: PastCall, number: int) -> ToolCall:
    return past_call(call.id or f"call_{number}", call.function.name, call.function.arguments)


def _pictures(sources: Sequence[str], place: str, *, strict: bool) -> list[Piece]:
    return [reference_in({"data": data}, "image", f"{place}[{at}]", strict=strict) for at, data in enumerate(sources)]
