"""One reply in the making. Every token, whether sampled, drafted, forced or replayed, goes through `_accept`."""

import time
from array import array
from collections.abc import Sequence

from runtime.generation.lines import LineLimits
from runtime.generation.probs import log_softmax, model_probs, sampler_probs
from runtime.generation.sampler import Row
from runtime.generation.setup import Kit
from runtime.llama.context import Rows
from runtime.llama.vocabulary import Vocabulary
from runtime.output.reader import ReplyReader
from runtime.request.events import CacheReport, Delta, Ending, Event, Finish, Part, Progress, TokenProbs, Usage
from runtime.request.job import Job
from runtime.speculation.drafting import NO_DRAFT, Draft, Drafter


class Generation:
    """`tokens` is what the model is to see: the prompt and the reply so far, less what a context shift dropped."""

    def __init__(
        self,
        job: Job,
        vocabulary: Vocabulary,
        kit: Kit,
        *,
        drafter: Drafter | None,
        n_ctx: int,
        context_shift: bool,
    ) -> None:
        self.job = job
        self.tokens = array("i", job.tokens)
        self.generated = 0
        self.ending: Ending | None = None
        self.events: list[Event] = []
        params = self._params = job.params
        self.sampler, self._guide = kit
        self._vocabulary, self._drafter = vocabulary, drafter
        self._n_ctx, self._context_shift = n_ctx, context_shift
        self._reader = ReplyReader(job.output, params, vocabulary)
        self._lines = LineLimits(params) if params.n_indent > 0 or params.t_max_predict_ms > 0 else None
        self._cache: CacheReport | None = None
        self._shifted = self._has_new_line = False
        self._reasoning = self._drafts = self._drafted = self._drafts_accepted = 0
        self._began = time.perf_counter()
        self._first_token: float | None = None

    def replay(self) -> None:
        """Take in what an earlier engine generated. The client has those events already."""
        for token in self.job.replay:
            self._accept(token)
            self.shift()
        self.events.clear()

    def note_progress(self, cache: CacheReport, held: int) -> None:
        """Only the first report counts: a later one is about resuming after being parked."""
        if self._cache is None:
            self._cache = cache.within(len(self.job.tokens))
        if self._params.return_progress and not self.generated:
            elapsed_ms = (time.perf_counter() - self._began) * 1000
            self.events.append(Progress(self.job.choice, len(self.job.tokens), self._cache.tokens, held, elapsed_ms))

    def advance(self, rows: Rows, draft: Sequence[int]) -> int:
        """Sample from the rows for the last token and for a draft after it. Return how much of the draft was right.

        Each token is sampled as if there were no draft, so drafting cannot change the distribution.
        """
        if self._first_token is None:
            self.note_progress(CacheReport(), len(self.job.tokens))
            self._first_token = time.perf_counter()
        if self._params.n_predict == 0:
            self.ending = Ending.LIMIT
            return 0
        start = len(self.tokens)
        right = 0
        while True:
            self._sample(rows[right])
            self._accept_forced()
            new = self.tokens[start + right :]
            for token in new:
                if right == len(draft) or token != draft[right]:
                    break
                right += 1
            if self.ending or start + right < len(self.tokens):
                break
        self._drafts += bool(draft)
        self._drafted += len(draft)
        self._drafts_accepted += right
        return right

    def propose(self, limit: int, step_seconds: float) -> Draft:
        room = self._n_ctx - len(self.tokens) - 1
        if self._params.n_predict >= 0:
            room = min(room, self._params.n_predict - self.generated - 1)
        return self._drafter.propose(self.tokens, min(limit, room), step_seconds) if self._drafter else NO_DRAFT

    def shift(self) -> bool:
        """With `--context-shift`, make room in a full context by dropping tokens after the first `n_keep`."""
        if self.ending or len(self.tokens) < self._n_ctx:
            return False
        n_keep = len(self.job.tokens) if self._params.n_keep < 0 else self._params.n_keep + self._vocabulary.add_bos
        keep = max(min(n_keep, self._n_ctx - 4), 0)
        rest = len(self.tokens) - keep
        discard = max(self._params.n_discard or rest // 2, len(self.tokens) - self._n_ctx + 1)
        del self.tokens[keep : keep + min(discard, rest - 1)]
        self._shifted = True
        return True

    def usage(self) -> Usage:
        now = time.perf_counter()
        first = self._first_token or now
        return Usage(
            prompt=len(self.job.tokens),
            generated=self.generated,
            reasoning=self._reasoning,
            has_new_line=self._has_new_line,
            cache=self._cache or CacheReport(),
            drafts=self._drafts,
            drafted=self._drafted,
            drafts_accepted=self._drafts_accepted,
            prompt_ms=(first - self._began) * 1000,
            generation_ms=(now - first) * 1000,
        )

    def finish(self, slot: int, ending: Ending) -> Finish:
        return Finish(
            choice=self.job.choice,
            ending=ending,
            usage=self.usage(),
            slot=slot,
            stop_word=self._reader.parser.stop_word,
            truncated=self._shifted or ending is Ending.CONTEXT,
        )

    def _sample(self, row: Row) -> None:
        params = self._params
        logprobs = log_softmax(row) if params.n_probs and not params.post_sampling_probs else None
        if self._guide:
            self._guide.restrict(row)
        token = self.sampler.choose(row)
        probs = None
        if logprobs is not None:
            probs = model_probs(token, logprobs, params.n_probs, self._vocabulary)
        elif params.n_probs:
            probs = sampler_probs(token, *self.sampler.chain.survivors(), params.n_probs, self._vocabulary)
        self._accept(token, probs)

    def _accept_forced(self) -> None:
        # A forced token has no logits of its own to report probs from.
        if self._guide and not self.ending and not self._params.n_probs:
            for token in self._guide.forced():
                self._accept(token)
                if self.ending:
                    break

    def _accept(self, token: int, probs: TokenProbs | None = None) -> None:
        self.tokens.append(token)
        self.generated += 1
        parts: list[Part] = []
        if token in self._vocabulary.end_tokens:
            ending: Ending | None = Ending.EOS
        elif self._lines and self._lines.outdents(self._vocabulary.piece(token)):
            ending = Ending.LIMIT
        else:
            self._reasoning += self._reader.parser.phase == "reasoning"
            self._has_new_line |= b"\n" in self._vocabulary.piece(token)
            parts = self._reader.accept(token)
            self.sampler.accept(token)
            if self._guide:
                self._guide.accept(token, self._reader.parser)
            ending = self._ending_after(token)
        if ending:
            parts = parts + self._reader.finish(cut=ending is not Ending.EOS)
            self.ending = self._name(ending)
        usage = self.usage() if self._params.timings_per_token else None
        self.events.append(Delta(self.job.choice, token, parts, probs, usage))

    def _ending_after(self, token: int) -> Ending | None:
        if self._reader.parser.done or (self._guide and self._guide.complete):
            return Ending.EOS
        if self.generated == self._params.n_predict:
            return Ending.LIMIT
        if len(self.tokens) >= self._n_ctx and not self._context_shift:
            return Ending.CONTEXT
        if self._lines and self._lines.out_of_time(self._vocabulary.piece(token), self.usage().generation_ms):
            return Ending.LIMIT
        return None

    def _name(self, ending: Ending) -> Ending:
        """Only once the parser has released what it held back is it known why a reply ended."""
        if self._reader.parser.stop_word is not None:
            return Ending.STOP_WORD
        return Ending.TOOL_CALLS if ending is Ending.EOS and self._reader.parser.calls else ending
