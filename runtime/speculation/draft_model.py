"""Drafts from a smaller model with the same vocabulary."""

import time
from array import array

from runtime.cache.entry import PrefixKey
from runtime.cache.policy import common_prefix
from runtime.cache.sequence import Adopt, KvSequence
from runtime.errors import StartupError
from runtime.llama.batch import Run
from runtime.llama.context import Context
from runtime.llama.vocabulary import Vocabulary
from runtime.speculation.drafting import NO_DRAFT, Draft, HitRate
from runtime.status import EngineInfo

# Drafting that does not pay is still tried this often, since the text may have become easier.
_RETRY_STEPS = 32
_COMPARED_TOKENS = 512


class DraftModel:
    def __init__(self, context: Context, info: EngineInfo, target: Vocabulary) -> None:
        self.context, model = context, context.model
        self.n_vocab = min(model.vocabulary.size, target.size)
        # Models of one family pad their vocabularies differently, and name their last few tokens differently.
        compared = range(0, self.n_vocab * 9 // 10, max(self.n_vocab // _COMPARED_TOKENS, 1))
        if any(model.vocabulary.piece(token) != target.piece(token) for token in compared):
            raise StartupError("--model-draft has another vocabulary than the model")
        if self.context.memory not in ("attention", "window"):
            raise StartupError("--model-draft cannot take back a wrong guess; use one that is not recurrent")
        self.sequences = [KvSequence(self.context, id) for id in range(info.n_slots)]
        self.token_seconds = 0.0

    def guess(self, sequence: KvSequence, tokens: "array[int]") -> int | None:
        """The likeliest token after the sequence and `tokens`, which join it. None if its pool is full."""
        began = time.perf_counter()
        known = array("i", (token if token < self.n_vocab else 0 for token in tokens))
        if not self.context.decode([Run(sequence.id, len(sequence), known, outputs=1)]):
            max(self.sequences, key=len).cut(0)
            return None
        sequence.extend(tokens)
        token = int(self.context.logits(1)[0, : self.n_vocab].argmax())
        if len(tokens) == 1:
            seconds = time.perf_counter() - began
            self.token_seconds = 0.9 * (self.token_seconds or seconds) + 0.1 * seconds
        return token


class ModelDrafter:
    """Guesses on for as long as the time that a guess is expected to save exceeds the time that it takes."""

    def __init__(self, model: DraftModel, slot: int, tenant: str) -> None:
        self._model = model
        self._sequence = model.sequences[slot]
        if self._sequence.key().tenant != tenant:
            self._sequence.cut(0)
            self._sequence.apply(Adopt(PrefixKey(tenant, b"")))
        self._rate = HitRate(0.7)
        self._guessed: tuple[int, list[int]] = 0, []
        self._rested = 0

    def propose(self, tokens: "array[int]", limit: int, step_seconds: float) -> Draft:
        self._score(tokens)
        self._rested += 1
        if limit <= 0 or not (self._pays(self._rate.value, step_seconds) or self._rested >= _RETRY_STEPS):
            return NO_DRAFT
        self._rested = 0
        sequence = self._sequence
        # A window that is cut too far back only makes the guesses worse.
        sequence.cut(common_prefix(sequence.key().tokens, tokens[:-1].tobytes()))
        guess = self._model.guess(sequence, tokens[len(sequence) : len(sequence) + self._model.context.n_batch])
        if len(sequence) < len(tokens):
            return NO_DRAFT
        guesses, chances = [], []
        chance = self._rate.value
        while guess is not None:
            guesses.append(guess)
            chances.append(chance)
            chance *= self._rate.value
            if len(guesses) == limit or not self._pays(chance, step_seconds):
                break
            guess = self._model.guess(sequence, array("i", [guess]))
        self._guessed = len(tokens), guesses
        return Draft(tuple(guesses), tuple(chances))

    def _pays(self, chance: float, step_seconds: float) -> bool:
        return chance * step_seconds > self._model.token_seconds

    def _score(self, tokens: "array[int]") -> None:
        (start, guesses), self._guessed = self._guessed, (0, [])
        for token, guess in zip(tokens[start : start + len(guesses)], guesses, strict=False):
            self._rate.record(token == guess)
            if token != guess:
                break
