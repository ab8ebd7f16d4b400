"""A background response's job as it is stored, and what must be the same in a server that goes on with it."""

from collections.abc import Sequence
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from actors.front.models.loaded import LoadedModel
from api.dialects.responses.compaction import Summarised
from api.dialects.responses.echo import echoed_tool
from api.dialects.wire import Json, encode
from runtime.errors import RequestError
from runtime.models.model_files import fits_engine
from runtime.request.events import Delta
from runtime.request.job import Job
from runtime.request.params import SamplingParams
from runtime.status import EngineInfo

# Of `StoredJob` and `Delta` as MessagePack. tests/released/ keeps a file, which every later release must take up.
JOB_FORMAT = 1


class Weights(Struct, frozen=True):
    """Hashes of a model and of the adapters that a job runs under, each with its scale."""

    model: str
    adapters: tuple[tuple[str, float], ...]

    @classmethod
    def of(cls, job: Job, info: EngineInfo) -> Self:
        return cls(
            info.fingerprint, tuple(sorted((info.adapters[id].fingerprint, scale) for id, scale in job.adapters))
        )


class StoredJob(Struct, frozen=True, kw_only=True):
    """The next server prepares `request` anew, since that gives it the grammar, the tools and the pictures.

    The prompt and the parameters are kept too. A template may tell the date, and the defaults may have been edited.

    A response that `compacts` is first stored with its summary's job, which the next server begins anew. Once it is
    `summarised`, the job that answers takes that one's place.
    """

    request: bytes  # JSON, without the input, which the record has with all earlier turns
    own_items: int  # how many of those items are this turn's
    request_id: str
    model: str
    weights: Weights
    params: SamplingParams
    prompt: bytes
    media: tuple[tuple[bytes, int], ...]  # each chunk's key and start
    syntax: tuple[str | None, str | None, str]
    trace_parent: dict[str, str] = {}
    compacts: bool = False
    summarised: Summarised | None = None

    @classmethod
    def of(
        cls, job: Job, fields: Json, info: EngineInfo, *, request_id: str, model: str, own_items: int, compacts: bool
    ) -> Self:
        request = {name: value for name, value in fields.items() if name != "input"}
        # This leaves out the credentials of hosted tools.
        request["tools"] = [echoed_tool(tool) for tool in fields.get("tools") or ()]
        return cls(
            request=encode(request),
            own_items=own_items,
            request_id=request_id,
            model=model,
            weights=Weights.of(job, info),
            compacts=compacts,
            **_kept_of(job),
        )

    @property
    def summarises(self) -> bool:
        return self.compacts and not self.summarised

    def after_summary(self, summarised: Summarised, answer: Job) -> Self:
        return replace(self, summarised=summarised, **_kept_of(answer))

    def check_model(self, info: EngineInfo) -> None:
        if info.fingerprint != self.weights.model:
            raise RequestError("its model has changed")

    def continued(self, fresh: Job, deltas: Sequence[Delta], model: LoadedModel) -> Job:
        """Return the job that goes on after `deltas`. `fresh` is what this server has made of the request.

        Raises RequestError if the rest would not be a part of the same reply.
        """
        info = model.info
        self.check_model(info)
        if Weights.of(fresh, info) != self.weights:
            raise RequestError("its model's adapters have changed")
        if self.summarises:
            return fresh
        if _syntax(fresh) != self.syntax:
            raise RequestError("its model's chat template or thinking has changed")
        if [chunk.key for chunk in fresh.media] != [key for key, _ in self.media]:
            raise RequestError("its pictures or audio, or the model's projector, have changed")
        job = replace(
            fresh,
            params=replace(self.params, json_schema=fresh.params.json_schema),
            prompt=self.prompt,
            boundaries=fresh.boundaries if fresh.prompt == self.prompt else (),
            media=tuple(replace(chunk, start=start) for chunk, (_, start) in zip(fresh.media, self.media, strict=True)),
            replay=tuple(delta.token for delta in deltas),
        )
        # Its last token may have filled the context, and then it only has to end.
        if not fits_engine(job, -1, info, context_shift=model.settings.engine.context_shift):
            raise RequestError(f"it no longer fits the context of {info.n_ctx} tokens")
        return job


class LeftJob(Struct, frozen=True):
    """A background response that has not ended, and that no server is running."""

    number: int
    id: str
    owner: str
    server: str
    model: str
    cancelled: bool


def _kept_of(job: Job) -> dict[str, Any]:
    return {
        # The request has the schema, whose numbers may be too large for MessagePack.
        "params": replace(job.params, json_schema=None),
        "prompt": job.prompt,
        "media": tuple((chunk.key, chunk.start) for chunk in job.media),
        "syntax": _syntax(job),
    }


def _syntax(job: Job) -> tuple[str | None, str | None, str]:
    """What decides how the reply's tokens are parsed."""
    return job.output.tool_syntax, job.output.reasoning_syntax, job.output.lead
