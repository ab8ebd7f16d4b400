"""Guesses from the model's own head for multi-token prediction.

At each position the head takes the token, and the model's hidden state from the position before. Where the model has
not got that far, it takes its own. Those states exist only for tokens that were just evaluated, so the head knows
nothing of a cached prompt, and starts at most `_BACKLOG` tokens before the end of a new one.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from runtime.llama.batch import Run
from runtime.llama.context import Context, Rows
from runtime.speculation.guessing import Reply, catching_up

_BACKLOG = 256


@dataclass
class _Track:
    """`backlog` has the model's states that the head has yet to take. They end before the position `end`.

    The head's sequence ends before `held`, or is empty if that is 0.
    """

    job: int | None = None
    end: int = 0
    backlog: deque[Rows] = field(default_factory=lambda: deque(maxlen=_BACKLOG))
    held: int = 0


class Head:
    def __init__(self, context: Context, n_slots: int, target: Context) -> None:
        """Raises DecodeError if libllama cannot run the head, or take a guess back."""
        self.context, self._target = context, target
        self._tracks = [_Track() for _ in range(n_slots)]
        self._own: dict[int, Rows] = {}  # the head's states at its last guesses
        context.keep_states(of_every_token=False)
        context.decode_states([Run(0, 1, [0, 0])], np.zeros((2, context.model.n_embd), np.float32))
        context.remove(0, 2)
        context.remove(0)
        target.keep_states(of_every_token=True)

    def observe(self, slot: int, job: int, position: int, rows: slice) -> None:
        track, states = self._tracks[slot], self._target.states(rows.stop)[rows]
        if broken := (track.job, track.end) != (job, position):
            track.backlog.clear()
        if broken or len(track.backlog) + len(states) > _BACKLOG:
            self._forget(slot)
        track.backlog.extend(states[-_BACKLOG:].copy())
        track.job, track.end = job, position + len(states)

    def first(self, replies: Mapping[int, Reply]) -> dict[int, int]:
        tracks, runs, states = self._tracks, [], []
        lags = {slot: len(tracks[slot].backlog) for slot, r in replies.items() if tracks[slot].end == len(r.tokens) - 1}
        for slot, lag in lags.items():
            if lag and tracks[slot].held > (start := tracks[slot].end - lag + 1):
                self.context.remove(slot, start)
                tracks[slot].held = start
        # libllama returns the right states only from a call in which every token has logits, so the others go first.
        for slot, count in catching_up({slot: max(n - 1, 0) for slot, n in lags.items()}, self.context.n_batch).items():
            start = tracks[slot].end - lags[slot] + 1
            runs.append(Run(slot, start, replies[slot].tokens[start : start + count]))
            states += [tracks[slot].backlog.popleft() for _ in range(count)]
        self._decode(runs, states)
        ready = [slot for slot in lags if len(tracks[slot].backlog) == 1]
        last = [Run(slot, tracks[slot].end, replies[slot].tokens[-1:], outputs=1) for slot in ready]
        return self._guess(last, [tracks[slot].backlog.pop() for slot in ready])

    def following(self, guesses: Mapping[int, int]) -> dict[int, int]:
        runs = [Run(slot, self._tracks[slot].held, [token], outputs=1) for slot, token in guesses.items()]
        return self._guess(runs, [self._own[slot] for slot in guesses])

    def _guess(self, runs: Sequence[Run], states: Sequence[Rows]) -> dict[int, int]:
        if not self._decode(runs, states):
            return {}
        slots = [run.sequence for run in runs]
        self._own = dict(zip(slots, self.context.states(len(runs)).copy(), strict=True))
        return dict(zip(slots, self.context.logits(len(runs)).argmax(axis=1).tolist(), strict=True))

    def _decode(self, runs: Sequence[Run], states: Sequence[Rows]) -> bool:
        """In a full pool, every slot starts over."""
        if not runs:
            return False
        if not self.context.decode_states(runs, np.array(states)):
            for slot in range(len(self._tracks)):
                self._forget(slot)
            return False
        for run in runs:
            self._tracks[run.sequence].held = run.position + len(run.tokens)
        return True

    def _forget(self, slot: int) -> None:
        if self._tracks[slot].held:
            self.context.remove(slot)
            self._tracks[slot].held = 0
