"""The slot actor: one KV sequence, and the sampler, grammar, drafter and parser of the job that runs on it.

Nothing else changes any of these. A slot runs on its sender's thread and answers each message before the next: on a
fast device, waking a task for every token would cost more than the token.
"""

import contextlib
import threading
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from typing import assert_never, overload

import structlog
from msgspec.structs import replace

from actors.engine.matcher_workers import MatcherWorkers, WorkerChannel
from actors.engine.slot_messages import (
    Admitted,
    Choose,
    Chosen,
    Embedded,
    ExpectDraft,
    Logits,
    Notice,
    Prefilled,
    Resume,
    SlotMessage,
    SlotOutput,
    Start,
    Stop,
    StopReasoning,
    Supply,
    Suspend,
    Suspended,
)
from runtime.cache.sequence import KvSequence, SequenceView
from runtime.errors import Fault, RequestError
from runtime.generation.generation import Generation
from runtime.generation.media import PendingMedia
from runtime.generation.sampler import Sampler, slow_to_build
from runtime.llama.batch import MediaRun
from runtime.llama.context import Context, DecodeError, Rows
from runtime.llama.shortlists import SHORTLIST
from runtime.llama.sizing import MOST_GUESSES
from runtime.request.events import CacheReport, Delta, Ending, Failure, Finish, Usage, begins_call
from runtime.request.job import Job
from runtime.request.media import MediaChunk
from runtime.scheduling.drafts import Decode, fixed_length
from runtime.scheduling.state import JobState
from runtime.speculation.drafting import NO_DRAFT, Draft, is_seeded
from runtime.speculation.history import DraftHistory, TenantHistory
from runtime.speculation.lookup import LookupDrafter, Priors
from runtime.speculation.texts import LONGEST_MATCH

_log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class SlotConfig:
    """Up to `forced_max` pending tokens go into a decode; a longer run is a prefill like any other.

    Slots with slow samplers run side by side in `sampling`, and hold `native` while they use what they share.
    """

    context: Context
    n_ctx: int
    context_shift: bool
    forced_max: int
    draft_max: int
    matchers: MatcherWorkers
    sampling: Executor
    setup: Executor
    history: DraftHistory | None = None
    shortlists: bool = False
    most_seconds: float | None = None  # that a reply may spend generating
    native: contextlib.AbstractContextManager[bool] = field(default_factory=threading.Lock)


class Slot:
    def __init__(self, id: int, config: SlotConfig) -> None:
        self._sequence = KvSequence(config.context, id)
        self._config, self._channel = config, WorkerChannel(config.matchers)
        self._job: Job | None = None
        self._sampler: Future[Sampler] | None = None
        self._generation: Generation | None = None
        self._drafter: LookupDrafter | None = None
        self._learned: dict[str, Priors] = {}  # from the last job, for the next of its tenant
        self._history: TenantHistory | None = None
        self._media: PendingMedia | None = None
        self._usage, self._admitted = Usage(), False
        self._had_likely_draft = False  # in a seeded reply's last step
        # After a draft, the sequence may have to evaluate tokens again up to this length before the events go out.
        self._catch_up_length = 0
        # If one draft held both the start of a call and the reply's end, the end is caught up with afterwards.
        self._second_catch_up = 0
        self._running: int | None = None  # while the device evaluates a token chosen early, its number in the reply

    @property
    def sequence(self) -> SequenceView:
        return self._sequence

    @property
    def samples_slowly(self) -> bool:
        return self._generation is not None and self._generation.sampler.slow

    @property
    def takes_shortlist(self) -> bool:
        return self._config.shortlists and self._generation is not None and self._generation.decides_within(SHORTLIST)

    def usage(self) -> Usage:
        """Of the job that runs, or else of the last."""
        return self._generation.usage() if self._generation else self._usage

    def tokens(self, start: int, end: int) -> Sequence[int]:
        """A copy of part of the job's context."""
        assert self._job
        return self._generation.tokens[start:end] if self._generation else self._job.tokens[start:end]

    def next_position(self) -> int:
        """Where the token that is sampled next will stand."""
        assert self._generation
        held = len(self._sequence)
        return self._sequence.position(held) + len(self._generation.tokens) - held

    def media_run(self, chunk: MediaChunk, count: int) -> MediaRun:
        """The next `count` cells, which are `chunk`'s."""
        sequence, embeddings = self._sequence, self._media and self._media.embeddings(chunk)
        assert embeddings
        position, first = sequence.position(chunk.start), len(sequence) - chunk.start
        return MediaRun(sequence.id, position, chunk, embeddings, first, count)

    @overload
    def receive(self, message: SlotMessage) -> SlotOutput: ...
    @overload
    def receive(self, message: Choose) -> int | None: ...
    @overload
    def receive(self, message: Notice) -> None: ...

    def receive(self, message: SlotMessage | Choose | Notice) -> SlotOutput | int | None:
        """The only way to change a slot."""
        if isinstance(message, Choose):
            return self._choose(message.logits)
        if isinstance(message, Notice):
            self._take_notice(message)
            return None
        try:
            return self._answer(message)
        except DecodeError:
            raise
        except RequestError as error:
            return self._end(Failure.of(error))
        except Exception:
            _log.exception("a request failed in its slot", slot=self._sequence.id)
            return self._end(Failure(Fault.INTERNAL, "the request failed; the server's log has the cause"))

    def _take_notice(self, notice: Notice) -> None:
        match notice:
            case ExpectDraft(run):
                self._sequence.expect_draft(run)
            case Supply(key, embeddings):
                if self._media:
                    self._media.receive(key, embeddings)
            case StopReasoning():
                if self._generation:
                    self._generation.end_reasoning()
            case _:
                self._sequence.apply(notice)

    def _choose(self, logits: Logits) -> int | None:
        generation = self._generation
        assert generation
        # The cache needs the state from before such a token, and a window or a recurrent state cannot go back to it.
        if self._config.context.memory != "attention" and generation.may_stop_or_call:
            return None
        try:
            return generation.choose_early(logits.rows[0])
        except Exception:
            # Receiving the logits meets the same fault, and ends the job with it.
            return None

    def _answer(self, message: SlotMessage) -> SlotOutput:
        match message:
            case Logits():
                return self._sample(message)
            case Chosen(token):
                return self._accept_chosen(token)
            case Start(job, suspended):
                return self._start(job, suspended)
            case Resume():
                return self._go_on(drafts=self._generation.generated > 0) if self._generation else self._set_up()
            case Admitted(cache):
                self._admitted = True
                self._catch_up_length = self._second_catch_up = 0
                if not self._generation:
                    return SlotOutput(JobState.PREFILL, pending=self._usage.prompt)
                self._generation.note_progress(cache, len(self._sequence))
                return self._go_on()
            case Prefilled(count, rows):
                return self._prefilled(count, rows)
            case Embedded(rows):
                assert self._job
                choice, slot, vectors = self._job.choice, self._sequence.id, [row.tobytes() for row in rows]
                usage = self._usage = replace(self._usage, processed=self._usage.prompt)
                return self._end(Finish(choice=choice, ending=Ending.EOS, usage=usage, slot=slot, vectors=vectors))
            case Suspend():
                return self._suspend()
            case Stop():
                return self._end()
            case _:
                assert_never(message)

    def _start(self, job: Job, suspended: Suspended | None) -> SlotOutput:
        self._job, self._usage, self._admitted = job, Usage(prompt=len(job.tokens)), False
        self._media = PendingMedia(job.media) if job.media else None
        if suspended:
            self._generation, self._channel = suspended.generation, suspended.channel
            if suspended.stop_reasoning:
                self._generation.end_reasoning()
        config, params = self._config, job.params
        self._had_likely_draft = False
        self._catch_up_length = self._second_catch_up = 0
        if config.history and params.cache_prompt and not job.embed:
            self._history = TenantHistory(config.history, job.tenant)
        if (config.draft_max or job.prediction) and not job.embed:
            history, priors = (None, None) if is_seeded(params) else (self._history, self._learned.get(job.tenant))
            self._drafter = LookupDrafter(job.prompt, history, job.prediction, priors)
        return SlotOutput(JobState.STARTING, generated=suspended.generation.generated if suspended else 0)

    def _suspend(self) -> SlotOutput:
        if not self._generation:
            # An input to embed, or a job that is still being set up, starts afresh.
            self._end()
            return SlotOutput(JobState.QUEUED)
        suspended, self._channel = Suspended(self._generation, self._channel), WorkerChannel(self._config.matchers)
        self._end()
        return SlotOutput(JobState.QUEUED, generated=suspended.generation.generated, suspended=suspended)

    def _set_up(self) -> SlotOutput:
        job, config, vocabulary = self._job, self._config, self._config.context.model.vocabulary
        assert job
        if job.embed:
            return SlotOutput(JobState.ALLOCATING, pending=len(job.tokens))
        if slow_to_build(job.params):
            self._sampler = self._sampler or config.setup.submit(Sampler, job, vocabulary, config.n_ctx)
            if not self._sampler.done():
                return SlotOutput(JobState.STARTING)
        sampler = self._sampler.result() if self._sampler else Sampler(job, vocabulary, config.n_ctx)
        self._generation = Generation(
            job,
            vocabulary,
            sampler,
            self._channel,
            n_ctx=config.n_ctx,
            shifts=config.context_shift,
            most_seconds=config.most_seconds,
        )
        return self._go_on()

    def _prefilled(self, count: int, rows: Rows) -> SlotOutput:
        generation, held = self._generation, len(self._sequence)
        assert generation
        tokens = generation.tokens[held : held + count]
        (self._sequence.extend_media if tokens[0] < 0 else self._sequence.extend)(tokens)
        generation.score(rows, held)
        generation.note_progress(CacheReport(), held + count)
        return self._go_on()

    def _sample(self, logits: Logits) -> SlotOutput:
        generation, draft, right = self._generation, logits.draft, 0
        assert generation
        running, self._running = self._running, None
        if running not in (None, generation.generated):
            # Forced tokens have followed the one that these logits are for.
            return self._go_on()
        pending = generation.tokens[len(self._sequence) :]
        # Only a draft needs its masks now. Otherwise the other slots first ask their workers too.
        self._channel.renew_patience(logits.batch_seconds, put_off=not draft)
        try:
            right = generation.advance(logits.rows, draft)
        finally:
            if not draft:
                self._sequence.extend(pending)
            else:
                self._conclude_draft(generation, pending, draft, right)
        return self._output(generation, drafts=True)

    def _conclude_draft(self, generation: Generation, pending: Sequence[int], draft: Sequence[int], right: int) -> None:
        """Keep the `right` tokens of a draft.

        The cache saves a window or a recurrent state where a tool call begins and where the reply ends. The sequence
        must then stand where it would without drafts, even if it has to evaluate some tokens again to get there.
        """
        if self._config.context.memory != "attention":
            deltas = (event for event in generation.events if isinstance(event, Delta))
            before_call = next((count for count, delta in enumerate(deltas) if begins_call([delta])), None)
            if before_call is not None or generation.ending:
                start = len(self._sequence) + len(pending)
                before_end = len(generation.tokens) - 1 - start
                if generation.ending:
                    right = min(right, before_end)
                    self._second_catch_up = start + right
                if before_call is not None:
                    right = min(right, before_call)
                self._catch_up_length = start + right
        with self._config.native:
            self._sequence.conclude_draft([*pending, *draft[:right]], rejected=right < len(draft))

    def _accept_chosen(self, token: int) -> SlotOutput:
        generation = self._generation
        assert generation
        # The token has its cell, even if accepting it ends the reply.
        self._sequence.extend([*generation.tokens[len(self._sequence) :], token])
        self._running = generation.generated + 1
        generation.accept_chosen()
        return self._output(generation, drafts=True)

    def _go_on(self, *, drafts: bool = False) -> SlotOutput:
        assert self._generation
        self._channel.renew_patience()
        return self._output(self._generation, drafts=drafts)

    def _output(self, generation: Generation, *, drafts: bool) -> SlotOutput:
        settled, draft, room = generation.settle(), NO_DRAFT, 0
        if self._drafter:
            self._drafter.follow(generation.tokens, generation.generated)
        if (lacking := self._catch_up_length - len(self._sequence)) > 0:
            return SlotOutput(JobState.PREFILL, pending=lacking + 1, generated=generation.generated)
        self._catch_up_length = 0
        if self._second_catch_up > len(self._sequence):
            return self._send_up_to_call(generation)
        if generation.ending:
            return self._end(self._finish(generation, generation.ending))
        if settled and generation.shift():
            self._admitted = False
        pending = len(generation.tokens) - len(self._sequence) + (self._running is not None)
        chunk, wanted = self._media.advance(len(self._sequence)) if self._media and self._admitted else (None, ())
        if not self._admitted:
            state, pending = JobState.ALLOCATING if settled else JobState.STARTING, len(generation.tokens)
        elif not settled:
            state = JobState.BLOCKED
        elif chunk and self._media:
            waits = chunk.start <= len(self._sequence) and not self._media.embeddings(chunk)
            state = JobState.ENCODING if waits else JobState.PREFILL
        elif pending > (self._config.forced_max if generation.generated else 1):
            state = JobState.PREFILL
        else:
            state = JobState.DECODE
            if self._drafter and self._config.draft_max and drafts:
                draft, room = self._propose(generation, self._drafter)
        events = tuple(generation.events)
        generation.events.clear()
        return SlotOutput(state, events, pending, generation.generated, draft, room, chunk, wanted)

    def _send_up_to_call(self, generation: Generation) -> SlotOutput:
        """Send the events up to a call's start, where the cache then saves the state, and go on to the reply's end."""
        self._catch_up_length, self._second_catch_up = self._second_catch_up, 0
        count = next(count for count, event in enumerate(generation.events, 1) if begins_call([event]))
        events = tuple(generation.events[:count])
        del generation.events[:count]
        return SlotOutput(
            JobState.PREFILL, events, self._catch_up_length - len(self._sequence) + 1, generation.generated
        )

    def _propose(self, generation: Generation, drafter: LookupDrafter) -> tuple[Draft, int]:
        """The best draft that lookups find, and the most tokens that any draft may have."""
        # A device's graph has a sampler for each row that a sequence may ask for, so these are few.
        most = min(self._config.draft_max, MOST_GUESSES) if self.takes_shortlist else self._config.draft_max
        room = max(min(most, generation.draft_room()), 0)
        with self._config.native:
            draft = drafter.propose(room).before(self._config.context.model.vocabulary.end_tokens)
        if not is_seeded(generation.job.params):
            return draft, room
        # A GPU may already have begun this step without the draft, depending on other requests. So a seeded reply's
        # first draft is one that nobody takes, which only keeps the next step from beginning early.
        likely = fixed_length([Decode(0, 1, draft.probs)]) > 0
        had_likely_draft, self._had_likely_draft = self._had_likely_draft, likely
        if not likely:
            return NO_DRAFT, room
        return draft if had_likely_draft else Draft(draft.tokens[:1], (0.0,)), room

    def _finish(self, generation: Generation, ending: Ending) -> Finish:
        finish = generation.finish(self._sequence.id, ending)
        usage = finish.usage
        if self._history:
            # What was cached has been added before.
            new = usage.prompt - usage.cache.tokens + usage.generated
            with self._config.native:
                self._history.add(generation.tokens[-new - LONGEST_MATCH :])
        if not self._drafter or not generation.job.prediction:
            return finish
        prediction = self._drafter.prediction
        return replace(finish, usage=replace(usage, predicted=prediction.accepted, mispredicted=prediction.rejected))

    def _end(self, *last: Finish | Failure) -> SlotOutput:
        events = self._generation.events if self._generation else []
        self._usage = self.usage()
        if self._job and self._drafter:
            self._learned = {self._job.tenant: self._drafter.learned()}
        if self._sampler:
            self._sampler.cancel()
        self._channel.close()
        self._job = self._sampler = self._generation = self._drafter = self._history = self._media = None
        self._running = None
        return SlotOutput(JobState.FINISHED, (*events, *last))
