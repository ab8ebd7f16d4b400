"""Speech to text, by a model whose projector hears."""

import contextlib
from typing import Any

import msgspec
from quart import Blueprint, Response

from api import context
from api.body import typed
from api.dialects import pump
from api.dialects.base import Exchange, check_limit, note_ignored
from api.dialects.transcription import REFUSED, TranscriptionBody, TranscriptionReply, convention_of
from api.dialects.wire import Json, json_response
from api.form import read_form
from api.media.preparing import prepare
from runtime.errors import Fault, RequestError
from runtime.media.formats import Unusable, identify
from runtime.request.params import SamplingParams
from runtime.request.prompts import Request
from runtime.request.reading import KNOWN_KEYS, read_params, read_placement

blueprint = Blueprint("transcriptions", __name__)


@blueprint.post("/v1/audio/transcriptions")
@blueprint.post("/audio/transcriptions")
async def transcribe() -> Response:
    fields = await read_form()
    if not isinstance(fields.get("file"), bytes):
        raise RequestError("`file` is required, as an uploaded file", param="file")
    body = typed(fields, TranscriptionBody)
    caller = context.caller("transcriptions", body.user[:256])
    loaded = await context.hold(body.model, caller)
    if "audio" not in loaded.modalities:
        raise RequestError("This model does not hear: it needs an --mmproj for audio", fault=Fault.NOT_SUPPORTED)
    with contextlib.suppress(Unusable):
        if (found := identify(body.file)).modality != "audio":
            raise RequestError(f"`file` is a {found.name} picture, not audio", param="file")

    options = {name: _value(value) for name, value in fields.items() if name not in body.__struct_fields__}
    params, convention = _params(options, loaded.defaults), convention_of(loaded.chat.source)
    prompts = (body.conversation(convention),)
    asked = Request(prompts=prompts, params=params, placement=read_placement(options), stream=body.stream)
    jobs = await prepare(loaded, asked)
    exchange = Exchange(model=loaded.name, vocabulary=loaded.vocabulary, params=params, jobs=jobs, stream=body.stream)
    reply = TranscriptionReply(exchange, convention)
    channel = context.submit(loaded, jobs, context.placed(caller, asked))

    if body.stream:
        return pump.event_stream(pump.stream(reply, channel, context.settings().http.sse_ping_interval))
    await pump.gather(reply, channel)
    if body.response_format == "text":
        return Response(reply.folded()["text"], content_type="text/plain; charset=utf-8")
    return json_response(reply.folded())


def _params(options: Json, defaults: SamplingParams) -> SamplingParams:
    for name in options:
        if name in REFUSED:
            raise RequestError(f"`{name}` is not supported: {REFUSED[name]}", param=name)
        if name not in KNOWN_KEYS:
            note_ignored("an unknown request field", name)
    params = read_params(options, defaults, {"temperature": 0})
    check_limit(context.settings().limits, "max_stop_strings", len(params.stop), "stop strings", "stop")
    if params.n_cmpl > 1:
        raise RequestError("`n` must be 1 on this route, whose reply holds one transcript", param="n")
    return params


def _value(given: Any) -> Any:
    """A form has only text, where the engine's parameters are numbers and switches."""
    with contextlib.suppress(msgspec.DecodeError, TypeError):
        return msgspec.json.decode(given, type=int | float | bool)
    return given
