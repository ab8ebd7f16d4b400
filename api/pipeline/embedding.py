"""From inputs to their vectors or scores."""

from collections.abc import Callable
from typing import TypeVar

import anyio.to_thread

from actors.front.models.loaded import LoadedModel
from api.dialects.base import check_limit, note_ignored
from api.dialects.embeddings import EmbeddingsBody, RerankBody, envelope, has_markers, openai_entry, read_vector
from api.dialects.raw import raw_prompts
from api.dialects.wire import Json, typed
from api.pipeline import events
from api.pipeline.call import Call
from api.pipeline.preparing import ModelPreparer
from runtime.errors import RequestError
from runtime.request.events import Failure, Finish
from runtime.request.params import SamplingParams
from runtime.request.prompts import Prompt, RawPrompt, Request
from runtime.request.reading import read_params
from runtime.request.tasks import Tokenize
from runtime.status import Caller

_Body = TypeVar("_Body", EmbeddingsBody, RerankBody)
_T = TypeVar("_T")


async def read_inputs(call: Call, kind: type[_Body], fields: Json) -> _Body:
    for name in fields.keys() - set(kind.__struct_fields__):
        note_ignored("an unknown request field", name)
    return await call.offload(lambda: typed(fields, kind))


async def embed(call: Call, body: EmbeddingsBody, *, openai: bool, finish: Callable[[Json | list[Json]], _T]) -> _T:
    """Return what `finish` makes of the reply. It runs in the thread that builds a large one, so it may encode it."""
    if body.input is None and body.content is None:
        raise RequestError("`input` or `content` is required", param="input")
    param, given = ("content", body.content) if body.input is None else ("input", body.input)
    openai = openai and param == "input"
    caller = call.caller("embeddings", body.user)
    loaded = await call.hold(body.model, caller)
    pooled = loaded.info.pooling != "none"
    if openai and not pooled and loaded.settings.engine.embeddings:
        raise RequestError("Pooling `none` gives a vector for each token: use /embedding, or set another --pooling")
    if (body.dimensions or 0) > loaded.info.n_embd:
        raise RequestError(f"`dimensions` takes an integer from 1 to {loaded.info.n_embd}", param="dimensions")
    prompts = await call.offload(lambda: raw_prompts(given, param))
    if body.from_openai_client() and not body.own_token_ids:
        await _refuse_foreign_ids(call, loaded, prompts)
    results = await evaluate(call, loaded, prompts, param, body, caller)

    def respond() -> _T:
        asked = loaded.settings.engine.embd_normalize if body.embd_normalize is None else body.embd_normalize
        norm = asked if pooled else -1
        vectors = [[read_vector(row, body.dimensions, norm) for row in result.vectors] for result in results]
        if not openai:
            lists = ([vector.tolist() for vector in rows] for rows in vectors)
            return finish([{"index": index, "embedding": rows} for index, rows in enumerate(lists)])
        data = [openai_entry(index, rows[0], body.encoding_format or "float") for index, rows in enumerate(vectors)]
        return finish({**envelope(loaded, results), "data": data})

    return await anyio.to_thread.run_sync(respond) if len(results) > 1 or not pooled else respond()


async def evaluate(
    call: Call,
    loaded: LoadedModel,
    prompts: tuple[Prompt, ...],
    param: str,
    body: EmbeddingsBody | RerankBody,
    caller: Caller,
) -> list[Finish]:
    most, side = body.most_tokens(), body.side()
    check_limit(call.settings.limits, "max_inputs", len(prompts), "inputs", param)
    params = read_params({"lora": body.lora}, SamplingParams(n_predict=0, lora=loaded.defaults.lora))
    asked = Request(prompts=prompts, params=params, embed=True, truncate=most, truncate_side=side)
    jobs = await ModelPreparer(call, loaded).prepare(asked)
    results: list[Finish] = []
    with call.submit(loaded, jobs, caller) as channel:
        while len(results) < len(jobs):
            for event in await events.receive(channel):
                if isinstance(event, Failure):
                    raise event.as_error()
                if isinstance(event, Finish):
                    results.append(event)
    return sorted(results, key=lambda result: result.choice)


async def _refuse_foreign_ids(call: Call, loaded: LoadedModel, prompts: tuple[RawPrompt, ...]) -> None:
    """A client that was written for OpenAI makes its ids with tiktoken. To this model they spell another text."""
    if not await call.offload(lambda: all(isinstance(piece, int) for prompt in prompts for piece in prompt.pieces)):
        return
    markers = await loaded.workers.run(Tokenize(RawPrompt(("",)), add_special=True, parse_special=False))
    if all(has_markers(prompt.pieces, markers) for prompt in prompts if prompt.pieces):
        return
    raise RequestError(
        "`input` holds token ids, which clients of OpenAI make with tiktoken, and this model has another tokenizer. "
        "Send text: in LangChain, use OpenAIEmbeddings(check_embedding_ctx_length=False). "
        'If the ids come from this server\'s /tokenize, add "own_token_ids": true',
        param="input",
    )
