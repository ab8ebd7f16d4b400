"""A key's limits, as the engine is told them."""

from msgspec.structs import replace

from runtime.request.job import Job
from runtime.request.params import SamplingParams
from runtime.settings.keys import Key


def capped(params: SamplingParams, key: Key) -> SamplingParams:
    over = key.max_tokens and not 0 <= params.n_predict <= key.max_tokens
    return replace(params, n_predict=key.max_tokens) if over else params


def limited(jobs: list[Job], key: Key, user: str) -> list[Job]:
    """One request's jobs, which go on sharing their parameters so that those cross the pipe once."""
    params, share = capped(jobs[0].params, key), jobs[0].share
    share = replace(share, owner=key.owner, user=user, weight=key.weight, max_running=key.max_running)
    return [replace(job, params=params, share=share) for job in jobs]
