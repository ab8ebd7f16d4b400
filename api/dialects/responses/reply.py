"""A Responses reply."""

import itertools
import time
from collections import defaultdict
from typing import ClassVar

from api.dialects.base import Exchange, Reply
from api.dialects.choice import Block, Choice, Fragment, Kind
from api.dialects.custom import CustomInput
from api.dialects.native import progress_json, timings_json
from api.dialects.responses.tools import ClientTool, Toolbox
from api.dialects.wire import Json, named_frame, new_id
from api.errors import responses_failure
from runtime.errors import RequestError
from runtime.request.events import Delta, Ending, Event, Progress, Usage


class _Item:
    """An output item. Its text streams as the events `stem`.delta and `stem`.done, the second holding it as `key`."""

    prefix: ClassVar[str]
    stem: ClassVar[str]
    key: ClassVar[str]

    def __init__(self, block: Block) -> None:
        self.block = block
        self.place: Json = {"item_id": self.prefix + block.id, "output_index": block.index}

    def fields(self, text: str | None) -> Json:
        """The item's own fields; None is before any text."""
        raise NotImplementedError

    def text(self) -> str:
        return self.block.text

    def json(self, status: str) -> Json:
        text = None if status == "in_progress" else self.text()
        return {"id": self.place["item_id"], "status": status, **self.fields(text)}

    def opening(self) -> list[Json]:
        return [self._whole("added", "in_progress")]

    def delta(self, text: str) -> list[Json]:
        return [{"type": f"response.{self.stem}.delta", **self.place, "delta": text}] if text else []

    def closing(self, status: str) -> list[Json]:
        done = {"type": f"response.{self.stem}.done", **self.place, self.key: self.text()}
        return [done, self._whole("done", status)]

    def _whole(self, verb: str, status: str) -> Json:
        return {"type": f"response.output_item.{verb}", "output_index": self.block.index, "item": self.json(status)}


class _Message(_Item):
    prefix, stem, key = "msg_", "output_text", "text"

    def __init__(self, block: Block, probs: list[Json]) -> None:
        super().__init__(block)
        self.place["content_index"] = 0
        self._probs = probs

    def fields(self, text: str | None) -> Json:
        return {"type": "message", "role": "assistant", "content": [] if text is None else [self._part(text)]}

    def opening(self) -> list[Json]:
        part: Json = self._part("") | {"logprobs": []}
        return [*super().opening(), {"type": "response.content_part.added", **self.place, "part": part}]

    def delta(self, text: str) -> list[Json]:
        return [event | {"logprobs": []} for event in super().delta(text)]

    def closing(self, status: str) -> list[Json]:
        text, item = super().closing(status)
        part = {"type": "response.content_part.done", **self.place, "part": self._part(text["text"])}
        return [text | {"logprobs": self._probs}, part, item]

    def _part(self, text: str) -> Json:
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": self._probs}


class _Reasoning(_Item):
    prefix, stem, key = "rs_", "reasoning_text", "text"

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.place["content_index"] = 0

    def fields(self, text: str | None) -> Json:
        content = [] if text is None else [{"type": "reasoning_text", "text": text}]
        return {"type": "reasoning", "summary": [], "content": content}


class _Call(_Item):
    prefix, stem, key = "fc_", "function_call_arguments", "arguments"
    type: ClassVar[str] = "function_call"

    def __init__(self, block: Block, client_tool: ClientTool) -> None:
        super().__init__(block)
        self._name = {"name": client_tool.name} | (
            {"namespace": client_tool.namespace} if client_tool.namespace else {}
        )

    def fields(self, text: str | None) -> Json:
        return {"type": self.type, "call_id": f"call_{self.block.id}", **self._name, self.key: text or ""}

    def closing(self, status: str) -> list[Json]:
        arguments, item = super().closing(status)
        return [arguments | self._name, item]


class _CustomCall(_Call):
    prefix, stem, key = "ctc_", "custom_tool_call_input", "input"
    type = "custom_tool_call"

    def __init__(self, block: Block, client_tool: ClientTool) -> None:
        super().__init__(block, client_tool)
        self._input = CustomInput()

    def text(self) -> str:
        return CustomInput().feed(self.block.text)

    def delta(self, text: str) -> list[Json]:
        return super().delta(self._input.feed(text))


class ResponsesReply(Reply):
    def __init__(self, exchange: Exchange, toolbox: Toolbox, settings: Json) -> None:
        """`settings` are the request's fields that a response repeats."""
        super().__init__(exchange)
        params = exchange.params
        self._toolbox = toolbox
        self._items: list[_Item] = []
        self._probs: defaultdict[Block, list[Json]] = defaultdict(list)
        self._newest_probs: list[Json] = []
        self._numbers = itertools.count()
        self._response: Json = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": exchange.model,
            "status": "in_progress",
            "output": [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "store": False,
            "temperature": params.temperature,
            "top_p": params.top_p,
            "max_output_tokens": None if params.n_predict < 0 else params.n_predict,
            **settings,
        }

    def record(self, event: Event) -> list[Fragment]:
        """TokenProbs belong to an item here, and not to the reply as a whole."""
        fragments = super().record(event)
        if fragments and self.exchange.params.n_probs:
            self._newest_probs = self.text_probs(self.choices[0])
            self._probs[fragments[-1][0]] += self._newest_probs
        return fragments

    def start(self) -> bytes:
        return self._frames([{"type": "response.created", "response": self._response}]) + self.heartbeat()

    def heartbeat(self) -> bytes:
        # Not a comment: Codex's timeout is reset only by an event.
        return self._frames([{"type": "response.in_progress", "response": self._response}])

    def progress(self, event: Progress) -> bytes:
        return self._frames(
            [{"type": "response.in_progress", "response": self._response, **progress_json(event, self.exchange.params)}]
        )

    def delta(self, choice: Choice, event: Delta, fragments: list[Fragment]) -> bytes:
        events: list[Json] = []
        for block, text in fragments:
            if block.index == len(self._items):
                events += self._close("completed")
                self._items.append(self._item(block))
                events += self._items[-1].opening()
            events += self._items[-1].delta(text)
        if events and event.probs:
            events[-1]["logprobs"] = self._newest_probs
        if events and event.usage:
            events[-1]["timings"] = timings_json(event.usage)
        return self._frames(events)

    def finish(self, choice: Choice) -> bytes:
        response = self._final(choice)
        status = response["status"]
        last = {"type": f"response.{status}", "response": response, **self._extras(choice)}
        return self._frames([*self._close(status), last])

    def error(self, error: RequestError) -> bytes:
        failure = {"status": "failed", "error": responses_failure(error), "output": self._output("incomplete")}
        last = {"type": "response.failed", "response": self._response | failure}
        # Codex runs every call that it sees closed, so a call that broke off stays open.
        broke_off = self._items and isinstance(self._items[-1], _Call)
        return self._frames([last] if broke_off else [*self._close("incomplete"), last])

    def folded(self) -> Json:
        (choice,) = self.choices
        self._items = [self._item(block) for block in choice.blocks]
        return self._final(choice) | self._extras(choice)

    def _item(self, block: Block) -> _Item:
        if block.kind is not Kind.CALL:
            return _Message(block, self._probs[block]) if block.kind is Kind.TEXT else _Reasoning(block)
        client_tool = self._toolbox.client_tool(block.name)
        return _CustomCall(block, client_tool) if client_tool.custom else _Call(block, client_tool)

    def _close(self, status: str) -> list[Json]:
        return self._items[-1].closing(status) if self._items else []

    def _output(self, last_status: str) -> list[Json]:
        return [item.json(last_status if item is self._items[-1] else "completed") for item in self._items]

    def _final(self, choice: Choice) -> Json:
        if choice.blocks:
            self._probs[choice.blocks[-1]] += self.text_probs(choice)
        cut = choice.finish.ending in (Ending.LIMIT, Ending.CONTEXT)
        status = "incomplete" if cut else "completed"
        return self._response | {
            "status": status,
            "completed_at": None if cut else int(time.time()),
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": self._output(status),
            "usage": _usage(choice.finish.usage),
        }

    def _extras(self, choice: Choice) -> Json:
        return {"timings": timings_json(choice.finish.usage), **self.verbose()}

    def _frames(self, events: list[Json]) -> bytes:
        for event in events:
            event["sequence_number"] = next(self._numbers)
        return b"".join(map(named_frame, events))


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cache.tokens, "cache_write_tokens": 0},
        "output_tokens": usage.generated,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.generated,
    }
