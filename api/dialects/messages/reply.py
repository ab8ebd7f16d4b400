"""A Messages reply."""

from api.dialects.base import Exchange, Reply
from api.dialects.choice import BlockKind, Choice, ChoiceBlock, Fragment
from api.dialects.errors import anthropic_error
from api.dialects.native.objects import progress_json, timings_json
from api.dialects.wire import Json, named_frame, new_id
from runtime.errors import RequestError
from runtime.request.events import Delta, Ending, Progress, Usage

_STOP_REASONS = {
    Ending.EOS: "end_turn",
    Ending.STOP_WORD: "stop_sequence",
    Ending.TOOL_CALLS: "tool_use",
    Ending.LIMIT: "max_tokens",
    Ending.CONTEXT: "model_context_window_exceeded",
}
_DELTAS = {
    BlockKind.TEXT: ("text_delta", "text"),
    BlockKind.REASONING: ("thinking_delta", "thinking"),
    BlockKind.CALL: ("input_json_delta", "partial_json"),
}
# Never checked, but some clients drop a thinking block from the history if its signature is empty.
_SIGNATURE = "unsigned"
_NO_ENDING = dict.fromkeys(("stop_reason", "stop_sequence", "stop_details", "container"))


class MessagesReply(Reply):
    call_prefix = "toolu_"
    reasoning_comes_back = True

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self._message = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": exchange.model}
        self._open: ChoiceBlock | None = None

    def start(self) -> bytes:
        usage = _usage(Usage(prompt=len(self.exchange.jobs[0].tokens)))
        message: Json = {**self._message, "content": [], **_NO_ENDING, "usage": usage}
        return named_frame({"type": "message_start", "message": message})

    def heartbeat(self) -> bytes:
        return named_frame({"type": "ping"})

    def progress(self, event: Progress) -> bytes:
        return named_frame({"type": "ping", **progress_json(event, self.exchange.params)})

    def delta(self, choice: Choice, event: Delta, fragments: list[Fragment]) -> bytes:
        events: list[Json] = []
        for block, text in fragments:
            if block is not self._open:
                events += self._close()
                events.append({"type": "content_block_start", "index": block.index, "content_block": _empty(block)})
                self._open = block
            if text:
                kind, key = _DELTAS[block.kind]
                events.append({"type": "content_block_delta", "index": block.index, "delta": {"type": kind, key: text}})
        if events and event.probs:
            texts = [each for each in events if "text" in each.get("delta", ())]
            (texts or events)[-1].update(self._logprobs(choice))
        if events and event.usage:
            events[-1]["timings"] = timings_json(event.usage)
        return b"".join(map(named_frame, events))

    def finish(self, choice: Choice) -> bytes:
        summary = {"type": "message_delta", "delta": _ending(choice), **self._account(choice)}
        return b"".join(map(named_frame, [*self._close(), summary, {"type": "message_stop"}]))

    def error(self, error: RequestError) -> bytes:
        return named_frame(anthropic_error(error))

    def whole(self) -> Json:
        (choice,) = self.choices
        content = [_whole(block) for block in choice.blocks if not block.cut]
        return {**self._message, "content": content, **_ending(choice), **self._account(choice)}

    def _account(self, choice: Choice) -> Json:
        return {"usage": _usage(choice.finish.usage), **self._logprobs(choice), **self.verbose()}

    def _logprobs(self, choice: Choice) -> Json:
        return {"logprobs": probs} if (probs := self.text_probs(choice)) else {}

    def _close(self) -> list[Json]:
        # Claude Code runs a call as soon as its block stops, so one that was cut stays open.
        if (block := self._open) is None or block.cut:
            return []
        stop = {"type": "content_block_stop", "index": block.index}
        if block.kind is not BlockKind.REASONING:
            return [stop]
        signature = {"type": "signature_delta", "signature": _SIGNATURE}
        return [{"type": "content_block_delta", "index": block.index, "delta": signature}, stop]


def _empty(block: ChoiceBlock) -> Json:
    if block.kind is BlockKind.TEXT:
        return {"type": "text", "text": "", "citations": None}
    if block.kind is BlockKind.REASONING:
        return {"type": "thinking", "thinking": "", "signature": ""}
    return {
        "type": "tool_use",
        "id": MessagesReply.call_prefix + block.id,
        "name": block.name,
        "input": {},
        "caller": {"type": "direct"},
    }


def _whole(block: ChoiceBlock) -> Json:
    if block.kind is BlockKind.TEXT:
        return _empty(block) | {"text": block.text}
    if block.kind is BlockKind.REASONING:
        return _empty(block) | {"thinking": block.text, "signature": _SIGNATURE}
    return _empty(block) | {"input": block.arguments()}


def _ending(choice: Choice) -> Json:
    ending = choice.ending
    stop_word = choice.finish.stop_word if ending is Ending.STOP_WORD else None
    return _NO_ENDING | {"stop_reason": _STOP_REASONS[ending], "stop_sequence": stop_word}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt - usage.cache.tokens,
        "cache_read_input_tokens": usage.cache.tokens,
        "cache_creation_input_tokens": 0,
        "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0},
        "output_tokens": usage.generated,
        "output_tokens_details": {"thinking_tokens": usage.reasoning},
        "server_tool_use": None,
        "service_tier": "standard",
        "inference_geo": None,
    }
