"""A Messages request."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, field

from api.dialects.base import Exchange, OutputFormat, Reply, note_ignored
from api.dialects.conversation import ConversationBody
from api.dialects.history import placed, read_message
from api.dialects.messages.reply import MessagesReply
from api.dialects.messages.tools import MessagesTool
from api.dialects.parts import Content, PartReader
from api.dialects.tools import ToolName, Toolset
from api.dialects.wire import Json
from runtime.errors import RequestError
from runtime.request.files import holding
from runtime.request.prompts import Conversation, Message, ToolChoice

# Claude Code opens its system prompt with this. It changes from request to request, and would defeat the cache.
_BILLING_HEADER = re.compile(r"\Ax-anthropic-billing-header:(?:[ \t]*[\w.-]+=[^;\s]*;?)*\s*")
_MODES: dict[str, Literal["auto", "none", "required"]] = {
    "auto": "auto",
    "none": "none",
    "any": "required",
    "tool": "required",
}
_THINKING = {"enabled": True, "disabled": False}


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


class InputMessage(Struct):
    role: Literal["user", "assistant", "system"]
    content: Content | UnsetType = UNSET
    clear_at: str | None = None
    output_config: OutputConfig | None = None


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
    thread: Json = field(default_factory=dict)

    def translate(self) -> Conversation:
        if self.thread.get("previous_message_id"):
            message = "`thread` cannot be continued: nothing is stored between requests, so send the whole conversation"
            raise RequestError(message, param="thread")
        toolset, choice = Toolset(), self.tool_choice.translate()
        declared = list(filter(None, (tool.translate() for tool in self.tools)))
        toolset.declare(declared, hosted_search=any(tool.hosted_search for tool in self.tools))
        messages = (*self._system(toolset), *self._history(toolset))
        return Conversation(
            messages=messages,
            tools=toolset.offered([choice.name]),
            tool_choice=choice,
            thinking=_THINKING.get(self.thinking.type),
            effort=next((config.effort for config in self._configs() if config.effort), None),
        )

    def _configs(self) -> list[OutputConfig]:
        """Every `output_config`, the latest first."""
        later = [turn.output_config for turn in reversed(self.messages) if turn.output_config]
        return [*later, self.output_config]

    def _system(self, toolset: Toolset) -> list[Message]:
        pieces = PartReader(toolset, place="system").pieces(self.system)
        if pieces and isinstance(pieces[0], str):
            pieces[0] = _BILLING_HEADER.sub("", pieces[0])
        return [holding(Message("system", place="system"), pieces)] if any(pieces) else []

    def _history(self, toolset: Toolset) -> Iterator[Message]:
        turns = self.messages
        last_user = max((index for index, turn in enumerate(turns) if turn.role == "user"), default=0)
        for index, turn in enumerate(turns):
            place = f"messages[{index}]"
            if turn.content is UNSET:
                if not turn.output_config:
                    raise RequestError(f"`{place}` has no `content`", param=f"{place}.content")
            elif turn.role == "system" and turn.clear_at == "next_user_message" and index < last_user:
                note_ignored("a system message whose turn is over", "clear_at")
            else:
                yield from placed(read_message(turn.role, turn.content, toolset, place), place)

    def implied(self) -> Json:
        output_format = next((config.format for config in self._configs() if config.format), self.output_format)
        return super().implied() | output_format.implied() | {"reasoning_budget_tokens": self.thinking.budget_tokens}

    def end_user(self) -> str:
        match self.metadata:
            case {"user_id": str(user)}:
                return user
        return self.user

    def reply(self, exchange: Exchange) -> Reply:
        return MessagesReply(exchange)
