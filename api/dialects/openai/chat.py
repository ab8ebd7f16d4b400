"""A Chat Completions request."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import replace

from api.dialects.base import Exchange, Reply, note_ignored
from api.dialects.conversation import ConversationBody
from api.dialects.custom import custom_tool
from api.dialects.history import past_call, placed, read_message
from api.dialects.openai.chat_reply import ChatReply
from api.dialects.openai.common import StreamOptions, tier_used
from api.dialects.parts import Content, PartReader
from api.dialects.tools import ToolName, Toolset, allowed_only, make_tool
from api.dialects.wire import Json
from runtime.errors import RequestError
from runtime.request.files import holding
from runtime.request.prompts import Conversation, Message, Tool, ToolCall, ToolChoice
from runtime.request.reading import read_placement


class Definition(Struct):
    name: ToolName
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: Json | None = None
    defer_loading: bool | None = None


class ChatTool(Struct):
    type: Literal["function", "custom"] | None = None
    function: Definition | None = None
    custom: Definition | None = None

    def translate(self) -> Tool:
        if given := self.function:
            tool = make_tool(given.name, given.description, given.parameters, given.strict)
        elif given := self.custom:
            tool = custom_tool(given.name, given.description, given.format)
        else:
            raise RequestError(f"Each of `tools` needs the field `{self.type or 'function'}`", param="tools")
        return replace(tool, deferred=bool(given.defer_loading))


class AllowedTools(Struct):
    tools: list[ChatTool]
    mode: Literal["auto", "required"] = "auto"


class NarrowChoice(Struct):
    function: Definition | None = None
    custom: Definition | None = None
    allowed_tools: AllowedTools | None = None


class Invocation(Struct):
    name: str | None = None
    arguments: Any = None
    input: Any = None


class PastCall(Struct):
    function: Invocation | None = None
    custom: Invocation | None = None
    id: str | None = None

    def translate(self) -> ToolCall:
        if self.function:
            return past_call(self.id or "", self.function.name or "", self.function.arguments)
        if self.custom:
            return past_call(self.id or "", self.custom.name or "", {"input": self.custom.input or ""})
        raise RequestError("Each of `tool_calls` needs the field `function` or `custom`", param="messages")


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Content | UnsetType = UNSET
    reasoning_content: str | None = None
    reasoning: str | None = None
    # OpenRouter's and LiteLLM's.
    reasoning_details: Any = None
    thinking_blocks: Any = None
    refusal: str | None = None
    audio: Any = None
    tool_calls: list[PastCall] | None = None
    function_call: Invocation | None = None
    tool_call_id: str | None = None
    name: str | None = None

    def translate(self, place: str, tools: Toolset) -> list[Message]:
        if self.content is UNSET and self.role == "user":
            raise RequestError(f"`{place}` has no `content`", param=f"{place}.content")
        content, name = None if self.content is UNSET else self.content, self.name or ""
        if self.role == "tool" or self.role == "function":
            pieces = PartReader(tools, place=f"{place}.content").pieces(content)
            return [holding(Message("tool", call_id=self.tool_call_id or "", name=name), pieces)]
        role = "system" if self.role == "developer" else self.role
        messages = read_message(role, content, tools, place)
        if role == "assistant":
            messages.append(self._completed(messages.pop() if messages[-1].role == role else Message(role)))
        return [replace(each, name=name) if each.role == role else each for each in messages] if name else messages

    def _completed(self, said: Message) -> Message:
        """The assistant's message, with what stands beside its content."""
        if self.audio:
            note_ignored("content that is not text", "audio")
        calls = self.tool_calls or ([PastCall(self.function_call)] if self.function_call else [])
        return Message(
            "assistant",
            "\n".join(filter(None, (said.content, self.refusal))),
            self.reasoning_content or self.reasoning or said.reasoning or self._listed_reasoning(),
            tuple(call.translate() for call in calls) or said.calls,
        )

    def _listed_reasoning(self) -> str:
        return PartReader(assistant=True).text(self.thinking_blocks or self.reasoning_details)


class ChatBody(ConversationBody, kw_only=True):
    dialect = "chat"

    messages: list[ChatMessage]
    tools: list[ChatTool] = field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] | NarrowChoice = "auto"
    parallel_tool_calls: bool = True
    stream_options: StreamOptions = field(default_factory=StreamOptions)
    echo: bool = False
    service_tier: Any = None
    web_search_options: Any = None

    def translate(self) -> Conversation:
        toolset = Toolset()
        toolset.declare([tool.translate() for tool in self.tools], hosted_search=False)
        messages: list[Message] = []
        for index, message in enumerate(self.messages):
            place = f"messages[{index}]"
            messages += placed(message.translate(place, toolset), place)
        tools = toolset.offered(self._chosen())
        match self.tool_choice:
            case NarrowChoice(function=Definition(name=name)) | NarrowChoice(custom=Definition(name=name)):
                choice = ToolChoice("required", name, self.parallel_tool_calls)
            case NarrowChoice(allowed_tools=AllowedTools(mode=mode)):
                tools = allowed_only(tools, self._chosen())
                choice = ToolChoice(mode, None, self.parallel_tool_calls, only_offered=True)
            case NarrowChoice():
                raise RequestError("`tool_choice` needs a `function` with a `name`", param="tool_choice")
            case plain:
                choice = ToolChoice(plain, None, self.parallel_tool_calls)
        return Conversation(messages=tuple(messages), tools=tools, tool_choice=choice)

    def _chosen(self) -> set[str]:
        match self.tool_choice:
            case NarrowChoice(function=Definition(name=name)) | NarrowChoice(custom=Definition(name=name)):
                return {name}
            case NarrowChoice(allowed_tools=AllowedTools(tools=allowed)):
                return {tool.translate().name for tool in allowed}
        return set()

    def reply(self, exchange: Exchange) -> Reply:
        last = self.messages[-1].translate("", Toolset())[-1] if self.echo else None
        echo = last.content if last and last.role == "assistant" else ""
        custom = {tool.custom.name for tool in self.tools if tool.custom and not tool.function}
        if self.web_search_options is not None:
            note_ignored("a built-in tool, which has no schema", "web_search_options")
        placement = read_placement({"service_tier": self.service_tier, "extra_params": self.extra_params})
        tier = tier_used(placement) if placement.service_tier else None
        return ChatReply(exchange, self.stream_options, echo, custom, tier)
