"""What a dialect is: a `Body` that becomes prompts, and a `Reply` that turns events into its wire form."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import structlog
from msgspec import Meta, Struct, field, structs

from api.dialects.choice import Choice, Fragment
from api.dialects.native import params_json, probs_json, timings_json
from api.dialects.wire import Json
from runtime.errors import RequestError
from runtime.llama.vocabulary import Vocabulary
from runtime.request.events import Delta, Ending, Event, Failure, Finish, Progress, TokenProbs
from runtime.request.job import Job
from runtime.request.params import INT32_MAX, Bias, SamplingParams
from runtime.request.prompts import Prompt
from runtime.settings.schema import Limits

log = structlog.get_logger()

_STOP_TYPES = {Ending.STOP_WORD: "word", Ending.LIMIT: "limit", Ending.CONTEXT: "limit"}
_MOST_IGNORED = 256
_ignored: set[tuple[str, str]] = set()


def check_limit(limits: Limits, name: str, count: int, what: str, param: str) -> None:
    if count > (most := getattr(limits, name)):
        flag = name.replace("_", "-")
        raise RequestError(f"The request has {count} {what}; at most {most} are allowed by --{flag}", param=param)


def note_ignored(what: str, name: str) -> None:
    """Log, once for each name, that a request held something which has no effect."""
    if len(_ignored) < _MOST_IGNORED and (what, name[:64]) not in _ignored:
        _ignored.add((what, name[:64]))
        log.warning(f"ignoring {what}", name=name[:64])


@dataclass(frozen=True, slots=True, kw_only=True)
class Exchange:
    """What a reply needs to know of its request. `top_probs` is the number of alternatives to show for each token."""

    model: str
    vocabulary: Vocabulary
    params: SamplingParams
    jobs: Sequence[Job]
    stream: bool
    verbose: bool
    top_probs: int


class Reply(ABC):
    """Fed a request's events through `write`, which returns SSE, or through `record`, and then `folded`."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self.choices = [Choice(index, exchange.params) for index in range(len(exchange.jobs))]
        self.running = len(self.choices)
        self._prompt_text = functools.cache(functools.partial(_prompt_text, exchange))

    def record(self, event: Event) -> list[Fragment]:
        if isinstance(event, Delta):
            return self.choices[event.choice].add(event)
        if isinstance(event, Failure):
            raise RequestError(event.message, fault=event.fault)
        if isinstance(event, Finish):
            self.choices[event.choice].close(event)
            self.running -= 1
        return []

    def write(self, event: Event) -> bytes:
        """Raises RequestError for a `Failure`."""
        fragments = self.record(event)
        if isinstance(event, Delta):
            return self.delta(self.choices[event.choice], event, fragments)
        if isinstance(event, Finish):
            return self.finish(self.choices[event.choice])
        assert isinstance(event, Progress)
        return self.progress(event)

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
        """The probs not yet sent, without the end token's, which has no text."""
        if not self.exchange.params.n_probs:
            return []
        return self.probs([probs for probs in choice.take_probs() if probs.chosen.piece])

    def prompt_text(self, choice: Choice) -> str:
        return self._prompt_text(choice.index // self.exchange.params.n_cmpl)

    def summary(self, choice: Choice) -> Json:
        """llama-server's own account of a finished choice."""
        exchange, finish, text = self.exchange, choice.finish, choice.text()
        params = exchange.jobs[choice.index].params
        if params.ignore_eos:
            bans = (Bias(token, -math.inf) for token in sorted(exchange.vocabulary.end_tokens))
            params = structs.replace(params, logit_bias=(*params.logit_bias, *bans))
        return {
            "index": choice.index,
            "content": "" if exchange.stream else text,
            "tokens": choice.tokens if params.return_tokens and not exchange.stream else [],
            "id_slot": finish.slot,
            "stop": True,
            "model": exchange.model,
            "tokens_predicted": finish.usage.generated,
            "tokens_evaluated": finish.usage.prompt,
            "generation_settings": params_json(params, stream=exchange.stream, redact=False),
            "prompt": self.prompt_text(choice),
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


def _prompt_text(exchange: Exchange, prompt: int) -> str:
    return exchange.vocabulary.detokenize(exchange.jobs[prompt * exchange.params.n_cmpl].tokens)


class SchemaWrapper(Struct):
    schema: Json | None = None


class OutputFormat(Struct):
    """OpenAI's `response_format` and `text.format`, and Anthropic's `output_config.format`."""

    type: Literal["text", "json_object", "json_schema"] | None = None
    schema: Json | None = None
    json_schema: SchemaWrapper | None = None

    def implied(self) -> Json:
        if self.type in (None, "text"):
            return {}
        return {"json_schema": (self.json_schema.schema if self.json_schema else self.schema) or {"type": "object"}}


class Body(Struct, kw_only=True):
    """A request's fields other than the engine's parameters, which `read_params` takes from the same JSON."""

    dialect: ClassVar[str]
    several_choices: ClassVar[bool] = True
    # Whether a stream reports a context overflow as an event, where others have status 400.
    overflow_in_stream: ClassVar[bool] = False

    model: str | None = None
    stream: bool = False
    user: str = ""
    verbose: bool | None = None
    sse_ping_interval: Annotated[float, Meta(ge=-1, le=INT32_MAX)] | None = None
    response_format: OutputFormat = field(default_factory=OutputFormat)
    extra_params: Any = None

    def prompts(self, limits: Limits) -> tuple[Prompt, ...]:
        raise NotImplementedError

    def reply(self, exchange: Exchange) -> Reply:
        raise NotImplementedError

    def implied(self) -> Json:
        """The engine's parameters that this dialect spells in a form of its own."""
        return self.response_format.implied()

    def end_user(self) -> str:
        return self.user
