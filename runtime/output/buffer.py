"""The parts that a reply has released, after stop strings and the trimming of whitespace around markers."""

from collections.abc import Sequence

from runtime.output.scanner import WHITESPACE
from runtime.output.stops import StopFilter
from runtime.output.unique_items import RepeatFilter
from runtime.request.events import Arguments, CallStart, Part, Reasoning, Text


class _Trailing:
    """Holds whitespace back until more text follows it."""

    def __init__(self) -> None:
        self._held: list[str] = []

    def feed(self, text: str) -> str:
        body = text.rstrip(WHITESPACE)
        released = self.flush() + body if body else ""
        self._held.append(text[len(body) :])
        return released

    def flush(self) -> str:
        held, self._held = self._held, []
        return "".join(held)


class PartBuffer:
    """Collects parts until they are taken. Once it is `done`, it ignores all input.

    With `before_calls`, the answer's trailing whitespace is held back, and dropped if only calls follow.
    """

    def __init__(self, stop: Sequence[str], *, before_calls: bool, repeats: RepeatFilter | None = None) -> None:
        self.calls = 0
        self.done = False
        self.one_call = False
        self.stop_word: str | None = None
        self._stops = StopFilter(stop) if stop else None
        self._answer_space = _Trailing() if before_calls else None
        self._reasoning_space = _Trailing()
        self._answer_repeats = repeats
        self._call_repeats: RepeatFilter | None = None
        self._call_open = False
        self._runs: list[tuple[type[Part], list[str]]] = []

    @classmethod
    def closed(cls) -> "PartBuffer":
        """Return a buffer that ignores all input."""
        buffer = cls((), before_calls=False)
        buffer.done = True
        return buffer

    def take(self) -> list[Part]:
        runs, self._runs = self._runs, []
        return [kind("".join(pieces)) for kind, pieces in runs]

    def answer(self, text: str) -> None:
        if self.done:
            return
        if self._stops:
            text = self._stops.feed(text)
            self.stop_word = self._stops.word
        self._release(text)
        if self.stop_word:
            self.finish()

    def reasoning(self, text: str) -> None:
        self._add(Reasoning, self._reasoning_space.feed(text))

    def inline_reasoning(self, text: str) -> None:
        """Reasoning that stays in the content, where stop strings still do not apply to it."""
        self._add(Text, text)

    def start_call(self, name: str, repeats: RepeatFilter | None) -> None:
        if not self.done:
            self._release(self._stops.flush() if self._stops else "")
            self._runs.append((CallStart, [name]))
            self.calls += 1
            self._call_open = True
            self._call_repeats = repeats

    def arguments(self, text: str) -> None:
        self._add(Arguments, self._call_repeats.feed(text) if self._call_repeats else text)

    def end_call(self) -> None:
        if self._call_repeats:
            self._add(Arguments, self._call_repeats.flush())
        self._call_repeats = None
        self._call_open = False
        self.done |= self.one_call

    def forget_whole_calls(self) -> None:
        """Drop what was parsed from the prompt, except for the start of a call that the model is to finish."""
        self.calls = int(self._call_open)
        starts = [index for index, (kind, _) in enumerate(self._runs) if kind is CallStart]
        self._runs = self._runs[starts[-1] :] if self._call_open else []

    def finish(self) -> None:
        self._release(self._stops.flush() if self._stops else "")
        if self._answer_repeats:
            self._add_answer(self._answer_repeats.flush())
        if self._answer_space and not self.calls:
            self._add(Text, self._answer_space.flush())
        self.done = True

    def _release(self, text: str) -> None:
        self._add_answer(self._answer_repeats.feed(text) if self._answer_repeats else text)

    def _add_answer(self, text: str) -> None:
        self._add(Text, self._answer_space.feed(text) if self._answer_space else text)

    def _add(self, kind: type[Part], text: str) -> None:
        if not text or self.done:
            return
        if self._runs and self._runs[-1][0] is kind:
            self._runs[-1][1].append(text)
        else:
            self._runs.append((kind, [text]))
