"""From a request to the engine's jobs. Whatever the engine could not take is refused here."""

import hashlib
import math
import secrets
from array import array
from typing import NamedTuple, assert_never

import msgspec

from runtime.chat.format import ChatFormat
from runtime.errors import ContextOverflow, Fault, RequestError
from runtime.grammar.markers import call_bans, reasoning_end
from runtime.grammar.tokens import TokenTable
from runtime.llama.vocabulary import Vocabulary
from runtime.preparation.raw_prompts import RawTokenizer
from runtime.request.files import FileTable, files_of, tokens_of
from runtime.request.job import Biases, Job, OutputSpec, Share
from runtime.request.media import MediaChunk
from runtime.request.params import INT32_MAX, RANDOM_SEED, SamplingParams
from runtime.request.prompts import Conversation, Infill, Pair, Prompt, RawPrompt, Request
from runtime.settings.schema import ModelSettings
from runtime.status import EngineInfo

# A sum of biases that overflowed to infinity would turn a masked logit into NaN.
_LARGEST_BIAS = 1e30
# More characters than a token has on average, in any language.
_CHARACTERS_OF_A_TOKEN = 8


class _Tokenised(NamedTuple):
    tokens: list[int]
    boundaries: tuple[int, ...] = ()
    output: OutputSpec = OutputSpec()
    media: tuple[MediaChunk, ...] = ()


class JobMaker:
    def __init__(self, vocabulary: Vocabulary, chat: ChatFormat, table: TokenTable, settings: ModelSettings) -> None:
        self.raw = RawTokenizer(vocabulary, chat.tokenizer)
        self._vocabulary, self._chat, self._table, self._settings = vocabulary, chat, table, settings

    def jobs(self, request: Request, tenant: str, engine: EngineInfo, files: FileTable) -> list[Job]:
        """Return one job for each choice of each prompt.

        The jobs share their parameters and prompts as objects, so that these cross a pipe only once.
        """
        params, placement = request.params, request.placement
        self._check_support(request, engine)
        biases = resolve_biases(params, self._vocabulary)
        # Hashed, because it is written to disk with the cache.
        tenant = hashlib.sha256(msgspec.json.encode([tenant, placement.cache_salt])).hexdigest()[:32]
        prediction = self._prediction(placement.prediction, engine.n_ctx)
        jobs: list[Job] = []
        for prompt in request.prompts:
            if request.embed:
                tokens, boundaries, output, media = _Tokenised(self._input_tokens(prompt, request, engine))
            else:
                tokens, boundaries, output, media = self._tokenise(prompt, params, tenant, engine, files)
                if not tokens:
                    raise RequestError("the prompt is empty", param="prompt")
                if len(tokens) >= engine.n_ctx:
                    raise ContextOverflow(len(tokens), engine.n_ctx)
                if media:
                    _check_chunks(prompt, files, tokens, engine)
            packed = array("i", tokens).tobytes()
            bans, closing = call_bans(output, self._table), reasoning_end(params, output, self._table)
            for nth_choice in range(1 if request.embed else params.n_cmpl):
                job = Job(
                    choice=len(jobs),
                    prompt=packed,
                    params=params,
                    seed=secrets.randbits(31) if params.seed == RANDOM_SEED else params.seed + nth_choice,
                    boundaries=boundaries,
                    output=output,
                    biases=biases,
                    bans=bans,
                    reasoning_end=closing,
                    id_slot=placement.id_slot,
                    hint=placement.prompt_cache_key,
                    retain=placement.retain,
                    tenant=tenant,
                    stream=request.stream,
                    embed=request.embed,
                    unscored=len(tokens) - 1 if request.score_prompt else 0,
                    prediction=prediction,
                    media=media,
                    share=Share(priority=placement.urgency),
                    purpose="reply" if placement.generate else "prewarm",
                )
                jobs.append(job)
        return jobs

    def _tokenise(
        self, prompt: Prompt, params: SamplingParams, tenant: str, engine: EngineInfo, files: FileTable
    ) -> _Tokenised:
        match prompt:
            case Conversation():
                rendered = self._chat.render(prompt, tenant, engine.n_ctx, tokens_of(prompt, files))
                return _Tokenised(rendered.tokens, tuple(rendered.boundaries), rendered.output, tuple(rendered.media))
            case RawPrompt():
                tokens, media = self.raw.with_files(prompt, files, engine.n_ctx)
                return _Tokenised(tokens, media=tuple(media))
            case Infill():
                room, suffix_first = engine.n_ctx - 2 * max(params.n_predict, 0), self._settings.chat.spm_infill
                window = INT32_MAX if prompt.whole else engine.n_batch
                return _Tokenised(self.raw.infill(prompt, window, room, suffix_first=suffix_first))
            case Pair():
                raise RequestError("a query and a document can only be ranked")
            case _:
                assert_never(prompt)

    def _prediction(self, text: str, n_ctx: int) -> bytes:
        """Tokenise the client's prediction, up to the context's length, which no reply can exceed."""
        tokens = self._vocabulary.tokenize(text[: n_ctx * _CHARACTERS_OF_A_TOKEN]) if text else []
        return array("i", tokens[:n_ctx]).tobytes()

    def _input_tokens(self, prompt: Prompt, request: Request, engine: EngineInfo) -> list[int]:
        """An input is evaluated in one piece, so it must fit a physical batch too."""
        assert isinstance(prompt, RawPrompt | Pair)
        longest = min(engine.n_ctx, engine.n_ubatch)
        most = None if request.truncate is None else min(request.truncate, longest)
        tokens = self.raw.input(prompt, most, request.truncate_side)
        if len(tokens) > longest:
            message = f"an input is too large: it has {len(tokens)} tokens, and this model takes at most {longest}"
            raise RequestError(message, param="input")
        return tokens

    def _check_support(self, request: Request, engine: EngineInfo) -> None:
        settings, ranks = self._settings.engine, engine.pooling == "rank"
        problem = None
        if any(isinstance(prompt, Pair) for prompt in request.prompts):
            if not ranks or not (settings.embeddings or settings.reranking):
                problem = "This model is not set up for reranking. Start it with `--reranking`"
        elif request.embed:
            if ranks or not settings.embeddings:
                problem = "This model is not set up for embeddings. Start it with `--embeddings`"
        elif engine.memory == "none":
            problem = "This model makes embeddings, and cannot generate text"
        if problem:
            raise RequestError(problem, fault=Fault.NOT_SUPPORTED)
        if (request.embed or request.score_prompt) and any(map(files_of, request.prompts)):
            what = "An input to embed or rank" if request.embed else "A prompt whose probabilities are asked for"
            raise RequestError(f"{what} cannot hold pictures or audio")


def _check_chunks(prompt: Prompt, files: FileTable, tokens: list[int], engine: EngineInfo) -> None:
    if tokens[-1] < 0:
        raise RequestError("the prompt ends in a picture or audio; some text must follow it", param="prompt")
    for media in files_of(prompt):
        # libllama would abort.
        if (cells := max((c.cells for c in files[media.data].chunks if not c.causal), default=0)) > engine.n_ubatch:
            message = (
                f"`{media.part}` takes {cells} tokens that this model must evaluate at once, and a batch holds "
                f"{engine.n_ubatch}; raise --ubatch-size and --batch-size, or lower --image-max-tokens"
            )
            raise RequestError(message, param=media.part)


def resolve_biases(params: SamplingParams, vocabulary: Vocabulary) -> Biases:
    total: dict[int, float] = {}
    for entry in params.logit_bias:
        for token in vocabulary.tokenize(entry.token) if isinstance(entry.token, str) else [entry.token]:
            total[token] = min(total.get(token, 0.0) + entry.bias, _LARGEST_BIAS)
    vocabulary.pieces.check(list(total), "logit_bias")
    banned = [*vocabulary.suppressed_tokens, *(vocabulary.end_tokens if params.ignore_eos else ())]
    total |= dict.fromkeys(banned, -math.inf)
    return Biases(array("i", total).tobytes(), array("f", total.values()).tobytes())
