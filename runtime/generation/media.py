"""The embeddings that a job's prompt still needs. They are asked for only where the cache has no cells for them."""

from bisect import bisect_right
from collections.abc import Sequence

from runtime.request.media import Embeddings, MediaChunk

# The encoder works on the next chunk while this one is evaluated. A chunk's rows take megabytes.
_AHEAD = 2


class PendingMedia:
    def __init__(self, chunks: Sequence[MediaChunk]) -> None:
        self._chunks = chunks
        self._asked: dict[bytes, Embeddings | None] = {}

    def advance(self, held: int) -> tuple[MediaChunk | None, tuple[bytes, ...]]:
        """Return the first chunk that ends after `held` tokens, and the keys of the embeddings to ask for now."""
        first = bisect_right(self._chunks, held, key=lambda chunk: chunk.end)
        ahead, asked = self._chunks[first : first + _AHEAD], self._asked
        self._asked = {chunk.key: asked.get(chunk.key) for chunk in ahead}
        return ahead[0] if ahead else None, tuple(key for key in self._asked if key not in asked)

    def receive(self, key: bytes, embeddings: Embeddings) -> None:
        if key in self._asked:
            self._asked[key] = embeddings

    def embeddings(self, chunk: MediaChunk) -> Embeddings | None:
        return self._asked.get(chunk.key)
