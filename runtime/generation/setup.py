"""What a job chooses its tokens with."""

from typing import NamedTuple

from runtime.generation.sampler import Sampler
from runtime.grammar.guide import Guide, Guides, needs_guide
from runtime.llama.chain import active_stages
from runtime.llama.vocabulary import Vocabulary
from runtime.request.job import Job
from runtime.request.params import RANDOM_SEED


class Kit(NamedTuple):
    sampler: Sampler
    guide: Guide | None


def slow_to_build(job: Job) -> bool:
    """Compiling a grammar, DRY's scans of the vocabulary and tokenising would each pause the other streams."""
    texts = any(isinstance(bias.token, str) for bias in job.params.logit_bias)
    return not job.embed and (needs_guide(job) or texts or "dry" in active_stages(job.params))


class Kits:
    def __init__(self, vocabulary: Vocabulary, guides: Guides, n_ctx: int) -> None:
        self._vocabulary, self._guides, self._n_ctx = vocabulary, guides, n_ctx

    def build(self, job: Job) -> Kit:
        # A replay must not draw the same random numbers again. libllama reads RANDOM_SEED as "no seed".
        seed = (job.seed + len(job.replay)) % RANDOM_SEED
        sampler = Sampler(job.params, self._vocabulary, seed=seed, prompt=job.tokens, n_ctx=self._n_ctx)
        return Kit(sampler, self._guides.build(job) if needs_guide(job) else None)
