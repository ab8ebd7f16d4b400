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
    """Lark that is known to compile. A `lazy` grammar holds calls once they have begun, and any other the whole reply.

    `param` is the request's field that it came from, and `prefill` the part of it that the prompt has written.
    `vanishing` lists the tokens that it takes for text, but that leave none in the reply.
    """

    key: bytes
    source: str
    param: str
    vanishing: tuple[int, ...] = ()
    lazy: bool = False
    prefill: str = ""


class Ban(Struct, frozen=True):
    """Tokens that may not come where the reply ends in `after`."""

    after: bytes
    tokens: tuple[int, ...]


class Biases(Struct, frozen=True):
    """Tokens as packed int32, and what is added to their logits as packed float32."""

    tokens: bytes = b""
    shifts: bytes = b""


class Share(Struct, frozen=True, kw_only=True):
    """Whose turn a job takes. Owners are served by `weight`, and an owner's users alike.

    An owner has at most `max_running` jobs in slots, unless that is 0. Of its jobs, a lower `priority` goes first.

    Nobody waits for a `flex` job. It ranks below every other job of any owner, and takes only what those leave.
    """

    owner: str = ""
    user: str = ""
    weight: float = 1.0
    max_running: int = 0
    priority: int = 0
    flex: bool = False


class Sender(Struct, frozen=True, array_like=True):
    """A job as the disk cache knows it. Only one whose reply is stored, and so can be deleted, has a `tag`."""

    tag: str = ""
    submitted: float = 0.0


class Job(Struct, frozen=True, kw_only=True):
    """One choice of one prompt. That and `prediction` are packed int32.

    `boundaries[i]` is the token at which the client's message i ends. `seed` is fixed even where the client asked for
    a random one, and `replay` holds what an earlier engine generated before it died. The client waits for the
    probabilities of the prompt's last `unscored` tokens. Only jobs of one `tenant` share cached tokens.
    """

    choice: int
    prompt: bytes
    params: SamplingParams
    seed: int
    boundaries: tuple[int, ...] = ()
    output: OutputSpec = OutputSpec()
    grammar: Grammar | None = None
    biases: Biases = Biases()
    bans: tuple[Ban, ...] = ()
    reasoning_end: tuple[int, ...] = ()
    id_slot: int = -1
    hint: str = ""
    tenant: str = ""
    stream: bool = False
    embed: bool = False
    unscored: int = 0
    replay: tuple[int, ...] = ()
    prediction: bytes = b""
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
