"""The two limits for code completion, which act only where a line begins."""

from runtime.request.params import SamplingParams


class LineLimits:
    def __init__(self, params: SamplingParams) -> None:
        self._n_indent = params.n_indent
        self._max_ms = params.t_max_predict_ms
        self._indent: int | None = None  # of the current line, while it holds nothing else

    def outdents(self, piece: bytes) -> bool:
        """Whether the piece starts a line, other than the first, with less than `n_indent` of indentation."""
        for byte in piece:
            if byte == ord("\n"):
                self._indent = 0
            elif self._indent is not None and byte in b" \t\r":
                self._indent += 1
            elif self._indent is not None:
                if self._indent < self._n_indent:
                    return True
                self._indent = None
        return False

    def out_of_time(self, piece: bytes, elapsed_ms: float) -> bool:
        return 0 < self._max_ms < elapsed_ms and b"\n" in piece
