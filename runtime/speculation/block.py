"""The DFlash family, which guesses a whole block in one call.

Its cells are projected from the inputs of some of the model's layers. A block is the reply's last token and then masks,
which attend to those cells and to each other. DFlash and DSpark give logits for each place. DFlash2 and LiLiCorr give a
lattice: some candidates for each place, with a score for each pair of neighbours.
"""

import time
from collections.abc import Mapping, Sequence

import numpy as np

from runtime.errors import StartupError
from runtime.llama.batch import TokenRun
from runtime.llama.context import Context, Rows
from runtime.llama.drafters import GUESS_CELLS, target_layers
from runtime.llama.native import lib
from runtime.llama.shortlists import DeviceShortlists
from runtime.llama.sizing import MOST_GUESSES
from runtime.llama.states import LayerInputs, keep_last_states, last_states
from runtime.speculation.guessing import Evaluated, Guesses, GuessRequest
from runtime.speculation.mirror import batches, new_cells

# As llama_dflash_variant numbers them.
_DFLASH2, _DSPARK, _LILICORR = 1, 2, 3
_USUAL_BLOCK = 16


class BlockDrafter:
    at_once = True

    def __init__(self, context: Context, target: Context) -> None:
        self.context, model = context, context.model
        variant = lib.llama_model_dflash_variant(model.pointer)
        self._mask: int = lib.llama_vocab_mask(model.vocabulary.pointer)
        if self._mask < 0:
            raise StartupError("the drafter's file names no mask token")
        self._block = int(model.setting("block_size") or _USUAL_BLOCK)
        if not 1 < self._block <= GUESS_CELLS:
            raise StartupError(f"the drafter's blocks have {self._block} tokens, and must have 2 to {GUESS_CELLS}")
        # Most put each guess in its own place. DSpark may put it one place earlier, as a language model does.
        self._first = 0 if variant == _DSPARK and model.setting("sample_from_anchor") != "false" else 1
        self.longest = min(self._block - self._first, MOST_GUESSES)
        # LiLiCorr's scorer takes only whole blocks, and with each the projected state of the token before it.
        self._anchored = variant == _LILICORR
        self._anchors: dict[int, Rows] = {}
        if self._anchored:
            self._candidates = int(model.vocabulary.metadata("lilicorr.candidate_topk") or 0)
        else:
            self._candidates = lib.llama_model_dflash_selector_top_k(model.pointer) if variant == _DFLASH2 else 0
        if self._candidates:
            keep_last_states(context, of_every_token=True)
        lib.llama_set_causal_attn(context.pointer, model.setting("attention.causal") == "true")
        self._source = LayerInputs(target, context, target_layers(model))
        # A block's logits take megabytes, and only the highest of each row is wanted.
        self._shortlists = DeviceShortlists(context, size=1)

    def step(self, evaluated: Sequence[Evaluated], replies: Mapping[int, GuessRequest]) -> Guesses:
        runs = [run for run in evaluated if run.slot in replies]
        if not self._take_in(evaluated) or not runs:
            return Guesses({})
        # libllama takes only blocks of one size, and all in one physical batch.
        length = max(reply.length for reply in replies.values())
        size = self._block if self._anchored else self._first + length
        guesses, began = {}, time.perf_counter()
        for some in batches(runs, self.context.n_ubatch // size):
            if self._decode_blocks(some, size):
                for number, run in enumerate(some):
                    start = number * size + self._first
                    guesses[run.slot] = self._read(run.slot, range(start, start + replies[run.slot].length))
                for run in some:
                    self.context.remove(run.slot, run.end)
        return Guesses(guesses, time.perf_counter() - began)

    def _take_in(self, evaluated: Sequence[Evaluated]) -> bool:
        for cells in batches(new_cells(self.context, evaluated), self.context.n_ubatch):
            places = [(cell.slot, cell.position) for cell in cells]
            if not self.context.inject(places, self._source.take([cell.row for cell in cells])):
                return False
            if self._anchored:
                projected = last_states(self.context, len(cells))
                last_rows = {cell.slot: row for row, cell in enumerate(cells)}
                self._anchors |= {slot: projected[row].copy() for slot, row in last_rows.items()}
        return True

    def _decode_blocks(self, runs: Sequence[Evaluated], size: int) -> bool:
        outputs = 0 if self._candidates else size
        blocks = [TokenRun(run.slot, run.end, [run.following[-1], *[self._mask] * (size - 1)], outputs) for run in runs]
        if not self._anchored:
            for run in runs:
                self._shortlists.set(run.slot, bool(outputs and self.context.model.devices))
            return self.context.decode(blocks)
        return self.context.decode_states(blocks, np.repeat([self._anchors[run.slot] for run in runs], size, axis=0))

    def _read(self, slot: int, rows: range) -> list[int]:
        if self._candidates:
            return best_path(last_states(self.context, rows.stop)[rows.start :], self._candidates)
        if slot in self._shortlists:
            return [self._shortlists.likeliest(row) for row in rows]
        return list(self.context.logits(rows.stop)[rows.start :].argmax(axis=1).tolist())


def best_path(lattice: Rows, candidates: int) -> list[int]:
    """Walk a lattice greedily. A row has its place's candidates, then their scores after each of the place before."""
    tokens, chosen = [], 0
    for row in lattice:
        scores = row[candidates * (1 + chosen) : candidates * (2 + chosen)]
        chosen = int(scores.argmax())
        tokens.append(int(row[chosen]))
    return tokens
