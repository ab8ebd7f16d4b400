"""A Chat Completions reply."""

from api.dialects.base import Exchange
from api.dialects.choice import BlockKind, Choice, ChoiceBlock, Fragment
from api.dialects.custom import custom_input
from api.dialects.native.objects import timings_json
from api.dialects.openai.common import ChoicesReply, StreamOptions
from api.dialects.wire import Json
from runtime.errors import RequestError
from runtime.request.events import Delta, Text

# For a call that was cut before its arguments began. Clients read no arguments at all as `{}`, and run the call.
_UNFINISHED = "{"


class ChatReply(ChoicesReply):
    """A function's arguments are streamed as they come: if they are cut they are no JSON, which a client notices.

    Half the input of a `custom` tool looks like a whole one, so such a call is sent only once it is complete.
    """

    id_prefix = "chatcmpl-"
    chunk_object = "chat.completion.chunk"
    whole_object = "chat.completion"

    def __init__(
        self, exchange: Exchange, options: StreamOptions, echo: str, custom: set[str], tier: str | None
    ) -> None:
        super().__init__(exchange, options, tier=tier)
        self._echo, self._custom = echo, custom
        self._calls = [0] * len(self.choices)
        self._open: dict[Choice, ChoiceBlock] = {}
        if echo:
            for choice in self.choices:
                choice.append(Text(echo))

    def start(self) -> bytes:
        opening = {"role": "assistant", "content": self._echo or None}
        return b"".join(self._chunks(choice, [opening]) for choice in self.choices)

    def delta(self, choice: Choice, event: Delta, fragments: list[Fragment]) -> bytes:
        changes = [change for block, text in fragments for change in self._changes(choice, block, text)]
        if event.probs is None and event.usage is None:
            return self._chunks(choice, changes)
        entries = [_entry(choice, change) for change in changes]
        if logprobs := self.logprobs(choice):
            if not (texts := [entry for entry in entries if "content" in entry["delta"]]):
                entries.insert(0, self.quiet_choice(choice))
            (texts[-1] if texts else entries[0])["logprobs"] = logprobs
        extras = {"timings": timings_json(event.usage)} if event.usage else {}
        return b"".join(self.chunk({"choices": [entry], **extras}) for entry in entries)

    def finish(self, choice: Choice) -> bytes:
        return self._chunks(choice, self._end_call(choice)) + super().finish(choice)

    def error(self, error: RequestError) -> bytes:
        cut = [choice for choice, block in self._open.items() if block.cut]
        return b"".join(self._chunks(choice, self._end_call(choice)) for choice in cut) + super().error(error)

    def quiet_choice(self, choice: Choice) -> Json:
        return _entry(choice, {})

    def whole_choice(self, choice: Choice) -> Json:
        calls = [call for block in choice.blocks if block.kind is BlockKind.CALL and (call := self._whole_call(block))]
        content = choice.text() or (None if calls else "")
        message: Json = {"role": "assistant", "content": content, "refusal": None, "annotations": []}
        if reasoning := choice.text(BlockKind.REASONING):
            message["reasoning_content"] = reasoning
        if calls:
            message["tool_calls"] = calls
        return {"index": choice.index, "message": message}

    def logprobs(self, choice: Choice) -> Json | None:
        return {"content": probs, "refusal": None} if (probs := self.text_probs(choice)) else None

    def _chunks(self, choice: Choice, changes: list[Json]) -> bytes:
        return b"".join([self.chunk({"choices": [_entry(choice, change)]}) for change in changes])

    def _changes(self, choice: Choice, block: ChoiceBlock, text: str) -> list[Json]:
        changes = [] if self._open.get(choice, block) is block else self._end_call(choice)
        if block.kind is not BlockKind.CALL:
            return [*changes, {"content" if block.kind is BlockKind.TEXT else "reasoning_content": text}]
        self._open[choice] = block
        if block.name in self._custom:
            return changes
        return [*changes, self._more_arguments(choice, text) if text else self._new_call(choice, _function(block, ""))]

    def _end_call(self, choice: Choice) -> list[Json]:
        if (block := self._open.pop(choice, None)) is None:
            return []
        if block.name in self._custom:
            return [self._new_call(choice, call)] if (call := self._whole_call(block)) else []
        return [] if block.text.strip() else [self._more_arguments(choice, _UNFINISHED)]

    def _new_call(self, choice: Choice, call: Json) -> Json:
        self._calls[choice.index] += 1
        return {"tool_calls": [{"index": self._calls[choice.index] - 1, **call}]}

    def _more_arguments(self, choice: Choice, text: str) -> Json:
        return {"tool_calls": [{"index": self._calls[choice.index] - 1, "function": {"arguments": text}}]}

    def _whole_call(self, block: ChoiceBlock) -> Json | None:
        if block.name not in self._custom:
            return _function(block, block.text if block.text.strip() else _UNFINISHED)
        if (arguments := block.arguments()) is None:
            return None
        custom = {"name": block.name, "input": custom_input(arguments)}
        return {"id": f"call_{block.id}", "type": "custom", "custom": custom}


def _entry(choice: Choice, change: Json) -> Json:
    return {"index": choice.index, "delta": change, "finish_reason": None}


def _function(block: ChoiceBlock, arguments: str) -> Json:
    return {"id": f"call_{block.id}", "type": "function", "function": {"name": block.name, "arguments": arguments}}
