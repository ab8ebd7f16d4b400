"""A request as the engine takes it: tokens, and how to read and constrain what follows them."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from runtime.request.media import MediaChunk
from runtime.request.params import SamplingParams
from runtime.request.prompts import Tool, ToolChoice

# Adapters by their ids, in order, each with a scale that is not zero.
AdapterSet = tuple[tuple[int, float], ...]
# Only a reply generates tokens. The others evaluate a prompt for the cache: one that a client has sent ahead, or the
# one that it is expected to send next.
Purpose = Literal["reply", "prewarm", "next_turn"]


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


class Grammar(Struct, frozen=True, kw_only=True):
    """A Lark grammar that is known to compile."""

    key: bytes
    source: str
    param: str  # the request's field that it came from
    vanishing: tuple[int, ...] = ()  # tokens that the matcher would take for text, but that add none to the reply
    lazy: bool = False  # whether it applies only to tool calls once they have begun, and not to the whole reply
    prefill: str = ""  # the start of the match, which the prompt has already written


class Ban(Struct, frozen=True):
    """Tokens that may not come where the reply ends in `after`."""

    after: bytes
    tokens: tuple[int, ...]


class Biases(Struct, frozen=True):
    """Tokens as packed int32, and what is added to their logits as packed float32."""

    tokens: bytes = b""
    shifts: bytes = b""


class Share(Struct, frozen=True, kw_only=True):
    """Who a job is for, as fair scheduling sees it."""

    owner: str = ""  # stands for the API key
    user: str = ""  # the users of one owner are served equally
    weight: float = 1.0  # owners are served in proportion to this
    max_running: int = 0  # the most jobs that the owner may have in slots, or 0 for no limit
    priority: int = 0  # among one owner's jobs, the lowest goes first
    backfill: bool = False  # nobody waits for a backfill job, so it ranks below every other job of any owner


class Sender(Struct, frozen=True, array_like=True):
    """A job as the disk cache knows it. Only one whose reply is stored, and so can be deleted, has a `tag`."""

    tag: str = ""
    submitted: float = 0.0


class Job(Struct, frozen=True, kw_only=True):
    """One choice of one prompt, as the engine runs it."""

    choice: int
    prompt: bytes  # packed int32
    params: SamplingParams
    seed: int  # fixed even where the client asked for a random one
    boundaries: tuple[int, ...] = ()  # the token offset at which each of the client's messages ends
    output: OutputSpec = OutputSpec()
    grammar: Grammar | None = None
    biases: Biases = Biases()
    bans: tuple[Ban, ...] = ()
    reasoning_end: tuple[int, ...] = ()  # the tokens that are forced to close the reasoning
    id_slot: int = -1  # the slot that the client asked for, or -1 for any
    hint: str = ""  # the client's name for its conversation
    tenant: str = ""  # only jobs of one tenant share cached tokens
    stream: bool = False
    embed: bool = False
    unscored: int = 0  # the client still waits for the probabilities of this many tokens at the prompt's end
    replay: tuple[int, ...] = ()  # the tokens that an earlier engine generated before it died
    prediction: bytes = b""  # the text that the client expects, as packed int32
    media: tuple[MediaChunk, ...] = ()
    adapters: AdapterSet = ()
    share: Share = Share()
    purpose: Purpose = "reply"
    follows: bytes = b""  # for a next turn, the prompt of the turn before it
    retain: bool = False  # the client has asked for its prompt to be cached
    memory_only: bool = False  # none of its tokens may be written to the disk cache
    stored_as: str = ""  # names the stored reply; deleting that also takes the job's tokens off the disk
    sender: Sender = Sender()  # the supervisor makes it from `stored_as`
    suspect: bool = False  # engines have died while they ran it

    @property
    def tokens(self) -> Sequence[int]:
        return memoryview(self.prompt).cast("i")

    @property
    def needs_grammar(self) -> bool:
        """Whether the client asked for anything to be enforced."""
        output, params = self.output, self.params
        enforced = output.tool_choice.mode == "required" or any(tool.strict or tool.grammar for tool in output.tools)
        return enforced or bool(params.grammar) or params.json_schema is not None
