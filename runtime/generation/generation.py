"""One reply while it is generated.

Every token, whether sampled, drafted, forced or replayed, goes through `_accept`.
"""

import time
from array import array
from collections import deque
from collections.abc import Sequence

from runtime.generation.call_checks import call_checks
from runtime.generation.constraints import Constraint, ReasoningBudget, constraint_for
from runtime.generation.lines import LineLimits
from runtime.generation.loops import loop_detector
from runtime.generation.probs import model_probs, sampler_probs
from runtime.generation.remote_matcher import MatcherChannel
from runtime.generation.sampler import Row, Sampler
from runtime.generation.time_limit import TimeLimit
from runtime.llama.context import Rows
from runtime.llama.vocabulary import Vocabulary
from runtime.output.reader import ReplyReader
from runtime.request.events import (
    CacheReport,
    Delta,
    Ending,
    Event,
    Finish,
    Part,
    Progress,
    PromptProbs,
    TokenProbs,
    Usage,
)
from runtime.request.job import Job

_NO_CACHE = CacheReport()
_LONGEST_CHARACTER = 4  # in bytes, and so in tokens


class Generation:
    """`tokens` is what the model is to see: the prompt and the reply so far, less what a context shift dropped."""

    def __init__(
        self,
        job: Job,
        vocabulary: Vocabulary,
        sampler: Sampler,
        channel: MatcherChannel,
        *,
        n_ctx: int,
        shifts: bool,
        most_seconds: float | None = None,
    ) -> None:
        self.job, self.sampler = job, sampler
        self.tokens = array("i", job.prompt)
        self.generated = 0
        self.ending: Ending | None = None
        self.events: list[Event] = []
        params = self._params = job.params
        self._pieces, self._add_bos = vocabulary.pieces, vocabulary.add_bos
        # A shift could cut a picture in two.
        self._shifts = shifts and not job.media
        self._n_ctx = n_ctx
        self._n_prompt = len(self.tokens)
        self._reader = ReplyReader(job.output, params, vocabulary, job.grammar.prefill if job.grammar else "")
        self._parser = self._reader.parser
        self._constraint = constraint_for(job, self._parser, self._pieces, channel)
        self._checks = call_checks(job.output.tools, channel) if job.grammar else None
        self._lines = LineLimits(params) if params.n_indent > 0 or params.t_max_predict_ms > 0 else None
        self._loops = loop_detector(params, job.prompt, self._pieces.texts)
        self._looped = self._reasoning_looped = False
        self._time_limit = TimeLimit(most_seconds) if most_seconds else None
        self._replay = deque(job.replay)
        self._next_scored = self._n_prompt - job.unscored
        self._chosen: tuple[int, TokenProbs | None] | None = None
        # The last token, while its event waits for the constraint to say whether the reply is complete.
        self._awaiting_constraint: tuple[int, list[Part], TokenProbs | None] | None = None
        # The same, while a call that it has finished is checked.
        self._awaiting_check: tuple[int, list[Part], TokenProbs | None, Ending | None] | None = None
        self._cache: CacheReport | None = None
        self._processed = 0
        self._shifted = self._has_new_line = False
        self._reasoning = self._drafts = self._drafted = self._drafts_accepted = 0
        self._began = time.perf_counter()
        self._first_token: float | None = None

    def settle(self) -> bool:
        """Accept every token that needs no logits: those that are replayed, and those that a grammar forces.

        Return False if the constraint's worker has not answered yet. It must then be called again.
        """
        while not self.ending:
            if self._constraint and not self._constraint.ready():
                return False
            if self._checks and self._awaiting_check:
                if not self._checks.ready():
                    return False
                checked, self._awaiting_check = self._awaiting_check, None
                self._add_event(*checked)
            elif self._awaiting_constraint:
                token, parts, probs = self._awaiting_constraint
                self._awaiting_constraint = None
                self._emit(token, parts, probs, self._ending_after(token))
            elif self._replay:
                self.shift()
                self._accept(self._replay.popleft())
            # A forced token has no logits of its own to report probabilities from.
            elif self._constraint and self._first_token and not self._params.n_probs:
                if (forced := self._constraint.forced()) is None:
                    break
                self._accept(forced)
            else:
                break
        return True

    def note_progress(self, cache: CacheReport, held: int) -> None:
        """Record that the sequence holds `held` tokens, and tell the client if it asked for progress.

        Only the first cache report is kept. A later one is about resuming after the job was parked.
        """
        self._processed = max(self._processed, min(held, self._n_prompt))
        if self._time_limit:
            self._time_limit.pause()
        if self._cache is None:
            self._cache = cache.within(self._n_prompt)
        if self._params.return_progress and not self.generated:
            elapsed_ms = (time.perf_counter() - self._began) * 1000
            self.events.append(Progress(self.job.choice, self._n_prompt, self._cache.tokens, held, elapsed_ms))

    def score(self, rows: Rows, position: int) -> None:
        """Report the probabilities of prompt tokens, each only once.

        The first row has the logits at `position`, and so scores the token after that.
        """
        places = range(self._next_scored, min(position + len(rows) + 1, self._n_prompt))
        count = self._params.n_probs
        if probs := [model_probs(self.tokens[at], rows[at - position - 1], count, self._pieces) for at in places]:
            self.events.append(PromptProbs(self.job.choice, probs))
            self._next_scored = places.stop

    def choose_early(self, row: Row) -> int | None:
        """Sample the next token, and leave it to be accepted later. Return it if it is worth evaluating at once.

        That is not so if it is known to end the reply or to fill the context, or if a grammar has to answer first.
        """
        if self.job.grammar or not self._first_token:
            return None
        self._chosen = self._choose(row)
        token, _ = self._chosen
        is_last = self.generated + 1 == self._params.n_predict or len(self.tokens) + 1 >= self._n_ctx
        return None if is_last or token in self._pieces.end_tokens else token

    def accept_chosen(self) -> None:
        assert self._chosen
        chosen, self._chosen = self._chosen, None
        self._accept(*chosen)

    @property
    def may_stop_or_call(self) -> bool:
        """Whether the next token might complete a stop string, or begin a tool call."""
        between_calls = self._parser.phase != "reasoning" and not self._parser.call_unfinished
        return bool(self._params.stop or (self.job.output.tools and between_calls))

    def advance(self, rows: Rows, draft: Sequence[int]) -> int:
        """Sample from the row of the last token, and on through the draft's rows for as long as the draft is right.

        Return how many of its tokens were right. Each token is sampled as if there were no draft, so drafting cannot
        change the distribution.
        """
        if self._first_token is None:
            self.note_progress(_NO_CACHE, self._n_prompt)
            self._first_token = time.perf_counter()
        if self.job.purpose != "reply":
            self.ending = Ending.EOS
            return 0
        if self._params.n_predict == 0:
            self.ending = Ending.LIMIT
            return 0
        start, right = len(self.tokens), 0
        while True:
            self._chosen = self._chosen or self._choose(rows[right])
            self.accept_chosen()
            settled = not self._constraint or self.settle()
            if not draft:
                return 0
            # Compare the new tokens, which may include forced ones, with the draft. If the constraint has not answered,
            # the last is left out: it must be evaluated again to get logits for the token after it.
            for token in self.tokens[start + right : None if settled else -1]:
                if right == len(draft) or token != draft[right]:
                    break
                right += 1
            if self.ending or start + right < len(self.tokens):
                break
        self._drafts += 1
        self._drafted += len(draft)
        self._drafts_accepted += right
        return right

    def decides_within(self, count: int) -> bool:
        """Whether the `count` highest logits are all that the reply depends on."""
        return not self._constraint and not self._params.n_probs and self.sampler.decides_within(count)

    def end_reasoning(self) -> None:
        if isinstance(self._constraint, ReasoningBudget):
            self._constraint.spend()

    def draft_room(self) -> int:
        """Return the length of the longest draft that the context and `n_predict` leave room for."""
        room = self._n_ctx - len(self.tokens) - 1
        return room if self._params.n_predict < 0 else min(room, self._params.n_predict - self.generated - 1)

    def shift(self) -> bool:
        """With `--context-shift`, make room in a full context by dropping tokens after the first `n_keep`."""
        if not self._shifts or len(self.tokens) < self._n_ctx:
            return False
        n_keep = self._n_prompt if self._params.n_keep < 0 else self._params.n_keep + self._add_bos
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
            prompt=self._n_prompt,
            processed=self._processed,
            generated=self.generated,
            reasoning=self._reasoning,
            has_new_line=self._has_new_line,
            reasoning_looped=self._reasoning_looped,
            cache=self._cache or _NO_CACHE,
            drafts=self._drafts,
            drafted=self._drafted,
            drafts_accepted=self._drafts_accepted,
            prompt_ms=(first - self._began) * 1000,
            generation_ms=(now - first) * 1000,
        )

    def finish(self, slot: int, ending: Ending) -> Finish:
        # A replay can reach the reply's end before this engine has seen the prompt.
        self._processed = self._n_prompt
        return Finish(
            choice=self.job.choice,
            ending=ending,
            usage=self.usage(),
            slot=slot,
            stop_word=self._parser.stop_word,
            truncated=self._shifted or ending is Ending.CONTEXT,
        )

    def _choose(self, row: Row) -> tuple[int, TokenProbs | None]:
        token = self.sampler.choose(self._constraint.restrict(row) if self._constraint else row)
        if not (count := self._params.n_probs):
            return token, None
        if self._params.post_sampling_probs:
            return token, sampler_probs(token, *self.sampler.chain.survivors(), count, self._pieces)
        return token, model_probs(token, row, count, self._pieces)

    def _accept(self, token: int, probs: TokenProbs | None = None) -> None:
        self.tokens.append(token)
        self.generated += 1
        piece = self._pieces.texts[token]
        if token in self._pieces.end_tokens:
            return self._emit(token, [], probs, Ending.EOS)
        if self._lines and self._lines.outdents(piece):
            return self._emit(token, [], probs, Ending.LIMIT)
        self._reasoning += self._parser.phase == "reasoning"
        self._has_new_line |= b"\n" in piece
        parts = self._reader.accept(token)
        self.sampler.accept(token)
        if self._loops and self._loops.accept(token):
            self._break_loop()
        if not self._constraint:
            return self._emit(token, parts, probs, self._ending_after(token))
        self._constraint.accept(token)
        self._awaiting_constraint = token, parts, probs
        return None

    def _break_loop(self) -> None:
        """Close the reasoning if the loop is there, so that an answer still comes. Otherwise end the reply."""
        if self._parser.phase != "reasoning" or not self.job.reasoning_end or self._reasoning_looped:
            self._looped = True
            return
        # A constraint costs every token some time, so a reply that has no budget gets one only now.
        if not isinstance(self._constraint, ReasoningBudget):
            self._constraint = ReasoningBudget(self.job, self._constraint or Constraint(), self._parser, self._pieces)
            self._constraint.catch_up(self.tokens[-min(self.generated, _LONGEST_CHARACTER) : -1])
        self._constraint.spend()
        self._reasoning_looped = True
        self._loops = loop_detector(self._params, self.job.prompt, self._pieces.texts)

    def _emit(self, token: int, parts: list[Part], probs: TokenProbs | None, ending: Ending | None) -> None:
        if ending:
            parts = parts + self._reader.finish(cut=ending is not Ending.EOS)
        if self._checks and self._checks.take(parts):
            self._awaiting_check = token, parts, probs, ending
        else:
            self._add_event(token, parts, probs, ending)

    def _add_event(self, token: int, parts: list[Part], probs: TokenProbs | None, ending: Ending | None) -> None:
        """Add the token's event, and end the reply if there is an `ending`."""
        if ending:
            self.ending = self._exact_ending(ending)
        if self.generated > len(self.job.replay):  # a replayed token has been sent before
            usage = self.usage() if self._params.timings_per_token else None
            self.events.append(Delta(self.job.choice, token, parts, probs, usage))

    def _ending_after(self, token: int) -> Ending | None:
        if self._parser.done or (self._constraint and self._constraint.complete()):
            return Ending.EOS
        if self._looped:
            return Ending.LOOP
        if self.generated == self._params.n_predict:
            return Ending.LIMIT
        if len(self.tokens) >= self._n_ctx and not self._shifts:
            return Ending.CONTEXT
        if self._lines and self._lines.out_of_time(self._pieces.texts[token], self.usage().generation_ms):
            return Ending.LIMIT
        # A replay must get as far as the client has read.
        if self._time_limit and not self._replay and self._time_limit.is_over():
            return Ending.TIME_LIMIT
        return None

    def _exact_ending(self, ending: Ending) -> Ending:
        """Return why the reply ended. A stop string or a call may only show once the parser has been flushed."""
        if self._parser.stop_word is not None:
            return Ending.STOP_WORD
        return Ending.TOOL_CALLS if ending is Ending.EOS and self._parser.calls else ending
