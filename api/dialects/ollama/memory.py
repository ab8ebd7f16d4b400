"""The `context` of /api/generate: the tokens of the earlier turns, which the client keeps."""

from array import array

from msgspec.structs import replace

from runtime.errors import ContextOverflow
from runtime.request.job import Job
from runtime.request.pieces import Pieces


def after(earlier: list[int], job: Job, added: list[int], vocabulary: Pieces, n_ctx: int) -> Job:
    """The job with those tokens before its prompt, and no second BOS. `added` is what the model adds to any text."""
    vocabulary.check(earlier, "context")
    own = job.tokens[1:] if job.tokens[0] == vocabulary.bos and vocabulary.bos in added else job.tokens
    if (length := len(earlier) + len(own)) >= n_ctx:
        raise ContextOverflow(length, n_ctx)
    shift = length - len(job.tokens)
    return replace(
        job,
        prompt=array("i", [*earlier, *own]).tobytes(),
        boundaries=tuple(boundary + shift for boundary in job.boundaries),
        media=tuple(replace(chunk, start=chunk.start + shift) for chunk in job.media),
    )
