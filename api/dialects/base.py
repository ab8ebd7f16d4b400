"""What a dialect is: a `Body` that becomes prompts, and a `Reply` that turns events into its wire form."""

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
from runtime.request.encoding import Shape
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
# Past this many bytes, what a reply's choices have in common is given with the first of them only.
_MOST_REPEATED = 4 << 20


def check_limit(limits: Limits, name: str, count: int, what: str, param: str) -> None:
    if count > (most := getattr(limits, name)):
        flag = name.replace("_", "-")
        raise RequestError(f"The request has {count} {what}; at most {most} are allowed by --{flag}", param=param)


def check_shared(limits: Limits, text: str, prompts: int, param: str) -> None:
    """Text that is a part of several prompts is tokenised and evaluated for each, so it counts for each."""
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
    """Fed a request's events through `write`, which returns SSE, or through `record`, and then `folded`."""

    completion_id = ""
    call_prefix = "call_"  # before a block's id, in the id of a tool call
    # Whether the dialect's clients usually send a reply's reasoning back with their next request.
    reasoning_comes_back = False
    has_sequel = False  # whether `sequel` is to see the end of its one job

    def __init__(self, exchange: Exchange, probs: Probs = Probs.OF_TEXT) -> None:
        self.exchange = exchange
        self.choices = [Choice(index, probs) for index in range(len(exchange.jobs))]
        self.running = len(self.choices)
        self.on_end: Callable[[Reply], None] | None = None  # called once every choice has finished
        self._prompt_text = functools.cache(functools.partial(_prompt_text, exchange))

    def record(self, event: Event) -> list[Fragment]:
        if isinstance(event, Delta):
            return self.choices[event.choice].add(event)
        if isinstance(event, Failure):
            raise RequestError(event.message, fault=event.fault)
        if isinstance(event, Finish):
            self.choices[event.choice].close(event)
            self.running -= 1
            if self.on_end and not self.running:
                self.on_end(self)
        return []

    def write(self, event: Event) -> bytes:
        """Raises RequestError for a `Failure`."""
        fragments = self.record(event)
        if isinstance(event, Delta):
            return self.delta(self.choices[event.choice], event, fragments)
        if isinstance(event, Finish):
            return self.finish(self.choices[event.choice])
        if isinstance(event, PromptProbs):
            return self.prompt_probs(self.choices[event.choice])
        assert isinstance(event, Progress)
        return self.progress(event)

    async def sequel(self, finish: Finish, preparer: "Preparer") -> Jobs | Finish:
        """Return the job that is to follow the one that has finished, or else the event with which the reply ends."""
        return finish

    def prompt_probs(self, choice: Choice) -> bytes:
        """Only for a body that `scores_prompt`."""
        raise NotImplementedError

    @abstractmethod
    def start(self) -> bytes:
        """What is sent at once, while the request may still be in the queue."""

    @abstractmethod
    def heartbeat(self) -> bytes: ...

    @abstractmethod
    def progress(self, event: Progress) -> bytes: ...

    @abstractmethod
    def delta(self, choice: Choice, event: Delta, fragments: list[Fragment]) -> bytes: ...

    @abstractmethod
    def finish(self, choice: Choice) -> bytes:
        """A choice's end, and once none is `running`, the stream's."""

    @abstractmethod
    def error(self, error: RequestError) -> bytes:
        """The last event of a stream that failed."""

    @abstractmethod
    def folded(self) -> Json | list[Json]: ...

    def probs(self, positions: list[TokenProbs]) -> list[Json]:
        probabilities = self.exchange.params.post_sampling_probs
        return probs_json(positions, top=self.exchange.top_probs, probabilities=probabilities)

    def text_probs(self, choice: Choice) -> list[Json]:
        """The probs not yet sent."""
        return self.probs(choice.take_probs()) if self.exchange.params.n_probs else []

    def summary(self, choice: Choice) -> Json:
        """llama-server's own account of a finished choice."""
        exchange, finish, text = self.exchange, choice.finish, choice.text()
        params = exchange.params
        return {
            "index": choice.index,
            "content": "" if exchange.stream else text,
            "tokens": choice.tokens if params.return_tokens and not exchange.stream else [],
            "id_slot": finish.slot,
            "stop": True,
            "model": exchange.model,
            "tokens_predicted": finish.usage.generated,
            "tokens_evaluated": finish.usage.prompt,
            "generation_settings": self._settings[choice.index > 0],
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
        whole = params_json(params, stream=exchange.stream, redact=False)
        if len(self.choices) == 1:
            return whole, whole
        brief = params_json(params, stream=exchange.stream, redact=True)
        repeated = (len(encode(whole)) - len(encode(brief))) * (len(self.choices) - 1)
        return whole, brief if repeated > _MOST_REPEATED else whole

    @functools.cached_property
    def _repeats_prompts(self) -> bool:
        exchange = self.exchange
        prompts = range(len(self.choices) // exchange.params.n_cmpl)
        return sum(len(self._prompt_text(at)) for at in prompts) * (exchange.params.n_cmpl - 1) <= _MOST_REPEATED

    def _prompt(self, choice: Choice) -> str:
        prompt, sibling = divmod(choice.index, self.exchange.params.n_cmpl)
        return self._prompt_text(prompt) if not sibling or self._repeats_prompts else ""


def _prompt_text(exchange: Exchange, prompt: int) -> str:
    """Without the placeholders of pictures and audio, which are negative."""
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
        schema = wrapper.schema or self.schema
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

    async def measure(self, file: Media, salt: str) -> Shape:
        """Return what a file holds, for a model that has a projector."""

    async def offload(self, work: Callable[[], _T]) -> _T:
        """Do work that grows with the request, without holding up other streams."""

    def with_limits(self, n_ctx: int, infill_tokens: int) -> "Preparer":
        """Return one that prepares prompts for that context, and keeps that many tokens around a cursor."""


class StoredItems(Protocol):
    """The stored responses of the request's key."""

    @property
    def enabled(self) -> bool: ...

    async def items(self, ids: Sequence[str]) -> dict[str, Json]:
        """Return the items with these ids, as far as there are any."""

    async def history(self, id: str) -> list[Json] | None:
        """Return a response's input and output, or None if there is no such response."""

    async def conversation(self, id: str) -> list[Json]:
        """Return the items that a response in this conversation follows."""

    async def add_turn(self, id: str, response_id: str, items: Sequence[Json], restart: Json | None) -> None:
        """Add a response's items to a conversation. `restart` is the one that stands for all before it, if any."""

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

    A dialect defines `prompts` and `reply`. The pipeline calls the other methods too, in the order in which they stand
    here, and a dialect overrides those in which it is special.
    """

    dialect: ClassVar[str]
    several_choices: ClassVar[bool] = True
    # Whether a stream reports a context overflow as an event, where others have status 400.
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
        """Take in the earlier turns that the request names and does not hold."""

    def end_user(self) -> str:
        return self.user

    def idle_seconds(self) -> float | None:
        """For how long the model is to stay loaded afterwards, if the request says. A negative time is for ever."""
        return None

    def for_model(self, model: LoadedModel) -> Self:
        """Return the body as it applies to this model, or refuse a model that cannot serve it."""
        return self

    def implied(self) -> Json:
        """The engine's parameters that this dialect spells in a form of its own."""
        return self.response_format.implied()

    def prompts(self, limits: Limits) -> tuple[Prompt, ...]:
        raise NotImplementedError

    def scores_prompt(self) -> bool:
        """Whether the reply needs the probabilities of the prompts' own tokens."""
        return False

    async def prepare(self, request: Request, preparer: Preparer) -> tuple[Request, Jobs]:
        """Return the request, as far as it is kept, and its jobs."""
        return request, await preparer.prepare(request)

    def reply(self, exchange: Exchange) -> Reply:
        raise NotImplementedError

    def stored_response(self, reply: Reply) -> StoredResponse | None:
        """None in a dialect whose replies cannot be fetched by an id."""
        return None
