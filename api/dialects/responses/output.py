"""A Responses reply's output items, and the events that stream each."""

from collections.abc import Callable
from typing import ClassVar

from api.dialects.choice import ChoiceBlock
from api.dialects.custom import CustomInput, custom_input
from api.dialects.responses.tools import ClientTool
from api.dialects.wire import Json
from runtime.request.events import TokenProbs


class Item:
    """An output item. Its text streams as the events `stem`.delta and `stem`.done, the second holding it as `key`."""

    prefix: ClassVar[str]
    stem: ClassVar[str]
    key: ClassVar[str]

    def __init__(self, block: ChoiceBlock) -> None:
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

    def final(self, status: str) -> list[Json]:
        """The item in the response's `output`. `status` is "incomplete" for the last item of a reply that was cut."""
        return [self.json(status)]

    def opening(self) -> list[Json]:
        return [self._whole("added", "in_progress")]

    def delta(self, text: str) -> list[Json]:
        return [{"type": f"response.{self.stem}.delta", **self.place, "delta": text}] if text else []

    def closing(self, status: str) -> list[Json]:
        done = {"type": f"response.{self.stem}.done", **self.place, self.key: self.text()}
        return [done, self._whole("done", status)]

    def _whole(self, verb: str, status: str) -> Json:
        index = self.place["output_index"]
        return {"type": f"response.output_item.{verb}", "output_index": index, "item": self.json(status)}


class TextItem(Item):
    """An item whose text is the one part of its `content`. OpenAI's SDK for Node fails on a delta before its part."""

    key = "text"

    def __init__(self, block: ChoiceBlock) -> None:
        super().__init__(block)
        self.place["content_index"] = 0

    def part(self, text: str) -> Json:
        return {"type": self.stem, "text": text}

    def content(self, text: str | None) -> list[Json]:
        return [] if text is None else [self.part(text)]

    def opening(self) -> list[Json]:
        return [*super().opening(), {"type": "response.content_part.added", **self.place, "part": self.part("")}]

    def closing(self, status: str) -> list[Json]:
        text, item = super().closing(status)
        (part,) = item["item"]["content"]
        return [text, {"type": "response.content_part.done", **self.place, "part": part}, item]


class MessageItem(TextItem):
    prefix, stem = "msg_", "output_text"

    def __init__(self, block: ChoiceBlock, probs: Callable[[list[TokenProbs]], list[Json]]) -> None:
        super().__init__(block)
        self._probs = probs

    def fields(self, text: str | None) -> Json:
        return {"type": "message", "role": "assistant", "content": self.content(text)}

    def part(self, text: str) -> Json:
        return super().part(text) | {"annotations": [], "logprobs": self._probs(self.block.probs) if text else []}

    def delta(self, text: str) -> list[Json]:
        return [event | {"logprobs": []} for event in super().delta(text)]

    def closing(self, status: str) -> list[Json]:
        text, part, item = super().closing(status)
        return [text | {"logprobs": part["part"]["logprobs"]}, part, item]


class ReasoningItem(TextItem):
    prefix, stem = "rs_", "reasoning_text"

    def fields(self, text: str | None) -> Json:
        return {"type": "reasoning", "summary": [], "content": self.content(text)}


class CallItem(Item):
    """Codex runs every call that it sees closed, whatever its status, so one that was cut stays open."""

    prefix, stem, key = "fc_", "function_call_arguments", "arguments"
    type: ClassVar[str] = "function_call"

    def __init__(self, block: ChoiceBlock, client_tool: ClientTool) -> None:
        super().__init__(block)
        self._name = {"name": client_tool.name} | (
            {"namespace": client_tool.namespace} if client_tool.namespace else {}
        )

    def fields(self, text: str | None) -> Json:
        return {"type": self.type, "call_id": f"call_{self.block.id}", **self._name, self.key: text or ""}

    def final(self, status: str) -> list[Json]:
        """Arguments that were cut are no JSON, which a client notices. But it reads none at all as `{}`."""
        if not self.block.cut:
            return [self.json("completed")]
        return [self.json("incomplete")] if self.type == "function_call" and self.text().strip() else []

    def closing(self, status: str) -> list[Json]:
        return [] if self.block.cut else self._ending()

    def _ending(self) -> list[Json]:
        arguments, item = super().closing("completed")
        return [arguments | self._name, item]


class CustomCallItem(CallItem):
    prefix, stem, key = "ctc_", "custom_tool_call_input", "input"
    type = "custom_tool_call"

    def __init__(self, block: ChoiceBlock, client_tool: ClientTool) -> None:
        super().__init__(block, client_tool)
        self._input = CustomInput()
        self._sent: list[str] = []

    def text(self) -> str:
        return custom_input(self.block.arguments() or {})

    def delta(self, text: str) -> list[Json]:
        self._sent.append(self._input.feed(text))
        return super().delta(self._sent[-1])

    def _ending(self) -> list[Json]:
        """Nothing was streamed if the model gave its one string another key."""
        return [*super().delta("" if any(self._sent) else self.text()), *super()._ending()]


class SearchCallItem(CallItem):
    """A call of the client's own tool search. Its arguments are an object, and have no events."""

    prefix = "tsc_"
    type = "tool_search_call"

    def fields(self, text: str | None) -> Json:
        arguments = {} if text is None else self.block.arguments()
        return {"type": self.type, "call_id": f"call_{self.block.id}", "execution": "client", "arguments": arguments}

    def delta(self, text: str) -> list[Json]:
        return []

    def _ending(self) -> list[Json]:
        return [self._whole("done", "completed")]


CALL_ITEMS: dict[str, type[CallItem]] = {"function": CallItem, "custom": CustomCallItem, "tool_search": SearchCallItem}
