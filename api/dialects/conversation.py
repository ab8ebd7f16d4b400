"""What the three chat dialects have in common: content parts, tools, and the switches for the template."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, structs

from api.dialects.base import Body, check_limit
from api.dialects.wire import Json, encode
from runtime.errors import RequestError
from runtime.request.prompts import Conversation, Message, Prompt, Tool, ToolChoice
from runtime.settings.schema import Limits

ToolName = Annotated[str, Meta(min_length=1, max_length=256)]

_TEXT_PARTS = {"text", "input_text", "output_text", "reasoning_text", "summary_text"}
_MEDIA = ("image", "audio", "video", "file", "document")


class Part(Struct, kw_only=True):
    """One part of a message's content, in any of the dialects."""

    type: str | None = None
    text: str | None = None
    refusal: str | None = None
    name: str | None = None
    tool_name: str | None = None
    source: Any = None
    content: "Content" = None


Content = str | Part | list[str | Part] | None


def text_of(content: Content, *, fresh: bool = False) -> str:
    """Content as text. What is not text is refused in `fresh` input, and elsewhere only mentioned.

    Clients send the history again with every turn, so refusing an old picture would end the conversation for good.
    """
    if isinstance(content, list):
        return "\n".join(filter(None, (text_of(part, fresh=fresh) for part in content)))
    return _part_text(content, fresh=fresh) if isinstance(content, Part) else content or ""


def _part_text(part: Part, *, fresh: bool) -> str:
    if part.type is None and part.text is None:
        # Most likely a tool's result that was never serialised, and the model would see none of it.
        raise RequestError("A content part needs `type` or `text`; send other JSON as a string", param="content")
    if part.type is None or part.type in _TEXT_PARTS:
        return part.text or ""
    match part.type, part.source:
        case "refusal", _:
            return part.refusal or ""
        case "tool_reference", _:
            return part.tool_name or part.name or ""
        case "search_result", _:
            return text_of(part.content)
        case "document", {"type": "text", "data": str(text)}:
            return text
    kind = next((medium for medium in _MEDIA if medium in part.type), part.type[:64])
    if fresh:
        raise RequestError(f"{kind} input is not supported: this server's models take only text", param="content")
    return f"[{kind} omitted: the model takes only text]"


def newest_input(roles: Sequence[str | None]) -> int | None:
    """The index of the user's message that the reply is to answer, unless the model has already begun to."""
    spoken = [index for index, role in enumerate(roles) if role not in ("system", "developer")]
    if spoken and roles[spoken[-1]] == "assistant":
        spoken.pop()
    return spoken[-1] if spoken and roles[spoken[-1]] == "user" else None


def arguments_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else encode({} if arguments is None else arguments).decode()


def make_tool(name: str, description: str | None, parameters: Json | None, strict: bool | None) -> Tool:
    return Tool(name, description or "", parameters or {"type": "object", "properties": {}}, strict=bool(strict))


def allowed_only(tools: Sequence[Tool], names: set[str]) -> tuple[Tool, ...]:
    if unknown := names - {tool.name for tool in tools}:
        raise RequestError(f"`tool_choice` allows `{min(unknown)}`, which is not in `tools`", param="tool_choice")
    return tuple(tool for tool in tools if tool.name in names)


class ConversationBody(Body, kw_only=True):
    chat_template_kwargs: Json = field(default_factory=dict)
    reasoning_effort: str | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | Literal["content", "reasoning_content"] | None = None

    def translate(self) -> Conversation:
        """The conversation, as far as the dialect's own fields describe it."""
        raise NotImplementedError

    def prompts(self, limits: Limits) -> tuple[Prompt, ...]:
        return (self.conversation(limits),)

    def conversation(self, limits: Limits) -> Conversation:
        chat = self.translate()
        if not chat.messages:
            raise RequestError("The conversation needs at least one message", param="messages")
        check_limit(limits, "max_messages", len(chat.messages), "messages", "messages")
        check_limit(limits, "max_tools", len(chat.tools), "tools", "tools")
        _check_choice(chat.tool_choice, chat.tools)
        continuing = None if self.continue_final_message is None else bool(self.continue_final_message)
        if continuing and self.add_generation_prompt:
            message = "`add_generation_prompt` and `continue_final_message` cannot both be true"
            raise RequestError(message, param="continue_final_message")
        effort = chat.effort or self.reasoning_effort or None
        return structs.replace(
            chat,
            messages=_with_tool_names(chat.messages),
            thinking=self._thinking(chat),
            effort=None if effort == "none" else effort,
            template_kwargs=self.chat_template_kwargs,
            add_generation_prompt=self.add_generation_prompt is not False and not continuing,
            continue_final=continuing,
        )

    def _thinking(self, chat: Conversation) -> bool | None:
        switch = self.chat_template_kwargs.get("enable_thinking")
        if switch is not None and not isinstance(switch, bool):
            param = "chat_template_kwargs.enable_thinking"
            raise RequestError(f"`{param}` takes true or false", param=param)
        wishes = (switch, chat.thinking, thinking_at(self.reasoning_effort))
        return next((wish for wish in wishes if wish is not None), None)


def thinking_at(effort: str | None) -> bool | None:
    """In OpenAI's dialects an effort also turns thinking on or off."""
    return effort != "none" if effort else None


def _check_choice(choice: ToolChoice, tools: Sequence[Tool]) -> None:
    if choice.name is not None and all(tool.name != choice.name for tool in tools):
        raise RequestError(f"`tool_choice` names `{choice.name}`, which is not in `tools`", param="tool_choice")
    if choice.mode == "required" and not tools:
        raise RequestError("`tool_choice` requires a call, but there is no tool to call", param="tool_choice")


def _with_tool_names(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Clients tie a result to its call by id, and some templates want the tool's name."""
    names: dict[str, str] = {}
    named = []
    for message in messages:
        names.update((call.id, call.name) for call in message.calls)
        unnamed = message.role == "tool" and not message.name
        named.append(structs.replace(message, name=names.get(message.call_id, "")) if unnamed else message)
    return tuple(named)
