"""The replies of /api/chat and /api/generate. A stream is one JSON object a line, and has no heartbeats."""

import time
from abc import abstractmethod
from collections.abc import Sequence

from api.dialects.base import Exchange, Reply
from api.dialects.choice import BlockKind, Choice, ChoiceBlock, Fragment
from api.dialects.errors import ollama_error
from api.dialects.ollama.common import nanoseconds, timestamp
from api.dialects.wire import Json, encode
from runtime.errors import RequestError
from runtime.request.events import Delta, Ending, Progress


def envelope(model: str, fields: Json, done_reason: str | None = None) -> Json:
    ending = {"done": True, "done_reason": done_reason} if done_reason else {"done": False}
    return {"model": model, "created_at": timestamp(time.time()), **fields, **ending}


class OllamaReply(Reply):
    """A call is sent once it is whole, since its arguments are an object. One that was cut is left out."""

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self._open: ChoiceBlock | None = None
        self._calls = 0

    @staticmethod
    @abstractmethod
    def said(text: str = "", thinking: str = "", calls: Sequence[Json] = ()) -> Json:
        """The fields that hold what the model wrote."""

    def start(self) -> bytes:
        return b""

    def heartbeat(self) -> bytes:
        return b""

    def progress(self, event: Progress) -> bytes:
        return b""

    def delta(self, choice: Choice, event: Delta, fragments: list[Fragment]) -> bytes:
        changes: list[Json] = []
        for block, text in fragments:
            if block is not self._open:
                changes += self._end_call()
            if block.kind is BlockKind.CALL:
                self._open = block
            else:
                changes.append(self.said(text) if block.kind is BlockKind.TEXT else self.said(thinking=text))
        if changes:
            changes[-1] |= self._logprobs(choice)
        return self._lines(changes)

    def finish(self, choice: Choice) -> bytes:
        return self._lines(self._end_call()) + _line(self._last(choice, self.said()))

    def error(self, error: RequestError) -> bytes:
        return _line(ollama_error(error))

    def whole(self) -> Json:
        (choice,) = self.choices
        calls = [call for block in choice.blocks if block.kind is BlockKind.CALL and (call := self._call(block))]
        return self._last(choice, self.said(choice.text(), choice.text(BlockKind.REASONING), calls))

    def _lines(self, changes: list[Json]) -> bytes:
        return b"".join([_line(envelope(self.exchange.model, change)) for change in changes])

    def _end_call(self) -> list[Json]:
        block, self._open = self._open, None
        return [self.said(calls=[call])] if block and (call := self._call(block)) else []

    def _call(self, block: ChoiceBlock) -> Json | None:
        if (arguments := block.arguments()) is None:
            return None
        self._calls += 1
        return {
            "id": f"call_{block.id}",
            "function": {"index": self._calls - 1, "name": block.name, "arguments": arguments},
        }

    def _logprobs(self, choice: Choice) -> Json:
        return {"logprobs": probs} if (probs := self.text_probs(choice)) else {}

    def _last(self, choice: Choice, said: Json) -> Json:
        usage, cut = choice.finish.usage, choice.ending in (Ending.LIMIT, Ending.CONTEXT)
        return envelope(self.exchange.model, said | self._logprobs(choice), "length" if cut else "stop") | {
            "total_duration": nanoseconds(time.perf_counter() - self.exchange.began),
            "load_duration": nanoseconds(self.exchange.load_seconds),
            "prompt_eval_count": usage.prompt,
            "prompt_eval_cached_count": usage.cache.tokens,
            # Apps divide by these.
            "prompt_eval_duration": max(nanoseconds(usage.prompt_ms / 1000), 1),
            "eval_count": usage.generated,
            "eval_duration": max(nanoseconds(usage.generation_ms / 1000), 1),
        }


class ChatReply(OllamaReply):
    @staticmethod
    def said(text: str = "", thinking: str = "", calls: Sequence[Json] = ()) -> Json:
        extras = {name: value for name, value in (("thinking", thinking), ("tool_calls", calls)) if value}
        return {"message": {"role": "assistant", "content": text, **extras}}


class RawReply(OllamaReply):
    @staticmethod
    def said(text: str = "", thinking: str = "", calls: Sequence[Json] = ()) -> Json:
        return {"response": text, "thinking": thinking} if thinking else {"response": text}


class GenerateReply(RawReply):
    def _last(self, choice: Choice, said: Json) -> Json:
        """The `context` has no pictures, whose placeholders are negative."""
        prompt = [token for token in self.exchange.jobs[0].tokens if token >= 0]
        return super()._last(choice, said) | {"context": prompt + choice.tokens}


def _line(value: Json) -> bytes:
    return b"%b\n" % encode(value)
