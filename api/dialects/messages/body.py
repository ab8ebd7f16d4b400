"""A Messages request."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct, field

from api.dialects.base import Exchange, OutputFormat, Reply, note_ignored
from api.dialects.conversation import (
    Content,
    ConversationBody,
    Part,
    ToolName,
    arguments_text,
    make_tool,
    newest_input,
    text_of,
)
from api.dialects.messages.reply import MessagesReply
from api.dialects.wire import Json
from runtime.errors import RequestError
from runtime.request.prompts import Conversation, Message, Tool, ToolCall, ToolChoice

# Claude Code opens its system prompt with this. It changes from request to request, and would defeat the cache.
_BILLING_HEADER = re.compile(r"\Ax-anthropic-billing-header:(?:[ \t]*[\w.-]+=[^;\s]*;?)*\s*")
_MODES: dict[str, Literal["auto", "none", "required"]] = {
    "auto": "auto",
    "none": "none",
    "any": "required",
    "tool": "required",
}
_THINKING = {"enabled": True, "disabled": False}


class ContentBlock(Part, kw_only=True):
    thinking: str | None = None
    id: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    is_error: bool | None = None

    def result(self) -> Message:
        # Chat templates have no place for the flag, so the text must say it.
        text = f"Error: {text_of(self.content)}" if self.is_error else text_of(self.content)
        return Message("tool", text, call_id=self.tool_use_id or "")


class InputMessage(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[ContentBlock] | None

    def translate(self, *, fresh: bool) -> Iterator[Message]:
        if not isinstance(self.content, list):
            yield Message(self.role, self.content or "")
        elif self.role == "assistant":
            yield _assistant_message(self.content)
        else:
            results = [block.result() for block in self.content if block.type == "tool_result"]
            yield from results
            text = text_of([block for block in self.content if block.type != "tool_result"], fresh=fresh)
            if text or not results:
                yield Message(self.role, text)


def _assistant_message(blocks: list[ContentBlock]) -> Message:
    calls = (block for block in blocks if block.type == "tool_use")
    return Message(
        "assistant",
        text_of([block for block in blocks if block.type in ("text", None)]),
        "\n".join(block.thinking for block in blocks if block.thinking),
        tuple(ToolCall(call.id or "", call.name or "", arguments_text(call.input)) for call in calls),
    )


class MessagesTool(Struct):
    name: ToolName | None = None
    type: str | None = None
    description: str | None = None
    input_schema: Json | None = None
    strict: bool | None = None

    def translate(self) -> Tool | None:
        if self.type not in (None, "custom") and self.input_schema is None:
            note_ignored("a built-in tool, which has no schema", self.type or "")
            return None
        if self.name is None:
            raise RequestError("Each of `tools` needs a `name`", param="tools")
        return make_tool(self.name, self.description, self.input_schema, self.strict)


class MessagesToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: ToolName | None = None
    disable_parallel_tool_use: bool | None = None

    def translate(self) -> ToolChoice:
        if self.type == "tool" and self.name is None:
            raise RequestError("`tool_choice` of type `tool` needs a `name`", param="tool_choice")
        name = self.name if self.type == "tool" else None
        return ToolChoice(_MODES[self.type], name, not self.disable_parallel_tool_use)


class ThinkingConfig(Struct):
    type: str = "adaptive"
    budget_tokens: Any = None


class OutputConfig(Struct):
    format: OutputFormat | None = None
    effort: str | None = None


class MessagesBody(ConversationBody, kw_only=True):
    dialect = "messages"
    several_choices = False

    messages: list[InputMessage]
    system: Content = None
    tools: list[MessagesTool] = field(default_factory=list)
    tool_choice: MessagesToolChoice = field(default_factory=MessagesToolChoice)
    thinking: ThinkingConfig = field(default_factory=ThinkingConfig)
    output_config: OutputConfig = field(default_factory=OutputConfig)
    output_format: OutputFormat = field(default_factory=OutputFormat)
    metadata: Any = None

    def translate(self) -> Conversation:
        system = _BILLING_HEADER.sub("", text_of(self.system))
        messages = [Message("system", system)] if system else []
        newest = newest_input([turn.role for turn in self.messages])
        for index, turn in enumerate(self.messages):
            messages += turn.translate(fresh=index == newest)
        return Conversation(
            messages=tuple(messages),
            tools=tuple(filter(None, (tool.translate() for tool in self.tools))),
            tool_choice=self.tool_choice.translate(),
            thinking=_THINKING.get(self.thinking.type),
            effort=self.output_config.effort,
        )

    def implied(self) -> Json:
        output_format = self.output_config.format or self.output_format
        return super().implied() | output_format.implied() | {"reasoning_budget_tokens": self.thinking.budget_tokens}

    def end_user(self) -> str:
        match self.metadata:
            case {"user_id": str(user)}:
                return user
        return self.user

    def reply(self, exchange: Exchange) -> Reply:
        return MessagesReply(exchange)
