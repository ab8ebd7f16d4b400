"""A Responses request."""

import itertools
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct, field

from api.dialects.base import Exchange, OutputFormat, Reply, note_ignored
from api.dialects.conversation import (
    Content,
    ConversationBody,
    ToolName,
    allowed_only,
    arguments_text,
    newest_input,
    text_of,
    thinking_at,
)
from api.dialects.responses.reply import ResponsesReply
from api.dialects.responses.tools import ResponsesTool, Toolbox
from api.dialects.wire import Json
from runtime.errors import RequestError
from runtime.request.prompts import Conversation, Message, Tool, ToolCall, ToolChoice


class InputItem(Struct):
    type: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Content = None
    summary: Content = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    input: Any = None
    output: Content = None

    def translate(self, toolbox: Toolbox, *, fresh: bool) -> Message | None:
        match self.type, self.role:
            case "message" | None, str(role):
                return Message("system" if role == "developer" else role, text_of(self.content, fresh=fresh))
            case "reasoning", _:
                reasoning = text_of(self.content) or text_of(self.summary)
                return Message("assistant", reasoning=reasoning) if reasoning else None
            case "function_call" | "custom_tool_call", _:
                arguments = self.arguments if self.type == "function_call" else {"input": self.input or ""}
                name = toolbox.model_name(self.namespace, self.name or "")
                return Message("assistant", calls=(ToolCall(self.call_id or "", name, arguments_text(arguments)),))
            case "function_call_output" | "custom_tool_call_output", _:
                return Message("tool", text_of(self.output), call_id=self.call_id or "")
            case "message" | None, None:
                raise RequestError("A message in `input` needs a `role`", param="input")
            case "item_reference", _:
                message = "`item_reference` is not supported: nothing is stored, so send `store: false` and whole items"
                raise RequestError(message, param="input")
        note_ignored("an input item of an unknown type", self.type or "")
        return None


class NamedTool(Struct, omit_defaults=True):
    type: str
    name: ToolName | None = None
    namespace: str | None = None


class ResponsesToolChoice(NamedTool):
    mode: Literal["auto", "required"] | None = None
    tools: list[NamedTool] | None = None


class ReasoningConfig(Struct):
    effort: str | None = None


class TextConfig(Struct):
    format: OutputFormat | None = None


class ResponsesBody(ConversationBody, kw_only=True):
    dialect = "responses"
    several_choices = False
    # Codex compacts its history on a failed response, but takes status 400 for a bug.
    overflow_in_stream = True

    input: str | list[InputItem] = field(default_factory=list)
    instructions: str | None = None
    tools: list[ResponsesTool] = field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] | ResponsesToolChoice = "auto"
    parallel_tool_calls: bool = True
    reasoning: ReasoningConfig = field(default_factory=ReasoningConfig)
    text: TextConfig = field(default_factory=TextConfig)
    include: list[str] = field(default_factory=list)
    metadata: Any = None
    stream_options: Any = None
    prompt: Any = None

    def translate(self) -> Conversation:
        if self.prompt:
            raise RequestError("`prompt` is not supported: send `instructions` and `input`", param="prompt")
        if not self.input:
            raise RequestError("`input` is required, and must not be empty", param="input")
        toolbox = Toolbox(self.tools)
        items = [InputItem(role="user", content=self.input)] if isinstance(self.input, str) else self.input
        newest = newest_input([item.role for item in items])
        messages = [Message("system", self.instructions)] if self.instructions else []
        messages += filter(None, (item.translate(toolbox, fresh=i == newest) for i, item in enumerate(items)))
        tools, choice = self._offered(toolbox)
        effort = self.reasoning.effort
        return Conversation(
            messages=_turns(messages), tools=tools, tool_choice=choice, thinking=thinking_at(effort), effort=effort
        )

    def implied(self) -> Json:
        probs = {"logprobs": True} if "message.output_text.logprobs" in self.include else {}
        return super().implied() | (self.text.format.implied() if self.text.format else {}) | probs

    def reply(self, exchange: Exchange) -> Reply:
        settings = {
            "instructions": self.instructions,
            "tools": self.tools,
            "tool_choice": self.tool_choice,
            "parallel_tool_calls": self.parallel_tool_calls,
            "metadata": self.metadata or {},
        }
        return ResponsesReply(exchange, Toolbox(self.tools), settings)

    def _offered(self, toolbox: Toolbox) -> tuple[tuple[Tool, ...], ToolChoice]:
        tools, parallel = tuple(toolbox.tools), self.parallel_tool_calls
        match self.tool_choice:
            case ResponsesToolChoice(type="allowed_tools", mode=mode, tools=allowed):
                own = (tool for tool in allowed or () if tool.type in ("function", "custom"))
                names = {toolbox.model_name(tool.namespace, tool.name or "") for tool in own}
                return allowed_only(tools, names), ToolChoice(mode or "auto", None, parallel)
            case ResponsesToolChoice(name=str(name), namespace=namespace):
                return tools, ToolChoice("required", toolbox.model_name(namespace, name), parallel)
            case ResponsesToolChoice():
                raise RequestError("`tool_choice` needs the `name` of a function or custom tool", param="tool_choice")
            case plain:
                return tools, ToolChoice(plain, None, parallel)


def _turns(messages: list[Message]) -> tuple[Message, ...]:
    """Adjacent items of the assistant are one turn, and so are the instructions at the start."""
    turns: list[Message] = []
    for role, run in itertools.groupby(messages, lambda message: message.role):
        if role == "assistant" or (role == "system" and not turns):
            parts = list(run)
            content, reasoning = _joined(part.content for part in parts), _joined(part.reasoning for part in parts)
            turns.append(Message(role, content, reasoning, tuple(call for part in parts for call in part.calls)))
        else:
            turns += run
    return tuple(turns)


def _joined(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))
