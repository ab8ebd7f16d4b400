"""What every dialect implements: a `Body` that becomes prompts, and a `Reply` that turns events into JSON or SSE."""

import functools
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Protocol, Self, TypeVar

import structlog
from msgspec import Meta, Struct, field, structs

from actors.front.models.loaded import Jobs, LoadedModel
from api.dialects.choice import Choice, Fragment, Probs
from api.dialects.native.objects import params_json, probs_json, timings_json
from api.dialects.responses.sealing import Seal
from api.dialects.wire import Json, encode, typed
from runtime.errors import RequestError
from runtime.request.encoding import MediaShape
from runtime.request.events import Delta, Ending, Event, Failure, Finish, Progress, PromptProbs, TokenProbs
from runtime.request.job import Job
from runtime.request.media import Media
from runtime.request.params import INT32_MAX, Bias, SamplingParams
from runtime.request.pieces import Pieces
from runtime.request.prompts import Prompt, Request
from runtime.settings.schema import Limits

_T = TypeVar("_T")
log = structlog.get_logger()

_STOP_TYPES = {Ending.STOP_WORD: "word"}
_STOP_TYPES |= dict.fromkeys((Ending.LIMIT, Ending.CONTEXT, Ending.LOOP, Ending.TIME_LIMIT), "limit")
_MOST_IGNORED = 256
_ignored: defaultdict[str, set[str]] = defaultdict(set)
# llama-server repeats the prompt and the settings in each choice. Where that would add more than this many bytes, only
# the first choice has them.
_MOST_REPEATED = 4 << 20


def check_limit(limits: Limits, name: str, count: int, what: str, param: str) -> None:
    """Refuse a request that has more of `what` than the limit called `name` allows."""
    if count > (most := getattr(limits, name)):
        flag = name.replace("_", "-")
        raise RequestError(f"The request has {count} {what}; at most {most} are allowed by --{flag}", param=param)


def check_shared(limits: Limits, text: str, prompts: int, param: str) -> None:
    """Refuse a text that exceeds --max-body-size once it is counted for each of the prompts that contain it.

    Such a text is sent once, but it is tokenised and evaluated for every prompt.
    """
    if (size := len(text) * prompts) > limits.max_body_size:
        message = f"`{param}` goes into {prompts} prompts, which makes {size} characters; raise --max-body-size"
        raise RequestError(message, param=param)


def note_ignored(what: str, name: str) -> None:
    """Log, once for each name, that a request held something which has no effect."""
    names = _ignored[what]
    if len(names) < _MOST_IGNORED and name[:64] not in names:
        names.add(name[:64])
        log.warning(f"ignoring {what}", name=name[:64])


@dataclass(frozen=True, slots=True, kw_only=True)
class Exchange:
    """What a reply needs to know of its request. `top_probs` is the number of alternatives to show for each token."""

    model: str
    vocabulary: Pieces
    params: SamplingParams
    jobs: Sequence[Job]
    stream: bool
    verbose: bool = False
    top_probs: int = 0
    began: float = 0.0  # when the request arrived, by `time.perf_counter`
    load_seconds: float = 0.0  # how long it waited for its model


class Reply(ABC):
    """Turns a request's events into what the client receives.

    For a stream, the pipeline passes each event to `write`, and sends the bytes that it returns. Otherwise it passes
    each event to `record`, and sends `whole()` at the end.
    """

    completion_id = ""
    call_prefix = "call_"  # a tool call's id is this prefix and its block's id
    # Whether the dialect's clients usually send a reply's reasoning back with their next request.
    reasoning_comes_back = False
    has_follow_up = False  # whether `follow_up` is called when its job ends; it then has only one job

    def __init__(self, exchange: Exchange, probs: Probs = Probs.OF_TEXT) -> None:
        self.exchange = exchange
        self.choices = [Choice(index, probs) for index in range(len(exchange.jobs))]
        self.running = len(self.choices)
        self.on_end: Callable[[Reply], None] | None = None  # called once every choice has finished
        self._prompt_text = functools.cache(functools.partial(_prompt_text, exchange))

    def record(self, event: Event) -> list[Fragment]:
        """Add an event to its choice, and return the new fragments. Raises RequestError for a `Failure`."""
        if isinstance(event, Delta):
            return self.choices[event.choice].add(event)
        if isinstance(event, Failure):
            raise event.as_error()
        if isinstance(event, Finish):
            self.choices[event.choice].close(event)
            self.running -= 1
            if self.on_end and not self.running:
                self.on_end(self)
        return []

    def write(self, event: Event) -> bytes:
        """Record an event, and return the bytes to stream for it. Raises RequestError for a `Failure`."""
        fragments = self.record(event)
        if isinstance(event, Delta):
            return self.delta(self.choices[event.choice], event, fragments)
        if isinstance(event, Finish):
            return self.finish(self.choices[event.choice])
        if isinstance(event, PromptProbs):
            return self.prompt_probs(self.choices[event.choice])
        assert isinstance(event, Progress)
        return self.progress(event)

    async def follow_up(self, finish: Finish, preparer: "Preparer") -> Jobs | Finish:
        """Return the job to run after the one that has finished, or else the event that ends the reply."""
        return finish

    def prompt_probs(self, choice: Choice) -> bytes:
        """Return the bytes for the prompt's log-probabilities. Only called if the body `scores_prompt`."""
        raise NotImplementedError

    @abstractmethod
    def start(self) -> bytes:
        """Return the first bytes of a stream. They are sent at once, even if the request is still queued."""

    @abstractmethod
    def heartbeat(self) -> bytes:
        """Return bytes that keep a silent stream open."""

    @abstractmethod
    def progress(self, event: Progress) -> bytes:
        """Return the bytes that tell how much of the prompt has been evaluated."""

    @abstractmethod
    def delta(self, choice: Choice, event: Delta, fragments: list[Fragment]) -> bytes:
        """Return the bytes for one token. `fragments` is what it added to the choice's text, reasoning and calls."""

    @abstractmethod
    def finish(self, choice: Choice) -> bytes:
        """Return the bytes that end a choice. If no choice is `running` any more, they end the stream too."""

    @abstractmethod
    def error(self, error: RequestError) -> bytes:
        """Return the last bytes of a stream that has failed."""

    @abstractmethod
    def whole(self) -> Json | list[Json]:
        """Return the reply that is not streamed, once all choices have finished."""

    def probs(self, positions: list[TokenProbs]) -> list[Json]:
        probabilities = self.exchange.params.post_sampling_probs
        return probs_json(positions, top=self.exchange.top_probs, probabilities=probabilities)

    def text_probs(self, choice: Choice) -> list[Json]:
        """Return the probabilities of the choice's tokens that have not been sent yet."""
        return self.probs(choice.take_probs()) if self.exchange.params.n_probs else []

    def summary(self, choice: Choice) -> Json:
        """Describe a finished choice in the fields of llama-server's /completion."""
        exchange, finish, text = self.exchange, choice.finish, choice.text()
        params = exchange.params
        first_settings, later_settings = self._settings
        return {
            "index": choice.index,
            "content": "" if exchange.stream else text,
            "tokens": choice.tokens if params.return_tokens and not exchange.stream else [],
            "id_slot": finish.slot,
            "stop": True,
            "model": exchange.model,
            "tokens_predicted": finish.usage.generated,
            "tokens_evaluated": finish.usage.prompt,
            "generation_settings": later_settings if choice.index else first_settings,
            "prompt": self._prompt(choice),
            "has_new_line": "\n" in text,
            "truncated": finish.truncated,
            "stop_type": _STOP_TYPES.get(finish.ending, "eos"),
            "stopping_word": finish.stop_word or "",
            # The last token is sampled but never evaluated.
            "tokens_cached": finish.usage.prompt + max(finish.usage.generated - 1, 0),
            "timings": timings_json(finish.usage),
        }

    def verbose(self) -> Json:
        return {"__verbose": self.summary(self.choices[0])} if self.exchange.verbose else {}

    @functools.cached_property
    def _settings(self) -> tuple[Json, Json]:
        """`generation_settings` for the first choice, and for the others."""
        exchange, params = self.exchange, self.exchange.jobs[0].params
        if params.ignore_eos:
            bans = (Bias(token, -math.inf) for token in sorted(exchange.vocabulary.end_tokens))
            params = structs.replace(params, logit_bias=(*params.logit_bias, *bans))
        full = params_json(params, stream=exchange.stream, redact=False)
        if len(self.choices) == 1:
            return full, full
        brief = params_json(params, stream=exchange.stream, redact=True)
        repeated = (len(encode(full)) - len(encode(brief))) * (len(self.choices) - 1)
        return full, (brief if repeated > _MOST_REPEATED else full)

    @functools.cached_property
    def _repeats_prompts(self) -> bool:
        """Whether the prompts are short enough to be repeated in every choice."""
        exchange = self.exchange
        prompts = range(len(self.choices) // exchange.params.n_cmpl)
        return sum(len(self._prompt_text(at)) for at in prompts) * (exchange.params.n_cmpl - 1) <= _MOST_REPEATED

    def _prompt(self, choice: Choice) -> str:
        prompt, sibling = divmod(choice.index, self.exchange.params.n_cmpl)
        return self._prompt_text(prompt) if not sibling or self._repeats_prompts else ""


def _prompt_text(exchange: Exchange, prompt: int) -> str:
    """Return a prompt's text. The placeholders of pictures and audio, which are negative, are left out."""
    tokens = exchange.jobs[prompt * exchange.params.n_cmpl].tokens
    return exchange.vocabulary.detokenize([token for token in tokens if token >= 0])


class NamedSchema(Struct):
    schema: Json | None = None
    name: str | None = None
    description: str | None = None
    strict: bool | None = None


class SchemaWrapper(NamedSchema):
    """Chat's `json_schema`. It has a `type` or `properties` only if a client put the schema itself in its place."""

    type: Any = None
    properties: Any = None


class OutputFormat(NamedSchema):
    """OpenAI's `response_format` and `text.format`, and Anthropic's `output_config.format`."""

    type: Literal["text", "json_object", "json_schema"] | None = None
    json_schema: SchemaWrapper | None = None

    def implied(self) -> Json:
        wrapper = self.json_schema or SchemaWrapper()
        schema = self.schema if wrapper.schema is None else wrapper.schema
        if self.type == "text":
            return {}
        if not schema and (wrapper.type or wrapper.properties):
            message = 'The format\'s `json_schema` holds a bare schema; send {"json_schema": {"schema": ...}}'
            raise RequestError(message, param="json_schema")
        if self.type is None and not schema:
            return {}
        return {"json_schema": schema or {"type": "object"}}


class Preparer(Protocol):
    """Makes a model's jobs from a request, in its workers. A dialect that shortens a prompt may ask several times."""

    @property
    def model(self) -> LoadedModel: ...

    @property
    def request_id(self) -> str: ...

    async def prepare(self, request: Request) -> Jobs: ...

    async def measure(self, file: Media, salt: str) -> MediaShape:
        """Return what a file holds, for a model that has a projector."""

    async def offload(self, work: Callable[[], _T]) -> _T:
        """Do work that grows with the request, without holding up other streams."""

    def with_limits(self, n_ctx: int, infill_tokens: int) -> "Preparer":
        """Return a preparer for a context of `n_ctx` tokens, which keeps `infill_tokens` around an infill's cursor."""


class StoredItems(Protocol):
    """The stored responses of the request's key."""

    @property
    def enabled(self) -> bool: ...

    async def items(self, ids: Sequence[str]) -> dict[str, Json]:
        """Return the stored items that have these ids. An unknown id is left out."""

    async def history(self, id: str) -> list[Json] | None:
        """Return a response's input and output, or None if there is no such response."""

    async def conversation(self, id: str) -> list[Json]:
        """Return the items that a response in this conversation follows."""

    async def add_turn(
        self, id: str, response_id: str, items: Sequence[Json], restart: Json | None, seen: Sequence[str]
    ) -> None:
        """Add a response's items to a conversation.

        After a compaction, `restart` is the item that replaces everything before it, which had the ids `seen`.
        """

    async def seal(self) -> Seal:
        """Return the cipher of the key's compaction items."""


class StoredResponse(NamedTuple):
    """A reply that is stored under an id, with its input. Storing is `required` if the client asked for it."""

    id: str
    items: Sequence[Json]
    required: bool
    background: bool


class Body(Struct, kw_only=True):
    """A request's fields other than the engine's parameters, which `read_params` takes from the same JSON.

    A dialect must define `prompts` and `reply`, and may override the other methods. `api/pipeline/generation.py` calls
    them in the order in which they stand here.
    """

    dialect: ClassVar[str]
    several_choices: ClassVar[bool] = True
    # Whether a streamed request whose prompt is too long gets an error event, instead of status 400.
    overflow_in_stream: ClassVar[bool] = False
    has_heartbeats: ClassVar[bool] = True
    # Whether its chats begin with the model's own system prompt and example turns.
    takes_preamble: ClassVar[bool] = True

    model: str | None = None
    stream: bool = False
    user: str = ""
    verbose: bool | None = None
    sse_ping_interval: Annotated[float, Meta(ge=-1, le=INT32_MAX)] | None = None
    response_format: OutputFormat = field(default_factory=OutputFormat)
    extra_params: Any = None

    @classmethod
    def read(cls, sent: Json) -> tuple[Self, Json]:
        """Return the body, and the fields from which the engine's parameters are to be read."""
        fields = sent
        # `extra_params` takes these two, which are no parameters of the engine and are read from the top level.
        if isinstance(extra := sent.get("extra_params"), dict):
            fields = sent | {name: extra[name] for name in ("store", "truncation") if extra.get(name) is not None}
        return typed(fields, cls), fields

    async def recall(self, stored: StoredItems) -> None:
        """Fetch the stored items and earlier turns that the request refers to by id."""

    def end_user(self) -> str:
        """Return the id of the client's own user, by which a key's share is divided."""
        return self.user

    def idle_seconds(self) -> float | None:
        """Return how long the model is to stay loaded afterwards, if the request says. Negative means for ever."""
        return None

    def for_model(self, model: LoadedModel) -> Self:
        """Return the body as it applies to this model, or refuse a model that cannot serve it."""
        return self

    def implied(self) -> Json:
        """Return the engine's parameters that follow from this dialect's own fields, such as `response_format`."""
        return self.response_format.implied()

    def prompts(self, limits: Limits) -> tuple[Prompt, ...]:
        raise NotImplementedError

    def scores_prompt(self) -> bool:
        """Whether the reply needs the probabilities of the prompts' own tokens."""
        return False

    async def prepare(self, request: Request, preparer: Preparer) -> tuple[Request, Jobs]:
        """Return the request and its jobs. A dialect that truncates the prompt returns the truncated request."""
        return request, await preparer.prepare(request)

    def reply(self, exchange: Exchange) -> Reply:
        raise NotImplementedError

    def stored_response(self, reply: Reply) -> StoredResponse | None:
        """Return what to store for this reply, or None if the dialect's replies cannot be fetched by an id."""
        return None
