"""A request as the engine takes it: tokens, and how to read and constrain what follows them."""

from msgspec import Struct

from runtime.request.params import SamplingParams
from runtime.request.prompts import Tool, ToolChoice


class OutputSpec(Struct, frozen=True, kw_only=True):
    """How the model writes its reply. The default is plain text.

    `tool_syntax` and `reasoning_syntax` name rows of the tables in `runtime.output.syntaxes`. `lead` is the end of the
    prompt that already belongs to the reply (an open think tag, a channel header, an assistant prefill): the parser
    takes its first state from it, and emits nothing for it.
    """

    tool_syntax: str | None = None
    reasoning_syntax: str | None = None
    lead: str = ""
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice = ToolChoice()


class Job(Struct, frozen=True, kw_only=True):
    """One choice of one prompt.

    `boundaries[i]` is the token at which the client's message i ends. `seed` is fixed even where the client asked for
    a random one, and `replay` holds what an earlier engine generated before it died. Only jobs of one `tenant` share
    cached tokens.
    """

    choice: int
    tokens: list[int]
    params: SamplingParams
    seed: int
    boundaries: list[int] = []
    output: OutputSpec = OutputSpec()
    id_slot: int = -1
    hint: str = ""
    tenant: str = ""
    stream: bool = False
    embed: bool = False
    replay: list[int] = []
