"""The slot actor: one KV sequence, and the sampler, grammar, drafter and parser of the request that runs on it.

It answers every message with exactly one `SlotOutput`. With it goes its sequence to the scheduler, which moves
cells in and out of it and evaluates into it; the next message hands it back.
"""

from array import array
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, assert_never

import anyio.to_thread
import structlog
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from runtime.cache.sequence import KvSequence
from runtime.errors import Fault, RequestError
from runtime.generation.generation import Generation
from runtime.generation.setup import Kit, Kits
from runtime.llama.context import DecodeError, Rows
from runtime.llama.vocabulary import Vocabulary
from runtime.request.events import CacheReport, Ending, Event, Failure, Finish, Usage
from runtime.request.job import Job
from runtime.request.params import RANDOM_SEED
from runtime.speculation.drafting import NO_DRAFT, Draft, Drafter

_log = structlog.get_logger()


class Start(NamedTuple):
    """`kit` is given where it was slow to build."""

    job: Job
    kit: Kit | None


class Advanced(NamedTuple):
    """The sequence holds more of the prompt."""

    cache: CacheReport


class Logits(NamedTuple):
    """All offered tokens and the first `drafted` of the draft were evaluated. The rows last until the next decode."""

    rows: Rows
    drafted: int
    step_seconds: float
    crowded: bool


class Embedded(NamedTuple):
    rows: Rows


class Stop(NamedTuple):
    """The client has left."""


Message = Start | Advanced | Logits | Embedded | Stop


class SlotOutput(NamedTuple):
    """`tokens` is what the sequence should come to hold, and None once the request has ended.

    `shifted` says that the sequence is no longer a prefix of them.
    """

    slot: int
    tokens: "array[int] | None"
    events: list[Event]
    usage: Usage
    draft: Draft = NO_DRAFT
    shifted: bool = False


@dataclass(frozen=True)
class SlotConfig:
    """What all slots are built with."""

    vocabulary: Vocabulary
    kits: Kits
    n_ctx: int
    context_shift: bool
    draft_max: int
    drafter: Callable[[int, str], Drafter] | None


class Slot:
    def __init__(self, sequence: KvSequence, config: SlotConfig) -> None:
        self._sequence = sequence
        self._config = config
        self._generation: Generation | None = None
        self._draft = NO_DRAFT
        self._usage = Usage()
        self._choice = 0

    async def run(self, inbox: MemoryObjectReceiveStream[Message], offers: MemoryObjectSendStream[SlotOutput]) -> None:
        async for message in inbox:
            try:
                offer = await self._answer(message)
            except DecodeError:
                raise
            except RequestError as error:
                offer = self._end(Failure(error.fault, error.message))
            except Exception:
                _log.exception("a request failed in its slot", slot=self._sequence.id)
                offer = self._end(Failure(Fault.INTERNAL, "the request failed; the server's log has the cause"))
            offers.send_nowait(offer)

    async def _answer(self, message: Message) -> SlotOutput:
        generation = self._generation
        match message:
            case Logits():
                assert generation
                return await self._sample(generation, message)
            case Start():
                return self._start(message)
            case Advanced(cache):
                assert generation
                generation.note_progress(cache, len(self._sequence))
                return self._offer(generation)
            case Embedded(rows):
                vectors = [row.tobytes() for row in rows]
                slot = self._sequence.id
                return self._end(
                    Finish(choice=self._choice, ending=Ending.EOS, usage=self._usage, slot=slot, vectors=vectors)
                )
            case Stop():
                return self._end()
            case _:
                assert_never(message)

    def _start(self, start: Start) -> SlotOutput:
        job, config = start.job, self._config
        self._choice, self._draft = job.choice, NO_DRAFT
        self._usage = Usage(prompt=len(job.tokens))
        if job.embed:
            return SlotOutput(self._sequence.id, array("i", job.tokens), [], self._usage)
        # Draft lengths follow the clock, and a batch's size moves its logits slightly: enough to change a seeded draw.
        repeatable = job.params.seed != RANDOM_SEED and job.params.temperature > 0
        self._generation = generation = Generation(
            job,
            config.vocabulary,
            start.kit or config.kits.build(job),
            drafter=config.drafter(self._sequence.id, job.tenant) if config.drafter and not repeatable else None,
            n_ctx=config.n_ctx,
            context_shift=config.context_shift,
        )
        generation.replay()
        return self._offer(generation)

    async def _sample(self, generation: Generation, logits: Logits) -> SlotOutput:
        draft = self._draft.tokens[: logits.drafted]
        self._sequence.extend(generation.tokens[len(self._sequence) :])
        right = 0
        try:
            if logits.crowded and generation.sampler.slow:
                right = await anyio.to_thread.run_sync(generation.advance, logits.rows, draft)
            else:
                right = generation.advance(logits.rows, draft)
        finally:
            self._sequence.extend(draft[:right], rejected=right < len(draft))
        if generation.ending:
            return self._end(generation.finish(self._sequence.id, generation.ending))
        shifted = generation.shift()
        self._draft = generation.propose(self._config.draft_max, logits.step_seconds)
        return self._offer(generation, shifted)

    def _offer(self, generation: Generation, shifted: bool = False) -> SlotOutput:
        events, generation.events = generation.events, []
        return SlotOutput(self._sequence.id, generation.tokens, events, generation.usage(), self._draft, shifted)

    def _end(self, *last: Finish | Failure) -> SlotOutput:
        events: list[Event] = []
        if generation := self._generation:
            events, self._usage, self._generation = generation.events, generation.usage(), None
        return SlotOutput(self._sequence.id, None, [*events, *last], self._usage)
