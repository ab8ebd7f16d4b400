"""--backend-sampling: the device picks out the likeliest tokens, which spares copying whole rows of logits from it.

The rest of the sampler runs on the host as ever, so a request gets the same tokens either way.
"""

import numpy as np

from runtime.llama.context import Context, Rows
from runtime.llama.native import lib

SHORTLIST = 128


class DeviceShortlists:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._chains: dict[int, object] = {}
        self._supported = True

    def __contains__(self, sequence: int) -> bool:
        return sequence in self._chains

    def set(self, sequence: int, wanted: bool) -> None:
        """A change makes libllama reserve its graphs again, so a sequence stays as it is between requests."""
        if wanted == (sequence in self._chains) or not self._supported:
            return
        if not wanted:
            lib.llama_set_sampler(self._context.pointer, sequence, None)
            lib.llama_sampler_free(self._chains.pop(sequence))
            return
        chain = lib.llama_sampler_chain_init(lib.llama_sampler_chain_params(no_perf=True))
        lib.llama_sampler_chain_add(chain, lib.llama_sampler_init_top_k(SHORTLIST))
        self._supported = lib.llama_set_sampler(self._context.pointer, sequence, chain)
        if self._supported:
            self._chains[sequence] = chain
        else:
            lib.llama_sampler_free(chain)

    def logits(self, index: int) -> Rows:
        """The row of the last batch's token `index`, in which the tokens that were left out are impossible."""
        pointer = self._context.pointer
        shape = (lib.llama_get_sampled_logits_count_ith(pointer, index),)
        ids = np.ctypeslib.as_array(lib.llama_get_sampled_candidates_ith(pointer, index), shape)
        rows = np.full((1, self._context.model.vocabulary.size), -np.inf, np.float32)
        rows[0, ids] = np.ctypeslib.as_array(lib.llama_get_sampled_logits_ith(pointer, index), shape)
        return rows
