"""OpenAI's Chat Completions."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, field

from api.dialects.base import Exchange, Reply
from api.dialects.choice import Block, Choice, Fragment, Kind
from api.dialects.conversation import (
    Content,
    ConversationBody,
    ToolName,
    allowed_only,
    arguments_text,
    make_tool,
    newest_input,
    text_of,
)
from api.dialects.native import timings_json
from api.dialects.openai import ChoicesReply, StreamOptions
from api.dialects.wire import Json
from runtime.errors import RequestError
from runtime.request.events import Delta, Text
from runtime.request.prompts import Conversation, Message, ToolCall, ToolChoice


class Function(Struct):
    name: ToolName
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class ChatTool(Struct):
    function: Function
    type: Literal["function"] | None = None


class AllowedTools(Struct):
    tools: list[ChatTool]
    mode: Literal["auto", "required"] = "auto"


class NarrowChoice(Struct):
    function: Function | None = None
    allowed_tools: AllowedTools | None = None


class Invocation(Struct):
    name: str | None = None
    arguments: Any = None


class PastCall(Struct):
    function: Invocation
    id: str | None = None


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Content | UnsetType = UNSET
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[PastCall] | None = None
    function_call: Invocation | None = None
    tool_call_id: str | None = None
    name: str | None = None

    def translate(self, index: int, *, fresh: bool) -> Message:
        if self.content is UNSET and self.role == "user":
            raise RequestError(f"`messages[{index}]` has no `content`", param=f"messages[{index}].content")
        text = "" if self.content is UNSET else text_of(self.content, fresh=fresh)
        name = self.name or ""
        match self.role:
            case "assistant":
                legacy = [PastCall(self.function_call)] if self.function_call else []
                calls = tuple(
                    ToolCall(call.id or "", call.function.name or "", arguments_text(call.function.arguments))
                    for call in self.tool_calls or legacy
                )
                return Message("assistant", text, self.reasoning_content or self.reasoning or "", calls, name=name)
            case "tool" | "function":
                return Message("tool", text, call_id=self.tool_call_id or "", name=name)
        return Message("user" if self.role == "user" else "system", text, name=name)


class ChatBody(ConversationBody, kw_only=True):
    dialect = "chat"

    messages: list[ChatMessage]
    tools: list[ChatTool] = field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] | NarrowChoice = "auto"
    parallel_tool_calls: bool = True
    stream_options: StreamOptions = field(default_factory=StreamOptions)
    echo: bool = False

    def translate(self) -> Conversation:
        newest = newest_input([message.role for message in self.messages])
        messages = tuple(message.translate(i, fresh=i == newest) for i, message in enumerate(self.messages))
        functions = (tool.function for tool in self.tools)
        tools = tuple(make_tool(each.name, each.description, each.parameters, each.strict) for each in functions)
        match self.tool_choice:
            case NarrowChoice(function=Function(name=name)):
                choice = ToolChoice("required", name, self.parallel_tool_calls)
            case NarrowChoice(allowed_tools=AllowedTools(tools=allowed, mode=mode)):
                tools = allowed_only(tools, {tool.function.name for tool in allowed})
                choice = ToolChoice(mode, None, self.parallel_tool_calls)
            case NarrowChoice():
                raise RequestError("`tool_choice` needs a `function` with a `name`", param="tool_choice")
            case plain:
                choice = ToolChoice(plain, None, self.parallel_tool_calls)
        return Conversation(messages=messages, tools=tools, tool_choice=choice)

    def reply(self, exchange: Exchange) -> Reply:
        last = self.messages[-1].translate(-1, fresh=False) if self.echo else None
        return ChatReply(exchange, self.stream_options, last.content if last and last.role == "assistant" else "")


class ChatReply(ChoicesReply):
    id_prefix = "chatcmpl-"
    chunk_object = "chat.completion.chunk"
    whole_object = "chat.completion"

    def __init__(self, exchange: Exchange, options: StreamOptions, echo: str) -> None:
        super().__init__(exchange, options)
        self._echo = echo
        self._calls = [0] * len(self.choices)
        if echo:
            for choice in self.choices:
                choice.append(Text(echo))

    def start(self) -> bytes:
        opening = {"delta": {"role": "assistant", "content": self._echo or None}}
        return b"".join(self.chunk({"choices": [self.quiet_choice(choice) | opening]}) for choice in self.choices)

    def delta(self, choice: Choice, event: Delta, fragments: list[Fragment]) -> bytes:
        entries = [
            {"index": choice.index, "delta": self._change(choice, block, text), "finish_reason": None}
            for block, text in fragments
        ]
        if event.probs is None and event.usage is None and len(entries) == 1:
            return self.chunk({"choices": entries})
        if logprobs := self.logprobs(choice):
            entries = entries or [self.quiet_choice(choice)]
            entries[-1]["logprobs"] = logprobs
        extras = {"timings": timings_json(event.usage)} if event.usage else {}
        return b"".join(self.chunk({"choices": [entry], **extras}) for entry in entries)

    def quiet_choice(self, choice: Choice) -> Json:
        return {"index": choice.index, "delta": {}, "finish_reason": None}

    def whole_choice(self, choice: Choice) -> Json:
        calls = [_call(block, block.text) for block in choice.blocks if block.kind is Kind.CALL]
        message: Json = {"role": "assistant", "content": choice.text() or (None if calls else "")}
        if reasoning := choice.text(Kind.REASONING):
            message["reasoning_content"] = reasoning
        if calls:
            message["tool_calls"] = calls
        return {"index": choice.index, "message": message}

    def logprobs(self, choice: Choice) -> Json | None:
        return {"content": probs} if (probs := self.text_probs(choice)) else None

    def _change(self, choice: Choice, block: Block, text: str) -> Json:
        if block.kind is Kind.TEXT:
            return {"content": text}
        if block.kind is Kind.REASONING:
            return {"reasoning_content": text}
        if text:
            return {"tool_calls": [{"index": self._calls[choice.index] - 1, "function": {"arguments": text}}]}
        self._calls[choice.index] += 1
        return {"tool_calls": [{"index": self._calls[choice.index] - 1, **_call(block, "")}]}


def _call(block: Block, arguments: str) -> Json:
    return {"id": f"call_{block.id}", "type": "function", "function": {"name": block.name, "arguments": arguments}}
