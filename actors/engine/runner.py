"""Turns a batch into a call to libllama, and its output into a message for each slot."""

import random
import time
from collections.abc import Sequence

from actors.engine.adapter_turns import AdapterTurns
from actors.engine.slot import Slot
from actors.engine.slot_messages import Embedded, ExpectDraft, Logits, Prefilled, SlotMessage
from runtime.llama.batch import TokenRun
from runtime.llama.context import Context
from runtime.llama.shortlists import DeviceShortlists
from runtime.llama.sizing import full_batch_size
from runtime.scheduling.plan import Batch, BatchKind, cost_models, record_cost
from runtime.scheduling.state import DeviceProfile

# Before the first call of a kind nothing is known of its cost, and the supervisor must not take it for a hang.
_UNKNOWN_SECONDS = 60.0


class ModelRunner:
    """Between `start` and `finish` a GPU is computing, and anything that reads the context's memory waits for it."""

    def __init__(
        self, context: Context, slots: Sequence[Slot], device: DeviceProfile, adapters: AdapterTurns | None = None
    ) -> None:
        self._adapters, self._shortlists = adapters, DeviceShortlists(context)
        self.costs = cost_models(device)
        self.decodes = self.slots_decoded = 0
        self._context, self._slots = context, slots
        self._began = self._switching = 0.0

    def warm_up(self) -> None:
        """Time a full physical batch, so that the first prompt is planned with its cost.

        With weights in RAM the cost leaps where they begin to be uploaded, so the sizes on both sides are timed too.
        """
        context, piece = self._context, self._context.host_tokens
        full = full_batch_size(context)
        leap = [piece, piece + 1] if 0 < piece < full - 1 else []
        for size in (*leap, full):
            self.costs[BatchKind.PREFILL].record(size, size / 2, self._time_prefill(size))

    def _time_prefill(self, size: int) -> float:
        # Equal tokens would all go to the same few experts, and only those would be uploaded.
        tokens = random.Random(size).choices(range(self._context.model.vocabulary.size), k=size)
        began = time.perf_counter()
        self._context.decode([TokenRun(0, 0, tokens, outputs=1)])
        self._context.wait()
        seconds = time.perf_counter() - began
        self._context.remove(0)
        return seconds

    def expected_seconds(self, batch: Batch) -> float:
        return self.costs[batch.kind].cautious_seconds(batch.tokens, batch.depth) or _UNKNOWN_SECONDS

    def start(self, batch: Batch) -> bool:
        """False means that the pool is full, and nothing has changed."""
        self._switching = self._adapters.switch_to(batch.adapters) if self._adapters else 0.0
        self._began = time.perf_counter()
        job = batch.items[0].job
        if job.chunk and job.at_media:
            return self._context.decode_media(self._slots[job.slot].media_run(job.chunk, batch.tokens))
        runs = []
        for item in batch.items:
            job = item.job
            slot = self._slots[job.slot]
            if item.outputs:
                self._shortlists.set(job.slot, slot.takes_shortlist)
            tokens = slot.tokens(job.held, job.held + item.count)
            if item.drafted:
                tokens = [*tokens, *job.draft.padded(item.drafted)]
                slot.receive(ExpectDraft(len(tokens)))
            runs.append(
                TokenRun(
                    job.slot, slot.sequence.position(job.held) if job.job.media else job.held, tokens, item.outputs
                )
            )
        self._began = time.perf_counter()
        return self._context.decode(runs, embed=batch.kind is BatchKind.EMBED)

    def start_next(self, batch: Batch, tokens: Sequence[int]) -> bool:
        """As `start`, for one token of each reply after those of the last batch, which the slots have yet to record."""
        runs = []
        for item, token in zip(batch.items, tokens, strict=True):
            slot = self._slots[item.job.slot]
            runs.append(TokenRun(item.job.slot, slot.next_position(), (token,), outputs=1))
        self._began = time.perf_counter()
        return self._context.decode(runs)

    def finish(self, batch: Batch) -> list[SlotMessage]:
        """Wait for the output, and return a message for each of the batch's items."""
        self._context.wait()
        seconds = time.perf_counter() - self._began
        if self._switching:
            seconds = max(seconds - self._switching, seconds / 4)
        record_cost(self.costs, batch, seconds)
        self.decodes += 1
        self.slots_decoded += len(batch.items)
        messages: list[SlotMessage] = []
        rows = self._context.logits(0 if batch.kind is BatchKind.EMBED else sum(item.outputs for item in batch.items))
        row = token = 0
        for item in batch.items:
            token += item.count + item.drafted
            if batch.kind is BatchKind.DECODE:
                short = item.job.slot in self._shortlists
                own = range(token - item.outputs, token)
                logits = self._shortlists.logits(item.job.slot, own) if short else rows[row : row + item.outputs]
                messages.append(Logits(logits, item.job.draft.padded(item.drafted), seconds))
            elif batch.kind is BatchKind.EMBED:
                messages.append(Embedded(self._context.embeddings(item.job.slot, row, item.outputs)))
            else:
                messages.append(Prefilled(item.count, rows[row : row + item.outputs]))
            row += item.outputs
        return messages
