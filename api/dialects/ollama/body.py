"""The requests of /api/chat and /api/generate."""

import dataclasses
import itertools
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, Self

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from actors.front.models.loaded import Jobs, LoadedModel
from api.dialects.base import Exchange, Preparer, Reply, note_ignored
from api.dialects.conversation import ConversationBody, thinking_at
from api.dialects.history import past_call
from api.dialects.ollama.common import CommonFields, EmptyList
from api.dialects.ollama.fitting import fit_chat, fit_prompt
from api.dialects.ollama.reply import ChatReply, GenerateReply, RawReply
from api.dialects.parts import PartReader
from api.dialects.references import PromptWithFiles, reference_in
from api.dialects.tools import ToolName, make_tool
from api.dialects.wire import Json, typed
from runtime.errors import RequestError
from runtime.models.ollama.templates import GoTemplate, read_template
from runtime.request.files import holding
from runtime.request.media import Piece
from runtime.request.params import INT32_MAX
from runtime.request.prompts import Conversation, Infill, Message, Prompt, RawPrompt, Request, Tool, ToolCall
from runtime.request.spellings import UNSUPPORTED
from runtime.settings.schema import Limits

_Role = Literal["system", "user", "assistant", "tool"]

# Ollama takes any role. One that is not here is given to the model as the user's.
_ROLES: dict[str, _Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "bot"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython"), "tool"),
}
# Granite's templates read a message of this role as a switch, such as `thinking`.
_CONTROL = "control"
_PICTURE_MARKER = re.compile(r"\[img-([0-9]{1,6})\]")


class OllamaBody(ConversationBody, kw_only=True):
    dialect = "ollama"
    several_choices = False
    has_heartbeats = False

    stream: bool = True
    format: Json | str | EmptyList = ""
    think: bool | Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    keep_alive: float | str | None = None
    truncate: bool = True
    shift: bool | None = None
    debug_render_only: bool = field(default=False, name="_debug_render_only")

    @classmethod
    def read(cls, sent: Json) -> tuple[Self, Json]:
        """The engine's parameters are in `options`. Fields that other dialects refuse are ignored, as in Ollama."""
        body, common = typed(sent, cls), typed(sent, CommonFields)
        for name in sent.keys() & UNSUPPORTED:
            note_ignored("a field of another API", name)
        names = sent.keys() - UNSUPPORTED.keys() - set(CommonFields.__struct_fields__)
        return body, {name: sent[name] for name in names} | common.parameters()

    @property
    def empty(self) -> bool:
        """Such a request only loads its model, or unloads it."""
        raise NotImplementedError

    @property
    def thinking(self) -> bool | None:
        return thinking_at(self.think) if isinstance(self.think, str) else self.think

    @property
    def may_cut(self) -> bool:
        """Whether a part of a turn may be left out. As in Ollama, `shift: false` still lets whole turns go."""
        return self.truncate and self.shift is not False

    def idle_seconds(self) -> float | None:
        return CommonFields(keep_alive=self.keep_alive).idle_seconds()

    def for_model(self, model: LoadedModel) -> Self:
        # Apps match on "does not support thinking", and ask again without.
        if self.thinking and model.chat.reasoning_syntax is None:
            raise RequestError(f'"{self.model or model.name}" does not support thinking', param="think")
        if self.shift not in (None, model.settings.engine.context_shift):
            note_ignored("what a request says of a reply that fills the context; --context-shift decides here", "shift")
        return self

    def implied(self) -> Json:
        if self.debug_render_only:
            raise RequestError("`_debug_render_only` is not supported: use /apply-template", param="_debug_render_only")
        if self.format in ("", []):
            return super().implied()
        if isinstance(self.format, str) and self.format != "json":
            raise RequestError('`format` takes "json" or a JSON schema', param="format")
        return {"json_schema": self.format if isinstance(self.format, dict) else {"type": "object"}}

    def _as_named(self, exchange: Exchange) -> Exchange:
        """A reply names the model as the request did."""
        return dataclasses.replace(exchange, model=self.model or exchange.model)

    def _conversation(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> Conversation:
        return Conversation(
            messages=tuple(messages),
            tools=tuple(tools),
            thinking=self.thinking,
            effort=self.think if isinstance(self.think, str) else None,
        )


class Invocation(Struct):
    name: str
    arguments: Any = None


class PastCall(Struct):
    function: Invocation
    id: str | None = None


class Definition(Struct):
    name: ToolName
    description: str | None = None
    parameters: Json | EmptyList | None = None
    strict: bool | None = None


class ChatTool(Struct):
    """Its `type` is not read, since Ollama takes any."""

    function: Definition

    def translate(self) -> Tool:
        """Clients in Go send an empty value for each field of the schema that nobody set."""
        given = self.function
        schema = {key: value for key, value in dict(given.parameters or {}).items() if value not in (None, "")}
        if schema:
            schema = {"type": "object"} | schema | {"properties": schema.get("properties") or {}}
        return make_tool(given.name, given.description, schema, given.strict)


class ChatMessage(Struct):
    role: str = ""
    content: Any = None
    thinking: str | None = None
    images: list[str] | None = None
    tool_calls: list[PastCall] | None = None
    tool_name: str | None = None
    tool_call_id: str | None = None
    # OpenAI's word for `tool_name`, which Ollama's own examples used before there was one.
    name: str | None = None


class ChatBody(OllamaBody, kw_only=True):
    messages: list[ChatMessage] = field(default_factory=list)
    tools: list[ChatTool] = field(default_factory=list)

    @property
    def empty(self) -> bool:
        return not self.messages

    def translate(self) -> Conversation:
        chat = self._conversation(list(self._history()), [tool.translate() for tool in self.tools])
        for message in self.messages:
            if message.role.lower() != _CONTROL:
                continue
            if message.content == "thinking":
                chat = replace(chat, thinking=self.thinking is not False)
            else:
                note_ignored("a message that only a Go template reads", _CONTROL)
        return chat

    async def prepare(self, request: Request, preparer: Preparer) -> tuple[Request, Jobs]:
        if self.truncate:
            return await fit_chat(request, preparer, may_cut=self.may_cut)
        return await super().prepare(request, preparer)

    def reply(self, exchange: Exchange) -> Reply:
        return ChatReply(self._as_named(exchange))

    def _history(self) -> Iterator[Message]:
        """Calls often have no ids. A result then goes with the first unanswered call of its `tool_name`."""
        roles = {at: _role(given.role) for at, given in enumerate(self.messages) if given.role.lower() != _CONTROL}
        numbers = itertools.count()
        unanswered: defaultdict[str, deque[str]] = defaultdict(deque)
        for index, role in roles.items():
            given, place = self.messages[index], f"messages[{index}]"
            name = (given.tool_name or given.name or "") if role == "tool" else ""
            calls = tuple(_call(call, next(numbers)) for call in given.tool_calls or () if role == "assistant")
            if calls:
                unanswered.clear()
            for call in calls:
                unanswered[call.name].append(call.id)
            call_id = given.tool_call_id or (unanswered[name].popleft() if unanswered[name] else "")
            pictures = _pictures(given.images or (), f"{place}.images")
            if pictures and role == "assistant":
                note_ignored("content that is not text", "image")
                pictures = []
            reader = PartReader(assistant=role == "assistant", place=f"{place}.content")
            message = Message(role, "", given.thinking or "", calls, call_id, name, place=place)
            yield holding(message, [*pictures, *reader.pieces(given.content)])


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

    def for_model(self, model: LoadedModel) -> Self:
        """Return this body with the Go template that the model has for it, if it needs one and gives none itself."""
        super().for_model(model)
        settings, chat_template = model.settings, model.chat.source
        # Some apps send back the template that /api/show gave them.
        given = "" if self.template == chat_template else self.template
        if self.raw or given:
            return replace(self, template=given)
        source = settings.modelfile.generate_template if settings.modelfile else ""
        if self.suffix:
            source = source or chat_template
            template = read_template(source)
            source = source if template and template.takes_suffix else ""
        if not source:
            return replace(self, template="")
        return replace(self, template=source, system=self.system or settings.chat.system_prompt or "")

    def prompts(self, limits: Limits) -> tuple[Prompt, ...]:
        if self.raw:
            for name in ("template", "system", "context"):
                if getattr(self, name):
                    raise RequestError(f"`{name}` cannot go with `raw`", param=name)
            self._leave_out("a raw prompt", "suffix")
            return (self._raw_prompt(self.prompt),)
        if self.template:
            return (self._raw_prompt(self._filled(self._go_template(limits))),)
        if self.suffix:
            self._leave_out("a prompt with a suffix", "system", "images")
            return (Infill(RawPrompt((self.prompt,)), RawPrompt((self.suffix,)), RawPrompt(())),)
        return super().prompts(limits)

    def translate(self) -> Conversation:
        asked = holding(Message("user", place="prompt"), [*_pictures(self.images, "images"), self.prompt])
        return self._conversation([Message("system", self.system, place="system"), asked] if self.system else [asked])

    async def prepare(self, request: Request, preparer: Preparer) -> tuple[Request, Jobs]:
        return await fit_prompt(request, self.context, preparer, may_cut=self.may_cut)

    def reply(self, exchange: Exchange) -> Reply:
        return (RawReply if self.raw else GenerateReply)(self._as_named(exchange))

    def _go_template(self, limits: Limits) -> GoTemplate:
        if not (template := read_template(self.template)):
            message = (
                "`template` may use only `if`, `.System`, `.Prompt`, `.Suffix` and `.Response`; "
                "send the whole prompt with `raw`"
            )
            raise RequestError(message, param="template")
        for name in ("system", "prompt", "suffix"):
            if len(getattr(self, name)) * self.template.count(f".{name.title()}") > limits.max_template_output:
                message = f"`template` would write over {limits.max_template_output} characters (--max-template-output)"
                raise RequestError(message, param="template")
        return template

    def _filled(self, template: GoTemplate) -> str:
        if not template.takes_system:
            self._leave_out("its template", "system")
        if not template.takes_suffix:
            self._leave_out("its template", "suffix")
        placed = set(map(int, _PICTURE_MARKER.findall(self.prompt)))
        markers = "".join(f"[img-{at}]" for at in range(len(self.images)) if at not in placed)
        return template.open_turn(markers + self.prompt, system=self.system, suffix=self.suffix)

    def _leave_out(self, where: str, *names: str) -> None:
        for name in names:
            if getattr(self, name):
                note_ignored(f"a field that has no place in {where}", name)

    def _raw_prompt(self, prompt: str) -> RawPrompt:
        """`[img-0]` stands for the first picture. Those that the prompt does not place come before it."""
        if not self.images:
            return RawPrompt((prompt,))
        unplaced = dict(enumerate(_pictures(self.images, "images")))
        pieces: list[Piece] = []
        for index, text in enumerate(_PICTURE_MARKER.split(prompt)):
            if index % 2 and int(text) not in unplaced:
                message = f"`[img-{text}]` names none of the {len(self.images)} `images`, or stands twice"
                raise RequestError(message, param="prompt")
            pieces.append(unplaced.pop(int(text)) if index % 2 else text)
        return PromptWithFiles((*unplaced.values(), *filter(None, pieces)))


def _role(given: str) -> _Role:
    if given.lower() not in _ROLES:
        note_ignored("an unknown role, whose message counts as the user's", given)
    return _ROLES.get(given.lower(), "user")


def _call(call: PastCall, number: int) -> ToolCall:
    return past_call(call.id or f"call_{number}", call.function.name, call.function.arguments or {})


def _pictures(sources: Sequence[str], place: str) -> list[Piece]:
    return [reference_in({"data": data}, "image", f"{place}[{at}]") for at, data in enumerate(sources)]
