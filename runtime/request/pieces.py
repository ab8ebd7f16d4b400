"""The text of a model's tokens, for a process that does not call libllama."""

from collections.abc import Sequence

from msgspec import Struct

from runtime.errors import RequestError


class Pieces(Struct, frozen=True):
    """`texts` has each token's bytes, which need not be whole characters. A control token has its spelling."""

    texts: tuple[bytes, ...]
    end_tokens: frozenset[int]
    bos: int | None
    eos: int | None

    @property
    def size(self) -> int:
        return len(self.texts)

    def piece(self, token: int) -> bytes:
        return self.texts[token]

    def detokenize(self, tokens: Sequence[int]) -> str:
        return b"".join(map(self.texts.__getitem__, tokens)).decode(errors="replace")

    def check(self, tokens: Sequence[int], param: str | None = None) -> None:
        """libllama aborts the process on an id outside the vocabulary."""
        if tokens and not 0 <= min(tokens) <= max(tokens) < self.size:
            bad = next(token for token in tokens if not 0 <= token < self.size)
            raise RequestError(f"token id {bad} is outside the vocabulary (0 to {self.size - 1})", param=param)
