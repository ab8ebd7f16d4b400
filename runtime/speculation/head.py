"""Drafters that guess one token a call, from a token and the hidden state that predicted it.

For the first guess that state is the model's, and for each later one the drafter's own.
"""

import time
from collections.abc import Mapping, Sequence

import numpy as np

from runtime.llama.batch import States, TokenRun
from runtime.llama.context import Context
from runtime.llama.drafters import CHEAP_ROWS, target_layers
from runtime.llama.sizing import MOST_GUESSES
from runtime.llama.states import LastStates, LayerInputs, keep_last_states, last_state, last_states
from runtime.speculation.guessing import Evaluated, Guesses, GuessRequest
from runtime.speculation.mirror import Cell, batches, new_cells


class _Stepwise:
    """Each guess stands `_advance` positions after the last. The state goes beside the token, or is the input."""

    longest = MOST_GUESSES
    at_once = False
    _advance = 1
    _state_is_input = False

    def __init__(self, context: Context) -> None:
        self.context = context
        keep_last_states(context, of_every_token=False)

    def _decode(self, runs: Sequence[TokenRun], states: States) -> bool:
        return self.context.decode_states(runs, states, as_input=self._state_is_input)

    def _guess(self, runs: Sequence[TokenRun], states: States, replies: Mapping[int, GuessRequest]) -> Guesses:
        """Each run is one token. A reply's guesses go on from the last run of its sequence."""
        guesses: dict[int, list[int]] = {run.sequence: [] for run in runs if run.sequence in replies}
        began, calls = time.perf_counter(), 0
        while runs and self._decode(runs, states):
            calls += 1
            logits = self.context.logits(len(runs))
            last_rows = {run.sequence: row for row, run in enumerate(runs) if run.sequence in replies}
            rows, following = [], []
            for slot, row in last_rows.items():
                token = int(logits[row].argmax())
                guesses[slot].append(token)
                if len(guesses[slot]) < replies[slot].length:
                    rows.append(row)
                    following.append(TokenRun(slot, runs[row].position + self._advance, (token,), outputs=1))
            states, runs = last_states(self.context, len(runs))[rows], following
        return Guesses(guesses, (time.perf_counter() - began) / calls if calls else None)


class _Mirroring(_Stepwise):
    """Its cell at a position is made from the model's state there, and from the token that follows.

    So nothing has to be carried from one batch to the next, and the first guess comes from a reply's newest cell.
    """

    def _states(self, rows: list[int]) -> States:
        raise NotImplementedError

    def step(self, evaluated: Sequence[Evaluated], replies: Mapping[int, GuessRequest]) -> Guesses:
        ends = {run.slot: run.end for run in evaluated if run.slot in replies}
        added = new_cells(self.context, evaluated)
        one_call = bool(ends) and len(added) <= CHEAP_ROWS
        older: list[Cell] = []
        newest: list[Cell] = []
        for cell in added:
            (newest if one_call or ends.get(cell.slot) == cell.position + 1 else older).append(cell)
        # libllama returns the right rows only from a call in which every token has logits, so the others go first.
        for cells in batches(older, self.context.n_ubatch):
            runs = [TokenRun(cell.slot, cell.position, (cell.following,)) for cell in cells]
            if not self._decode(runs, self._states([cell.row for cell in cells])):
                return Guesses({})
        if not newest:
            return Guesses({})
        runs = [TokenRun(cell.slot, cell.position, (cell.following,), outputs=1) for cell in newest]
        guesses = self._guess(runs, self._states([cell.row for cell in newest]), replies)
        for slot, tokens in guesses.tokens.items():
            if len(tokens) > 1:
                self.context.remove(slot, ends[slot])
        return guesses


class Head(_Mirroring):
    """A layer for multi-token prediction, which reads the model's last hidden state."""

    def __init__(self, context: Context, target: Context) -> None:
        super().__init__(context)
        self._source = LastStates(target, context)

    def _states(self, rows: list[int]) -> States:
        return self._source.take(rows)


class Eagle(_Mirroring):
    """EAGLE-3 (arXiv 2503.01840), whose encoder makes one state of the inputs of three layers."""

    _state_is_input = True

    def __init__(self, context: Context, target: Context) -> None:
        super().__init__(context)
        self._source = LayerInputs(target, context, target_layers(context.model), past_last=True)

    def _states(self, rows: list[int]) -> States:
        self.context.encode(self._source.take(rows))
        return last_states(self.context, len(rows))


class Assistant(_Stepwise):
    """Gemma 4's head. It attends to the model's own cells, and has none to keep."""

    _advance = 0

    def __init__(self, context: Context, target: Context) -> None:
        super().__init__(context)
        self._target = target
        # Gemma 4 skips its upper layers for the tokens of a prompt, unless their states are asked for.
        keep_last_states(target, of_every_token=False)

    def step(self, evaluated: Sequence[Evaluated], replies: Mapping[int, GuessRequest]) -> Guesses:
        if not (runs := [run for run in evaluated if run.slot in replies]):
            return Guesses({})
        last_tokens = [TokenRun(run.slot, run.end, run.following[-1:], outputs=1) for run in runs]
        states = np.vstack([last_state(self._target, run.row + len(run.following) - 1) for run in runs])
        return self._guess(last_tokens, states, replies)
