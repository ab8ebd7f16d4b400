"""Guesses from a smaller model with the same vocabulary.

It needs only tokens, so it takes in a prompt while its guesses are wanted, a batch at each step, and never otherwise.
"""

import time
from collections.abc import Container, Mapping, Sequence

import numpy as np

from runtime.cache.entry import PrefixKey
from runtime.cache.policy import common_prefix
from runtime.cache.sequence import Adopt, KvSequence
from runtime.errors import StartupError
from runtime.llama.batch import TokenRun
from runtime.llama.context import Context
from runtime.llama.sizing import MOST_GUESSES
from runtime.llama.vocabulary import Vocabulary
from runtime.speculation.guessing import Evaluated, Guesses, GuessRequest

_COMPARED_TOKENS = 512


class DraftModel:
    longest = MOST_GUESSES
    at_once = False

    def __init__(self, context: Context, n_slots: int, target: Vocabulary) -> None:
        self.context, model = context, context.model
        self._n_vocab = min(model.vocabulary.size, target.size)
        # Models of one family pad their vocabularies differently, and name their last few tokens differently.
        compared = range(0, self._n_vocab * 9 // 10, max(self._n_vocab // _COMPARED_TOKENS, 1))
        if any(model.vocabulary.piece(token) != target.piece(token) for token in compared):
            raise StartupError("--model-draft has another vocabulary than the model")
        if context.undoable is not None:
            raise StartupError("--model-draft cannot take back a wrong guess; use one that is not recurrent")
        self._sequences = [KvSequence(context, id) for id in range(n_slots)]
        self._served: set[int] = set()
        # For each slot, its last seeded job and how far that would have caught up from an empty sequence.
        self._reached: dict[int, tuple[int, int]] = {}

    def step(self, evaluated: Sequence[Evaluated], replies: Mapping[int, GuessRequest]) -> Guesses:
        if not replies:
            return Guesses({})
        # No prefix is shared here, so replies that fit the model's pool may not all fit this one.
        lengths = {slot: len(reply.tokens) + MOST_GUESSES for slot, reply in replies.items()}
        self._served = {slot for slot, n in _allot(lengths, self.context.n_cells).items() if n == lengths[slot]}
        lacking = {slot: self._rewind(slot, replies[slot]) for slot in self._served}
        counts = _allot({slot: len(tokens) for slot, tokens in lacking.items()}, self.context.n_batch)
        ready = {
            slot for slot, count in counts.items() if len(self._sequences[slot]) + count == len(replies[slot].tokens)
        }
        guesses: dict[int, list[int]] = {slot: [] for slot in ready}
        fed = {slot: lacking[slot][:count] for slot, count in counts.items()}
        began = time.perf_counter()
        while fed:
            latest = self._decode(fed, ready)
            for slot, token in latest.items():
                guesses[slot].append(token)
            fed = {slot: [token] for slot, token in latest.items() if len(guesses[slot]) < replies[slot].length}
        caught_up = len(ready) == len(replies) and max(counts.values()) <= MOST_GUESSES
        calls = max(map(len, guesses.values())) if caught_up else 0
        return Guesses(guesses, (time.perf_counter() - began) / calls if calls else None)

    def _rewind(self, slot: int, reply: GuessRequest) -> list[int]:
        """Cut a sequence to what it shares with a reply, and return what it is to take in next."""
        sequence = self._sequences[slot]
        if sequence.key().tenant != reply.tenant:
            sequence.cut(0)
            sequence.apply(Adopt(PrefixKey(reply.tenant, b"")))
        # A picture's placeholders, and tokens that this model lacks, still take their positions.
        tokens = np.frombuffer(reply.tokens, np.int32)
        known = tokens * ((tokens >= 0) & (tokens < self._n_vocab))
        kept, end = common_prefix(sequence.key().tokens, known[:-1].tobytes()), len(known)
        if reply.seeded:
            # It gets its first guess at the same step, and from the same call, whatever the sequence held.
            job, start = self._reached.get(slot, (0, 0))
            start = start if job == reply.job else 0
            end = min(start + self.context.n_batch, end)
            self._reached[slot] = reply.job, end
            kept = min(kept, start) if end == len(known) else kept
        if kept < len(sequence):
            # A window that is cut too far back only makes the guesses worse.
            sequence.cut(kept)
        return list(known[kept:end].tolist())

    def _decode(self, tokens: Mapping[int, list[int]], guessing: Container[int]) -> dict[int, int]:
        runs = [
            TokenRun(slot, len(self._sequences[slot]), own, outputs=slot in guessing) for slot, own in tokens.items()
        ]
        while not self.context.decode(runs):
            if not (others := [each for each in self._sequences if len(each) and each.id not in self._served]):
                return {}
            max(others, key=len).cut(0)
        for slot, own in tokens.items():
            self._sequences[slot].extend(own)
        slots = [slot for slot in tokens if slot in guessing]
        rows = self.context.logits(len(slots))
        return {slot: int(row[: self._n_vocab].argmax()) for slot, row in zip(slots, rows, strict=True)}


def _allot(needs: Mapping[int, int], budget: int) -> dict[int, int]:
    """How much of a budget each slot gets, in the order of the slots. Those that need least are served first."""
    counts = {}
    for slot in sorted(needs, key=needs.__getitem__):
        if count := min(needs[slot], budget):
            counts[slot], budget = count, budget - count
    return dict(sorted(counts.items()))
