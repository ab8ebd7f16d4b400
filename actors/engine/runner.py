"""Turns a batch into a call to libllama, and its output into a message for each slot."""

import time
from collections.abc import Sequence

from actors.engine.slot import Embedded, Logits, Prefilled, Slot, SlotMessage
from runtime.llama.batch import Run
from runtime.llama.context import Context
from runtime.scheduling.schedule import Batch, BatchKind, cost_models
from runtime.scheduling.state import DeviceProfile

# Before the first call of a kind nothing is known of its cost, and the supervisor must not take it for a hang.
_UNKNOWN_SECONDS = 60.0


class ModelRunner:
    """Between `start` and `finish` a GPU is computing, and nothing may touch the context."""

    def __init__(self, context: Context, slots: Sequence[Slot], device: DeviceProfile) -> None:
        self.costs = cost_models(device)
        self.decodes = self.slots_decoded = 0
        self._context, self._slots = context, slots
        self._runs: list[Run] = []
        self._began = 0.0

    def warm_up(self) -> None:
        """Run a full physical batch, and again to time it. A GPU loads its kernels and its pools on first use."""
        size = min(self._context.n_ubatch, self._context.n_cells_per_sequence - 1)
        for _ in range(2):
            began = time.perf_counter()
            self._context.decode([Run(0, 0, [0] * size, outputs=1)])
            self._context.wait()
            seconds = time.perf_counter() - began
            self._context.remove(0)
        self.costs[BatchKind.PREFILL].record(size, size / 2, seconds)

    def expected_seconds(self, batch: Batch) -> float:
        return self.costs[batch.kind].seconds(batch.tokens, batch.depth) or _UNKNOWN_SECONDS

    def start(self, batch: Batch) -> bool:
        """False means that the pool is full, and nothing has changed."""
        self._runs = []
        for item in batch.items:
            job = item.job
            tokens = self._slots[job.slot].tokens(job.held, job.held + item.count)
            if item.drafted:
                tokens = [*tokens, *job.draft.tokens[: item.drafted]]
            self._runs.append(Run(job.slot, job.held, tokens, item.outputs))
        self._began = time.perf_counter()
        return self._context.decode(self._runs, embed=batch.kind is BatchKind.EMBED)

    def finish(self, batch: Batch) -> list[SlotMessage]:
        """Wait for the output, and return a message for each of the batch's items."""
        self._context.wait()
        seconds = time.perf_counter() - self._began
        self.costs[batch.kind].record(batch.tokens, batch.depth, seconds)
        self.decodes += 1
        self.slots_decoded += len(batch.items)
        messages: list[SlotMessage] = []
        rows = self._context.logits(0 if batch.kind is BatchKind.EMBED else sum(run.outputs for run in self._runs))
        row = 0
        for item, run in zip(batch.items, self._runs, strict=True):
            if batch.kind is BatchKind.DECODE:
                messages.append(Logits(rows[row : row + run.outputs], item.drafted, seconds, len(rows)))
            elif batch.kind is BatchKind.EMBED:
                messages.append(Embedded(self._context.embeddings(run, row)))
            else:
                messages.append(Prefilled(item.count, rows[row : row + run.outputs]))
            row += run.outputs
        return messages
