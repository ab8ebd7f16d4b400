"""llama-server's own /completion and /infill."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from api.dialects.base import Body, Exchange, Reply
from api.dialects.choice import Choice, Fragment, Probs
from api.dialects.errors import native_error
from api.dialects.native.objects import progress_json, timings_json
from api.dialects.raw import raw_prompts, text_prompt
from api.dialects.wire import Json, data_frame
from runtime.errors import RequestError
from runtime.request.events import Delta, Progress
from runtime.request.prompts import Infill, Prompt, SourceFile
from runtime.settings.schema import Limits


class NativeBody(Body, kw_only=True):
    dialect = "native"

    response_fields: Annotated[list[str], Meta(max_length=256)] = field(default_factory=list)

    def reply(self, exchange: Exchange) -> Reply:
        return NativeReply(exchange, self.response_fields)


class CompletionBody(NativeBody, kw_only=True):
    prompt: Any

    def prompts(self, limits: Limits) -> tuple[Prompt, ...]:
        return raw_prompts(self.prompt, "prompt")


class ExtraFile(Struct):
    text: str
    filename: str | None = None


class InfillBody(NativeBody, kw_only=True):
    input_prefix: Any
    input_suffix: Any
    input_extra: list[ExtraFile] = field(default_factory=list)
    prompt: str = ""

    def prompts(self, limits: Limits) -> tuple[Prompt, ...]:
        prefix, suffix = text_prompt(self.input_prefix, "input_prefix"), text_prompt(self.input_suffix, "input_suffix")
        extra = tuple(SourceFile(file.filename or "tmp", file.text) for file in self.input_extra)
        return (Infill(prefix, suffix, text_prompt(self.prompt, "prompt"), extra),)


class NativeReply(Reply):
    def __init__(self, exchange: Exchange, fields: list[str]) -> None:
        super().__init__(exchange, Probs.OF_EVERY_TOKEN if exchange.params.stop else Probs.AS_SAMPLED)
        self._fields = {path: path.split("/") for path in fields}

    def start(self) -> bytes:
        return self.heartbeat()

    def heartbeat(self) -> bytes:
        return b":\n\n"

    def progress(self, event: Progress) -> bytes:
        return data_frame(
            self._partial(self.choices[event.choice], "", []) | progress_json(event, self.exchange.params)
        )

    def delta(self, choice: Choice, event: Delta, fragments: list[Fragment]) -> bytes:
        fields = self._partial(choice, "".join([text for _, text in fragments]), [event.token])
        if event.probs:
            fields["completion_probabilities"] = self.probs(choice.take_probs())
        if event.usage:
            fields["timings"] = timings_json(event.usage)
        return data_frame(fields)

    def finish(self, choice: Choice) -> bytes:
        return data_frame(self._final(choice))

    def error(self, error: RequestError) -> bytes:
        return data_frame(native_error(error))

    def whole(self) -> Json | list[Json]:
        finals = [self._final(choice) for choice in self.choices]
        return finals if len(finals) > 1 else finals[0]

    def _partial(self, choice: Choice, text: str, tokens: list[int]) -> Json:
        return {
            "index": choice.index,
            "content": text,
            "tokens": tokens,
            "stop": False,
            "id_slot": -1,
            "tokens_predicted": len(choice.tokens),
            "tokens_evaluated": len(self.exchange.jobs[choice.index].tokens),
        }

    def _final(self, choice: Choice) -> Json:
        final = self.summary(choice)
        if probs := choice.take_probs():
            final["completion_probabilities"] = self.probs(probs)
        return _select(final, self._fields) if self._fields else final


def _select(final: Json, paths: dict[str, list[str]]) -> Json:
    """The values at `paths`, such as "timings/prompt_n". A path that leads nowhere is left out."""
    selected = {}
    for path, keys in paths.items():
        value: Any = final
        for key in keys:
            if not isinstance(value, dict) or key not in value:
                break
            value = value[key]
        else:
            selected[path] = value
    return selected
