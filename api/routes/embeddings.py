"""Embeddings and reranking, in the shapes of llama-server, OpenAI, Jina, Cohere and TEI."""

import numpy as np
from quart import Blueprint, Response, request

from api.dialects.base import check_shared
from api.dialects.embeddings import (
    EmbeddingsBody,
    RerankBody,
    document_pictures,
    document_text,
    envelope,
)
from api.dialects.wire import Json
from api.http.body import read_json
from api.http.context import current
from api.http.replies import json_response
from api.pipeline.embedding import embed, evaluate, read_inputs
from runtime.errors import RequestError
from runtime.request.prompts import Pair

blueprint = Blueprint("embeddings", __name__)


@blueprint.post("/v1/embeddings")
@blueprint.post("/embeddings")
@blueprint.post("/embedding")
async def embeddings() -> Response:
    body = await read_inputs(current(), EmbeddingsBody, await read_json())
    return await embed(current(), body, openai=request.path.startswith("/v1/"), finish=json_response)


@blueprint.post("/v1/rerank")
@blueprint.post("/v2/rerank")
@blueprint.post("/v1/reranking")
@blueprint.post("/rerank")
@blueprint.post("/reranking")
async def rerank() -> Response:
    body = await read_inputs(current(), RerankBody, await read_json())
    tei = body.texts is not None
    documents = body.texts or body.documents or ()
    texts = [document_text(document) for document in documents]
    if not texts:
        raise RequestError("`documents` takes a list of at least one text", param="documents")
    caller = current().caller("embeddings", body.user)
    loaded, query = await current().hold(body.model, caller), document_text(body.query)
    check_shared(current().settings.limits, query, len(texts), "query")
    most = body.max_tokens_per_query or None, body.max_tokens_per_doc or None
    shown = document_pictures(body.query, "query")
    pairs = (
        Pair(query, text, *most, shown, document_pictures(document, f"documents[{index}]"))
        for index, (text, document) in enumerate(zip(texts, documents, strict=True))
    )
    results = await evaluate(current(), loaded, tuple(pairs), "documents", body, caller)
    scores = [float(np.frombuffer(result.vectors[0], np.float32)[0]) for result in results]
    ranked: list[Json] = []
    for index in sorted(range(len(texts)), key=lambda index: -scores[index])[: body.top_n]:
        ranked.append({"index": index, "score" if tei else "relevance_score": scores[index]})
        if body.return_text or body.return_documents:
            ranked[-1] |= {"text": texts[index]} if tei else {"document": {"text": texts[index]}}
    return json_response(ranked if tei else {**envelope(loaded, results), "results": ranked})
