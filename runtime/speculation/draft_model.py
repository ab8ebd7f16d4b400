"""Guesses from a smaller model with the same vocabulary."""

from array import array
from collections.abc import Container, Mapping

from runtime.cache.entry import PrefixKey
from runtime.cache.policy import common_prefix
from runtime.cache.sequence import Adopt, KvSequence
from runtime.errors import StartupError
from runtime.llama.batch import Run
from runtime.llama.context import Context
from runtime.llama.vocabulary import Vocabulary
from runtime.speculation.guessing import Reply, catching_up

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

    def observe(self, slot: int, tenant: str, position: int, rows: slice) -> None:
        """It needs only the tokens."""

    def first(self, replies: Mapping[int, Reply]) -> dict[int, int]:
        lacking = {slot: self._rewind(self._sequences[slot], reply) for slot, reply in replies.items()}
        counts = catching_up({slot: len(tokens) for slot, tokens in lacking.items()}, self.context.n_batch)
        ready = {slot for slot, count in counts.items() if count == len(lacking[slot])}
        return self._decode({slot: lacking[slot][:count] for slot, count in counts.items()}, ready)

    def following(self, guesses: Mapping[int, int]) -> dict[int, int]:
        return self._decode({slot: array("i", [token]) for slot, token in guesses.items()}, guesses)

    def _rewind(self, sequence: KvSequence, reply: Reply) -> "array[int]":
        """Cut a sequence to what it shares with a reply, and return the rest of that."""
        if sequence.key().tenant != reply.tenant:
            sequence.cut(0)
            sequence.apply(Adopt(PrefixKey(reply.tenant, b"")))
        # A picture's placeholders, and tokens that this model lacks, still take their positions.
        if (kept := common_prefix(sequence.key().tokens, reply.tokens[:-1].tobytes())) < len(sequence):
            # A window that is cut too far back only makes the guesses worse.
            sequence.cut(kept)
        return reply.tokens[kept:]

    def _decode(self, tokens: "Mapping[int, array[int]]", guessing: Container[int]) -> dict[int, int]:
        runs = []
        for slot, own in tokens.items():
            sequence, known = self._sequences[slot], [token if 0 <= token < self._n_vocab else 0 for token in own]
            runs.append(Run(slot, sequence.position(len(sequence)), known, outputs=slot in guessing))
        if not self.context.decode(runs):
            max(self._sequences, key=len).cut(0)
            return {}
        for slot, own in tokens.items():
            self._sequences[slot].extend(own)
        slots = [slot for slot in tokens if slot in guessing]
        rows = self.context.logits(len(slots))
        return {slot: int(row[: self._n_vocab].argmax()) for slot, row in zip(slots, rows, strict=True)}
