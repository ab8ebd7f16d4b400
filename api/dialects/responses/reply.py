"""A Responses reply."""

import itertools
import time
from collections.abc import Awaitable, Callable, Sequence

from actors.front.models.loaded import Jobs
from api.dialects.base import Exchange, Preparer, Reply
from api.dialects.choice import BlockKind, Choice, ChoiceBlock, Fragment
from api.dialects.errors import responses_failure
from api.dialects.native.objects import progress_json, timings_json
from api.dialects.responses.events import output_items
from api.dialects.responses.output import CALL_ITEMS, CallItem, Item, MessageItem, ReasoningItem
from api.dialects.responses.tools import Toolbox
from api.dialects.wire import Json, named_frame, new_id
from runtime.errors import RequestError
from runtime.request.events import Delta, Ending, Finish, Progress, Usage

# Takes a response's id and output before its client is told that it has ended. A RequestError fails the response.
Conclusion = Callable[[str, list[Json]], Awaitable[None]]


class ResponsesReply(Reply):
    reasoning_comes_back = True

    def __init__(self, exchange: Exchange, toolbox: Toolbox, settings: Json, conclusion: Conclusion | None) -> None:
        """`settings` are the request's fields that a response repeats."""
        super().__init__(exchange)
        self.has_follow_up = conclusion is not None
        self._conclusion = conclusion
        self._toolbox = toolbox
        # The output items that stand before those of the model's answer.
        self.leading: list[Json] = []
        self._due: list[Json] = []  # events that go out with the next of the model's, and not with a heartbeat
        self._items: list[Item] = []
        self._numbers = itertools.count()
        self._block_ids: list[str] = []  # those that an earlier server gave out
        self._begun = False
        self.deltas: list[Delta] = []  # of a background response, from which another server can take it up
        self.last: Json = {}
        self.response: Json = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "completed_at": None,
            "model": exchange.model,
            "status": "in_progress",
            "output": [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "store": False,
            **settings,
        }

    def mark_stored(self) -> None:
        """The stream's last event then goes to `last`, since it may be sent only once it is on disk."""
        self.response["store"] = True

    def take_up(self, response: Json, deltas: Sequence[Delta], log: bytes) -> None:
        """Go on where another server stopped, which had turned these deltas into the events in `log`."""
        self.response = response
        begun = output_items(log, "added")
        self._block_ids = [item["id"].partition("_")[2] for item in begun if item["type"] != "compaction"]
        for delta in deltas:
            self.write(delta)
        self._numbers = itertools.count(log.count(b"\n\n"))
        self._begun = bool(log)

    def start(self) -> bytes:
        if self._begun:
            return b""
        return self._frames([{"type": "response.created", "response": self.response}]) + self.heartbeat()

    def heartbeat(self) -> bytes:
        # Not a comment: Codex's timeout is reset only by an event.
        return self._numbered([{"type": "response.in_progress", "response": self.response}])

    def progress(self, event: Progress) -> bytes:
        return self._frames(
            [{"type": "response.in_progress", "response": self.response, **progress_json(event, self.exchange.params)}]
        )

    def delta(self, choice: Choice, event: Delta, fragments: list[Fragment]) -> bytes:
        if self.response["background"]:
            self.deltas.append(event)
        events: list[Json] = []
        blocks = len(self._items)
        for block, text in fragments:
            if block.index == len(self._items):
                events += self._close("completed")
                self._items.append(self._item(block))
                events += self._items[-1].opening()
            events += self._items[-1].delta(text)
        if event.probs and (texts := [each for each in events if each["type"] == "response.output_text.delta"]):
            texts[-1]["logprobs"] = self.text_probs(choice)
        elif len(self._items) > blocks:
            # The last token of a text that has ended went out with its item.
            choice.take_probs()
        if events and event.usage:
            events[-1]["timings"] = timings_json(event.usage)
        return self._frames(events)

    async def follow_up(self, finish: Finish, preparer: Preparer) -> Jobs | Finish:
        if self._conclusion:
            (choice,) = self.choices
            items = [self._item(block) for block in choice.blocks]
            await self._conclusion(self.response["id"], self._output(_status(choice, finish), items))
        return finish

    def finish(self, choice: Choice) -> bytes:
        response = self._final(choice)
        status = response["status"]
        last = {"type": f"response.{status}", "response": response, **self._extras(choice)}
        return self._frames(self._close(status)) + self._end(last)

    def error(self, error: RequestError) -> bytes:
        # A client tries a failed response again, so the last call must not run now, even if it is whole.
        if self._items and isinstance(last := self._items[-1], CallItem):
            closing, output = [], self._output("completed", self._items if last.block.cut else self._items[:-1])
        else:
            closing, output = self._close("incomplete"), self._output("incomplete", self._items)
        failure = {"status": "failed", "error": responses_failure(error), "output": output}
        return self._frames(closing) + self._end({"type": "response.failed", "response": self.response | failure})

    def whole(self) -> Json:
        (choice,) = self.choices
        self._items = [self._item(block) for block in choice.blocks]
        return self._final(choice) | self._extras(choice)

    def _item(self, block: ChoiceBlock) -> Item:
        if block.index < len(self._block_ids):
            block.id = self._block_ids[block.index]
        item: Item
        if block.kind is BlockKind.CALL:
            client_tool = self._toolbox.client_tool(block.name)
            item = CALL_ITEMS[client_tool.type](block, client_tool)
        else:
            item = MessageItem(block, self.probs) if block.kind is BlockKind.TEXT else ReasoningItem(block)
        item.place["output_index"] += len(self.leading)
        return item

    def _close(self, status: str) -> list[Json]:
        return self._items[-1].closing(status) if self._items else []

    def _output(self, last_status: str, items: list[Item]) -> list[Json]:
        own = [final for item in items for final in item.final(last_status if item is items[-1] else "completed")]
        return self.leading + own

    def _final(self, choice: Choice) -> Json:
        status = _status(choice, choice.finish)
        cut = status == "incomplete"
        return self.response | {
            "status": status,
            "completed_at": None if cut else int(time.time()),
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": self._output(status, self._items),
            "usage": _usage(choice.finish.usage),
        }

    def _extras(self, choice: Choice) -> Json:
        return {"timings": timings_json(choice.finish.usage), **self.verbose()}

    def _end(self, event: Json) -> bytes:
        self.last = event | {"sequence_number": next(self._numbers)}
        return b"" if self.response["store"] else named_frame(self.last)

    def _frames(self, events: list[Json]) -> bytes:
        """Return the bytes of these events, after any that are due."""
        due, self._due = self._due, []
        return self._numbered(due + events)

    def _numbered(self, events: list[Json]) -> bytes:
        for event in events:
            event["sequence_number"] = next(self._numbers)
        return b"".join(map(named_frame, events))


def _status(choice: Choice, finish: Finish) -> str:
    ended = finish.ending in (Ending.EOS, Ending.STOP_WORD, Ending.TOOL_CALLS)
    return "completed" if ended and not any(block.cut for block in choice.blocks) else "incomplete"


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cache.tokens, "cache_write_tokens": 0},
        "output_tokens": usage.generated,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.generated,
    }
