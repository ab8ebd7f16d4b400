"""Guesses from a smaller model with the same vocabulary."""

from collections.abc import Container, Mapping

import numpy as np

from runtime.cache.entry import PrefixKey
from runtime.cache.policy import common_prefix
from runtime.cache.sequence import Adopt, KvSequence
from runtime.errors import StartupError
from runtime.llama.batch import Run
from runtime.llama.context import Context
from runtime.llama.vocabulary import Vocabulary
from runtime.speculation.guessing import MOST_GUESSES, Reply, catching_up

_COMPARED_TOKENS = 512


class DraftModel:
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

    def observe(self, slot: int, job: int, position: int, rows: slice) -> None:
        """It needs only the tokens."""

    def first(self, replies: Mapping[int, Reply]) -> dict[int, int]:
        # No prefix is shared here, so replies that fit the model's pool may not all fit this one.
        lengths = {slot: len(reply.tokens) + MOST_GUESSES for slot, reply in replies.items()}
        self._served = {slot for slot, n in catching_up(lengths, self.context.n_cells).items() if n == lengths[slot]}
        lacking = {slot: self._rewind(self._sequences[slot], replies[slot]) for slot in self._served}
        counts = catching_up({slot: len(tokens) for slot, tokens in lacking.items()}, self.context.n_batch)
        ready = {slot for slot, count in counts.items() if count == len(lacking[slot])}
        return self._decode({slot: lacking[slot][:count] for slot, count in counts.items()}, ready) if counts else {}

    def following(self, guesses: Mapping[int, int]) -> dict[int, int]:
        return self._decode({slot: [token] for slot, token in guesses.items()}, guesses)

    def _rewind(self, sequence: KvSequence, reply: Reply) -> list[int]:
        """Cut a sequence to what it shares with a reply, and return the rest of that."""
        if sequence.key().tenant != reply.tenant:
            sequence.cut(0)
            sequence.apply(Adopt(PrefixKey(reply.tenant, b"")))
        # A picture's placeholders, and tokens that this model lacks, still take their positions.
        tokens = np.frombuffer(reply.tokens, np.int32)
        known = tokens * ((tokens >= 0) & (tokens < self._n_vocab))
        if (kept := common_prefix(sequence.key().tokens, known[:-1].tobytes())) < len(sequence):
            # A window that is cut too far back only makes the guesses worse.
            sequence.cut(kept)
        return list(known[kept:].tolist())

    def _decode(self, tokens: Mapping[int, list[int]], guessing: Container[int]) -> dict[int, int]:
        runs = [Run(slot, len(self._sequences[slot]), own, outputs=slot in guessing) for slot, own in tokens.items()]
        while not self.context.decode(runs):
            if not (others := [each for each in self._sequences if len(each) and each.id not in self._served]):
                return {}
            max(others, key=len).cut(0)
        for slot, own in tokens.items():
            self._sequences[slot].extend(own)
        slots = [slot for slot in tokens if slot in guessing]
        rows = self.context.logits(len(slots))
        return {slot: int(row[: self._n_vocab].argmax()) for slot, row in zip(slots, rows, strict=True)}
