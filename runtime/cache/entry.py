"""A sequence outside the pool."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from runtime.request.job import Job

Blob = NDArray[np.uint8]

# Fewer tokens than this are evaluated again rather than saved, restored or waited for.
WORTHWHILE = 32


@dataclass(frozen=True, eq=False, slots=True)
class Checkpoint:
    """A window or recurrent state as it was after `position` tokens. Sequences and entries share these objects."""

    position: int
    state: Blob


@dataclass(frozen=True, slots=True)
class PrefixKey:
    """All that is needed to know whether a sequence is of use. `tokens` is packed int32.

    `hint` is the client's name for the conversation. The next turn of it will repeat the first `anchor` tokens.
    """

    tenant: str
    tokens: bytes
    checkpoints: tuple[int, ...] = ()
    hint: str = ""
    anchor: int = 0

    @classmethod
    def of(cls, job: Job, tokens: bytes | None = None) -> Self:
        """For a job's prompt, or for other tokens of that job's."""
        anchor = job.boundaries[-1] if job.boundaries else len(job.tokens) - 1
        return cls(job.tenant, job.prompt if tokens is None else tokens, hint=job.hint, anchor=anchor)

    def __len__(self) -> int:
        return len(self.tokens) // 4


@dataclass(frozen=True, eq=False, slots=True)
class Entry:
    key: PrefixKey
    state: Blob
    checkpoints: tuple[Checkpoint, ...] = ()

    @property
    def size(self) -> int:
        return len(self.key.tokens) + self.state.size + checkpoint_bytes(self.checkpoints)


def checkpoint_bytes(checkpoints: Iterable[Checkpoint]) -> int:
    return sum(checkpoint.state.size for checkpoint in checkpoints)
