"""What OpenAI's Chat Completions and Completions share: the envelope around `choices`, and usage."""

import time
from abc import abstractmethod
from typing import ClassVar

from msgspec import Struct

from api.dialects.base import Exchange, Reply
from api.dialects.choice import Choice, Probs
from api.dialects.errors import openai_error
from api.dialects.native.objects import progress_json, timings_json
from api.dialects.wire import Json, data_frame, encode, new_id
from runtime import __version__
from runtime.errors import RequestError
from runtime.request.events import Ending, Progress
from runtime.request.params import RequestPlacement

FINISH_REASONS = {
    Ending.EOS: "stop",
    Ending.STOP_WORD: "stop",
    Ending.TOOL_CALLS: "tool_calls",
    Ending.LIMIT: "length",
    Ending.CONTEXT: "length",
}
# In llama-server's form, "b" and the build.
_FINGERPRINT = f"b{__version__}-slotwise"


class StreamOptions(Struct):
    include_usage: bool | None = None


def tier_used(placement: RequestPlacement) -> str:
    """A reply's `service_tier`. Any tier but flex runs as the default one does."""
    return "flex" if placement.service_tier == "flex" else "default"


class ChoicesReply(Reply):
    id_prefix: ClassVar[str]
    chunk_object: ClassVar[str]
    whole_object: ClassVar[str]

    def __init__(
        self, exchange: Exchange, options: StreamOptions, probs: Probs = Probs.OF_TEXT, tier: str | None = None
    ) -> None:
        super().__init__(exchange, probs)
        self._include_usage = options.include_usage
        self.completion_id = new_id(self.id_prefix)
        self._envelope = {
            "id": self.completion_id,
            "object": self.chunk_object if exchange.stream else self.whole_object,
            "created": int(time.time()),
            "model": exchange.model,
            "system_fingerprint": _FINGERPRINT,
        }
        if tier:
            self._envelope["service_tier"] = tier
        self._opening = b"data: %b," % encode(self._envelope)[:-1]

    @abstractmethod
    def quiet_choice(self, choice: Choice) -> Json:
        """A chunk's choice that adds no text."""

    @abstractmethod
    def whole_choice(self, choice: Choice) -> Json: ...

    @abstractmethod
    def logprobs(self, choice: Choice) -> Json | None: ...

    def chunk(self, fields: Json) -> bytes:
        """The envelope is the same in every chunk, so it is encoded once."""
        return b"%b%b\n\n" % (self._opening, encode(fields)[1:])

    def heartbeat(self) -> bytes:
        # Not a comment: LangChain's timeout is reset only by a chunk.
        return self.chunk({"choices": [self.quiet_choice(next(choice for choice in self.choices if choice.running))]})

    def progress(self, event: Progress) -> bytes:
        return self.chunk(
            {"choices": [self.quiet_choice(self.choices[event.choice])], **progress_json(event, self.exchange.params)}
        )

    def finish(self, choice: Choice) -> bytes:
        last: Json = {"choices": [self.quiet_choice(choice) | self._ending(choice)]}
        if self.running:
            return self.chunk(last)
        frames = b""
        if self._include_usage:
            frames, last = self.chunk(last), {"choices": [], "usage": self._usage()}
        return frames + self.chunk(last | self._extras()) + b"data: [DONE]\n\n"

    def error(self, error: RequestError) -> bytes:
        return data_frame(openai_error(error))

    def whole(self) -> Json:
        choices = [self.whole_choice(choice) | self._ending(choice) for choice in self.choices]
        return {**self._envelope, "choices": choices, "usage": self._usage(), **self._extras()}

    def _ending(self, choice: Choice) -> Json:
        return {"logprobs": self.logprobs(choice), "finish_reason": FINISH_REASONS[choice.ending]}

    def _extras(self) -> Json:
        return {"timings": timings_json(self.choices[0].finish.usage), **self.verbose()}

    def _usage(self) -> Json:
        """A prompt counts once, however many choices it has."""
        usages = [choice.finish.usage for choice in self.choices]
        step = self.exchange.params.n_cmpl
        by_prompt = [usages[start : start + step] for start in range(0, len(usages), step)]
        prompt = sum(group[0].prompt for group in by_prompt)
        generated = sum(usage.generated for usage in usages)
        cached = sum(min(usage.cache.tokens for usage in group) for group in by_prompt)
        details = {"reasoning_tokens": sum(usage.reasoning for usage in usages)}
        if any(usage.predicted or usage.mispredicted for usage in usages):
            details["accepted_prediction_tokens"] = sum(usage.predicted for usage in usages)
            details["rejected_prediction_tokens"] = sum(usage.mispredicted for usage in usages)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": generated,
            "total_tokens": prompt + generated,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens_details": details,
        }
