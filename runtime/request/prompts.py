"""What a client asks for, in no dialect's words."""

from typing import Any, Literal

from msgspec import Struct

from runtime.request.media import Attachment, Media
from runtime.request.params import RequestPlacement, SamplingParams


class InputGrammar(Struct, frozen=True):
    syntax: Literal["lark", "regex"]
    definition: str


class Tool(Struct, frozen=True):
    """With `strict` a call is held to `parameters`. `grammar` holds a custom tool's one string argument, `input`.

    A `deferred` tool can be called, but is left out of the prompt's list of tools.
    """

    name: str
    description: str = ""
    parameters: dict[str, Any] = {}
    strict: bool = False
    grammar: InputGrammar | None = None
    deferred: bool = False


class ToolCall(Struct, frozen=True):
    """A call in the history. `arguments` is the client's text, which need not be valid JSON."""

    id: str
    name: str
    arguments: str


class Message(Struct, frozen=True):
    """`place` is where the request had it, such as `system` or `input[2]`, for telling where a prompt changed."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    name: str = ""
    attachments: tuple[Attachment, ...] = ()
    place: str = ""


class ToolChoice(Struct, frozen=True):
    """Whether a call is allowed or required. `name` narrows a required call to one tool.

    With `only_offered`, a call to a tool that was not offered is not treated as a call. The client has other tools that
    it would run, and has forbidden them for this request.
    """

    mode: Literal["auto", "none", "required"] = "auto"
    name: str | None = None
    parallel: bool = True
    only_offered: bool = False


class Conversation(Struct, frozen=True, kw_only=True):
    """A chat. None in `thinking` and `continue_final` leaves the choice to the server's settings."""

    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice = ToolChoice()
    thinking: bool | None = None
    effort: str | None = None
    template_kwargs: dict[str, Any] = {}
    add_generation_prompt: bool = True
    continue_final: bool | None = None


class RawPrompt(Struct, frozen=True):
    """Text, in which special tokens are parsed, mixed with token ids and files."""

    pieces: tuple[str | int | Media, ...]


class SourceFile(Struct, frozen=True):
    filename: str
    text: str


class Infill(Struct, frozen=True):
    """The text around a gap. Unless it is kept `whole`, only one batch of tokens nearest the gap is used."""

    prefix: RawPrompt
    suffix: RawPrompt
    middle: RawPrompt
    extra: tuple[SourceFile, ...] = ()
    whole: bool = False


class Pair(Struct, frozen=True):
    """A query and a document for a reranker to score. Each is cut to its own count of tokens, if it has one.

    The files of each follow its text.
    """

    query: str
    document: str
    query_tokens: int | None = None
    document_tokens: int | None = None
    query_media: tuple[Media, ...] = ()
    document_media: tuple[Media, ...] = ()


Prompt = Conversation | RawPrompt | Infill | Pair


class Request(Struct, frozen=True, kw_only=True):
    """Each prompt yields `params.n_cmpl` choices, numbered prompt by prompt, or one embedding.

    `score_prompt` asks for the probabilities of the prompts' own tokens. An input to embed or rank that is longer than
    `truncate` tokens, or than the model takes, is cut to fit; with None it is refused.
    """

    prompts: tuple[Prompt, ...]
    params: SamplingParams
    placement: RequestPlacement = RequestPlacement()
    stream: bool = False
    embed: bool = False
    score_prompt: bool = False
    truncate: int | None = None
    truncate_side: Literal["left", "right"] = "right"
