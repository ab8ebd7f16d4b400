"""OpenAI's audio transcriptions, as a conversation with a model that hears."""

import contextlib
import math
from dataclasses import dataclass
from typing import Any, Self, get_args

import msgspec
from msgspec import Struct, field, structs

from actors.front.models.loaded import Jobs, LoadedModel
from api.dialects.base import Body, Exchange, Preparer, Reply
from api.dialects.choice import BlockKind, Choice, Fragment
from api.dialects.errors import openai_error
from api.dialects.references import Reference
from api.dialects.wire import Json, data_frame, typed
from runtime.errors import Fault, RequestError
from runtime.request.events import Delta, Ending, Progress
from runtime.request.files import holding
from runtime.request.prompts import Conversation, Message, Prompt, Request
from runtime.request.reading import FIELDS
from runtime.settings.schema import Limits

# These bounds stand in for the limits on a JSON body.
_LONGEST_JSON = 64 << 10
_Scalar = int | float | bool
_Shallow = _Scalar | dict[str, _Scalar] | list[str | dict[str, _Scalar]]
_REFUSED = {
    "timestamp_granularities": "a chat model does not say when each word was spoken",
    "known_speaker_names": "speakers are not told apart",
    "known_speaker_references": "speakers are not told apart",
    "include": "use /v1/chat/completions for log-probabilities",
}


@dataclass(frozen=True)
class Convention:
    """How a family of models was trained to be asked. What it writes before `start` is not the transcript."""

    system: str = ""
    instruction: str = "Transcribe audio to text"
    start: str = ""


# By a tag that only that family's template has.
_CONVENTIONS = {
    "<|tool_list_start|>": Convention(system="Perform ASR.", instruction=""),
    "<additional_tools>": Convention(system="Perform ASR.", instruction=""),
    "<asr_text>": Convention(start="<asr_text>"),
}


def convention_of(template: str) -> Convention:
    return next((convention for tag, convention in _CONVENTIONS.items() if tag in template), Convention())


class TranscriptionForm(Struct, kw_only=True):
    """The fields of the form that are no parameters of the engine."""

    file: bytes = b""
    file_id: str = ""
    model: str | None = None
    user: str = ""
    prompt: str = ""
    language: str = ""
    languages: list[str] = field(default_factory=list)
    keywords: list[str] = field(default_factory=list)
    response_format: str = "json"
    stream: bool = False

    def recording(self) -> Reference:
        return Reference("audio", self.file, "file_id" if self.file_id else "file", file_id=self.file_id)

    def conversation(self, convention: Convention) -> Conversation:
        """`prompt` comes before the instruction. OpenAI's clients put names or the preceding text there."""
        if self.response_format not in ("json", "verbose_json", "text"):
            message = "`response_format` takes `json`, `verbose_json` or `text`: a chat model gives no times"
            raise RequestError(message, param="response_format")
        hints = {
            "language": ", ".join(filter(None, (self.language, *self.languages))),
            "words": ", ".join(self.keywords),
        }
        words = [convention.instruction, *(f"({name}: {hint})" for name, hint in hints.items() if hint)]
        text = "\n\n".join(filter(None, (self.prompt, " ".join(filter(None, words)))))
        asked = holding(Message("user", place="file"), [text, self.recording()])
        system = [Message("system", convention.system)] if convention.system else []
        return Conversation(messages=(*system, asked), thinking=False)


class TranscriptionBody(Body, kw_only=True):
    """`convention` is known once the model is, and `seconds` once the recording has been measured."""

    dialect = "transcriptions"
    several_choices = False
    takes_preamble = False

    form: TranscriptionForm
    convention: Convention = Convention()
    seconds: float = 0.0

    @classmethod
    def read(cls, sent: Json) -> tuple[Self, Json]:
        if "file" in sent and "file_id" in sent:
            raise RequestError("Give either `file` or `file_id`", param="file_id")
        if not isinstance(sent.get("file"), bytes) and "file_id" not in sent:
            raise RequestError("`file` is required, as an uploaded file, or else a `file_id`", param="file")
        form = typed(sent, TranscriptionForm)
        fields = {name: _parameter(name, value) for name, value in sent.items() if name not in form.__struct_fields__}
        return cls(form=form, model=form.model, user=form.user, stream=form.stream), fields

    def for_model(self, model: LoadedModel) -> Self:
        if not model.layouts or "audio" not in model.modalities:
            raise RequestError("This model does not hear: it needs an --mmproj for audio", fault=Fault.NOT_SUPPORTED)
        return structs.replace(self, convention=convention_of(model.chat.source))

    def implied(self) -> Json:
        return {"temperature": 0}

    def prompts(self, limits: Limits) -> tuple[Prompt, ...]:
        return (self.form.conversation(self.convention),)

    async def prepare(self, request: Request, preparer: Preparer) -> tuple[Request, Jobs]:
        shape = await preparer.measure(self.form.recording(), request.placement.cache_salt)
        if shape.modality != "audio":
            raise RequestError("`file` is a picture, not audio", param="file")
        assert preparer.model.layouts
        self.seconds = shape.width / preparer.model.layouts.projector.sample_rate
        return await super().prepare(request, preparer)

    def reply(self, exchange: Exchange) -> Reply:
        return TranscriptionReply(exchange, self)


def _parameter(name: str, given: Any) -> Any:
    """Return a parameter's value. A form has only text, so one of another type comes as JSON."""
    if name in _REFUSED:
        raise RequestError(f"`{name}` is not supported: {_REFUSED[name]}", param=name)
    # This is how OpenAI's SDKs spell an object or a list of objects.
    if "[" in name and (whole := name.partition("[")[0]) in (*FIELDS, "extra_params"):
        raise RequestError(f"In a form, `{whole}` must be one field that holds JSON", param=whole)
    if not isinstance(given, str) or len(given) > _LONGEST_JSON or get_args(FIELDS.get(name))[:1] == (str,):
        return given
    with contextlib.suppress(msgspec.DecodeError):
        # One stop string may well look like a number.
        return msgspec.json.decode(given, type=list[str] if name == "stop" else _Shallow)
    return given


class TranscriptionReply(Reply):
    def __init__(self, exchange: Exchange, body: TranscriptionBody) -> None:
        super().__init__(exchange)
        self._body = body
        self._start = body.convention.start
        self._said = ""
        self._sent = 0

    def start(self) -> bytes:
        return self.heartbeat()

    def heartbeat(self) -> bytes:
        return b":\n\n"

    def progress(self, event: Progress) -> bytes:
        return b""

    def delta(self, choice: Choice, event: Delta, fragments: list[Fragment]) -> bytes:
        self._said += "".join(text for block, text in fragments if block.kind is BlockKind.TEXT)
        return self._news(self._said.partition(self._start)[2] if self._start else self._said)

    def finish(self, choice: Choice) -> bytes:
        done = self._done()
        return self._news(done["text"]) + data_frame(done) + b"data: [DONE]\n\n"

    def error(self, error: RequestError) -> bytes:
        return data_frame(openai_error(error))

    def whole(self) -> Json:
        form, seconds = self._body.form, self._body.seconds
        if form.response_format != "verbose_json":
            return self._done()
        # It has no `segments`, since the model gives no times.
        usage = {"type": "duration", "seconds": math.ceil(seconds)}
        text = self._done()["text"]
        return {"task": "transcribe", "language": form.language, "duration": seconds, "text": text, "usage": usage}

    def _done(self) -> Json:
        (choice,) = self.choices
        if choice.finish.ending is Ending.CONTEXT:
            # The reply has no field that could say that it was cut.
            raise RequestError("The transcript does not fit the context; send the audio in parts", param="file")
        text, usage = choice.text(), choice.finish.usage
        counts = {"input_tokens": usage.prompt, "output_tokens": usage.generated}
        details = {"input_tokens_details": {"cached_tokens": usage.cache.tokens}}
        return {
            "type": "transcript.text.done",
            "text": text.split(self._start, 1)[-1] if self._start else text,
            "usage": {"type": "tokens", **counts, "total_tokens": sum(counts.values()), **details},
        }

    def _news(self, transcript: str) -> bytes:
        news, self._sent = transcript[self._sent :], len(transcript)
        return data_frame({"type": "transcript.text.delta", "delta": news}) if news else b""
