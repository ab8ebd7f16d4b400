"""A Responses request."""

import functools
from typing import Any, Literal

from msgspec import Struct, field

from api.dialects.base import Exchange, OutputFormat, Reply
from api.dialects.conversation import ConversationBody, thinking_at
from api.dialects.responses.items import History
from api.dialects.responses.reply import ResponsesReply
from api.dialects.responses.tools import NamedTool, ResponsesTool
from api.dialects.tools import allowed_only
from api.dialects.wire import Json
from runtime.errors import RequestError
from runtime.request.prompts import Conversation, Tool, ToolChoice


class ResponsesToolChoice(NamedTool):
    mode: Literal["auto", "required"] | None = None
    tools: list[NamedTool] | None = None


class ReasoningConfig(Struct):
    effort: str | None = None


class TextConfig(Struct):
    format: OutputFormat | None = None


class ResponsesBody(ConversationBody, kw_only=True, dict=True):
    dialect = "responses"
    several_choices = False
    # Codex compacts its history on a failed response, but takes status 400 for a bug.
    overflow_in_stream = True

    input: str | list[Json] = field(default_factory=list)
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
    store: bool | None = None
    background: bool = False
    previous_response_id: str | None = None
    truncation: Literal["auto", "disabled"] = "disabled"

    @functools.cached_property
    def items(self) -> list[Json]:
        """The input, after the items of the previous response once those have been recalled."""
        if isinstance(self.input, str):
            return [{"role": "user", "content": self.input}] if self.input else []
        return list(self.input)

    @functools.cached_property
    def _history(self) -> History:
        if self.prompt:
            raise RequestError("`prompt` is not supported: send `instructions` and `input`", param="prompt")
        if not self.items:
            raise RequestError("`input` is required, and must not be empty", param="input")
        sent = min(len(self.input), 1) if isinstance(self.input, str) else len(self.input)
        return History(self.instructions, self.tools, self.items, recalled=len(self.items) - sent)

    def translate(self) -> Conversation:
        history, (tools, choice) = self._history, self._offered()
        effort = history.effort or self.reasoning.effort
        return Conversation(
            messages=history.messages, tools=tools, tool_choice=choice, thinking=thinking_at(effort), effort=effort
        )

    def implied(self) -> Json:
        probs = {"logprobs": True} if "message.output_text.logprobs" in self.include else {}
        output_format = self._history.format or self.text.format
        return super().implied() | (output_format.implied() if output_format else {}) | probs

    def reply(self, exchange: Exchange) -> Reply:
        settings = {
            "instructions": self.instructions,
            "tools": self.tools,
            "tool_choice": self.tool_choice,
            "parallel_tool_calls": self.parallel_tool_calls,
            "metadata": self.metadata or {},
            "background": self.background,
            "previous_response_id": self.previous_response_id or None,
            "truncation": self.truncation,
        }
        return ResponsesReply(exchange, self._history.toolbox, settings)

    def _offered(self) -> tuple[tuple[Tool, ...], ToolChoice]:
        toolbox, parallel = self._history.toolbox, self.parallel_tool_calls
        match self.tool_choice:
            case ResponsesToolChoice(type="allowed_tools", mode=mode, tools=allowed):
                names = toolbox.all_names(allowed or ())
                choice = ToolChoice(mode or "auto", None, parallel, only_offered=True)
                return allowed_only(toolbox.toolset.offered(names), names), choice
            case ResponsesToolChoice(name=str(name), namespace=namespace):
                name = toolbox.model_name(namespace, name)
                return toolbox.toolset.offered([name]), ToolChoice("required", name, parallel)
            case ResponsesToolChoice():
                raise RequestError("`tool_choice` needs the `name` of a function or custom tool", param="tool_choice")
            case plain:
                return toolbox.toolset.offered(), ToolChoice(plain, None, parallel)
