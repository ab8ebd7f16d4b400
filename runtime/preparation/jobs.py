"""From a request to the engine's jobs. Whatever the engine could not take is refused here."""

import hashlib
import secrets
from typing import NamedTuple, assert_never

import msgspec

from runtime.chat.format import ChatFormat
from runtime.errors import ContextOverflow, Fault, RequestError
from runtime.grammar.check import check_grammar
from runtime.llama.vocabulary import Vocabulary
from runtime.preparation.raw_prompts import infill_tokens, pair_tokens, raw_tokens
from runtime.request.job import Job, OutputSpec
from runtime.request.params import RANDOM_SEED
from runtime.request.portable import portable_output, portable_params
from runtime.request.prompts import Conversation, Infill, Pair, Prompt, RawPrompt, Request
from runtime.settings.schema import Limits, ModelSettings
from runtime.status import EngineInfo


class _Tokenised(NamedTuple):
    tokens: list[int]
    boundaries: list[int]
    output: OutputSpec


class Preparer:
    def __init__(
        self, vocabulary: Vocabulary, chat: ChatFormat, info: EngineInfo, settings: ModelSettings, limits: Limits
    ) -> None:
        self._vocabulary, self._chat, self._info = vocabulary, chat, info
        self._settings, self._limits = settings, limits

    def jobs(self, request: Request, tenant: str) -> list[Job]:
        params, placement = portable_params(request.params), request.placement
        self._check_support(request)
        self._vocabulary.check([bias.token for bias in params.logit_bias if isinstance(bias.token, int)], "logit_bias")
        # Hashed, because it is written to disk with the cache.
        tenant = hashlib.sha256(msgspec.json.encode([tenant, placement.cache_salt])).hexdigest()[:32]
        jobs: list[Job] = []
        for prompt in request.prompts:
            tokens, boundaries, output = self._tokenise(prompt, request)
            self._check_length(len(tokens), embed=request.embed)
            if not jobs:
                check_grammar(params, output, self._limits)
            for sibling in range(1 if request.embed else params.n_cmpl):
                job = Job(
                    choice=len(jobs),
                    tokens=tokens,
                    params=params,
                    seed=secrets.randbits(31) if params.seed == RANDOM_SEED else params.seed + sibling,
                    boundaries=boundaries,
                    output=output,
                    id_slot=placement.id_slot,
                    hint=placement.prompt_cache_key,
                    tenant=tenant,
                    stream=request.stream,
                    embed=request.embed,
                )
                jobs.append(job)
        return jobs

    def _tokenise(self, prompt: Prompt, request: Request) -> _Tokenised:
        match prompt:
            case Conversation():
                rendered = self._chat.render(prompt)
                return _Tokenised(rendered.tokens, rendered.boundaries, portable_output(rendered.output))
            case RawPrompt():
                tokens = raw_tokens(prompt, self._vocabulary, special=True)
            case Infill():
                room = self._info.n_ctx - 2 * max(request.params.n_predict, 0)
                suffix_first = self._settings.chat.spm_infill
                tokens = infill_tokens(prompt, self._vocabulary, self._info.n_batch, room, suffix_first=suffix_first)
            case Pair():
                tokens = pair_tokens(prompt, self._vocabulary)
            case _:
                assert_never(prompt)
        return _Tokenised(tokens, [], OutputSpec())

    def _check_support(self, request: Request) -> None:
        engine, ranks = self._settings.engine, self._info.pooling == "rank"
        problem = None
        if any(isinstance(prompt, Pair) for prompt in request.prompts):
            if not ranks or not (engine.embeddings or engine.reranking):
                problem = "This model is not set up for reranking. Start it with `--reranking`"
        elif request.embed:
            if ranks or not engine.embeddings:
                problem = "This model is not set up for embeddings. Start it with `--embeddings`"
        elif self._info.memory == "none":
            problem = "This model makes embeddings, and cannot generate text"
        if problem:
            raise RequestError(problem, fault=Fault.NOT_SUPPORTED)

    def _check_length(self, length: int, *, embed: bool) -> None:
        if not length:
            raise RequestError("the prompt is empty", param="input" if embed else "prompt")
        if embed and length > (longest := min(self._info.n_ctx, self._info.n_ubatch)):
            message = f"an input is too large: it has {length} tokens, and this model takes at most {longest}"
            raise RequestError(message, param="input")
        if not embed and length >= self._info.n_ctx:
            raise ContextOverflow(length, self._info.n_ctx)
