"""How to ask in each dialect, and how to tell its text, its last event and its error event."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.support import echo


@dataclass(frozen=True)
class Dialect:
    """`tail` is the number of tokens that follow the client's text in the prompt."""

    path: str
    tail: int
    body: Callable[[str], dict]
    whole_text: Callable[[dict], str]
    event_text: Callable[[dict], str | None]
    is_finish: Callable[[dict], object]

    def asking(self, script, **fields):
        return self.body(echo.cue(script, self.tail)) | fields

    def stream(self, server, script, **fields):
        with server.stream(self.path, **self.asking(script, **fields)) as events:
            return list(events)

    def say(self, server, script, **fields):
        return self.whole_text(server.post(self.path, **self.asking(script, **fields)))

    def text(self, events):
        return "".join(self.event_text(event) or "" for event in events if not error_of(event))

    def ending(self, events):
        """The one last event of a stream: a finish or an error, with nothing after it."""
        last = [event for event in events if error_of(event) or self.is_finish(event)]
        assert len(last) == 1, f"{self.path} sent {len(last)} last events"
        assert last[0] is events[-1], f"{self.path} went on after its last event"
        return last[0]


def error_of(event):
    return event.get("error") or event.get("response", {}).get("error")


def endless(dialect):
    """With no END in its script, the echo model goes on until the context is full."""
    return dialect.body("on and " * 150)


def _messages(text):
    return {"messages": [{"role": "user", "content": text}], "max_tokens": 100_000}


CHAT = Dialect(
    "/v1/chat/completions",
    echo.CHATML_TAIL,
    _messages,
    lambda reply: reply["choices"][0]["message"]["content"],
    lambda event: event["choices"][0]["delta"].get("content"),
    lambda event: event["choices"][0]["finish_reason"],
)
COMPLETIONS = Dialect(
    "/v1/completions",
    0,
    lambda text: {"prompt": text, "max_tokens": 100_000},
    lambda reply: reply["choices"][0]["text"],
    lambda event: event["choices"][0]["text"],
    CHAT.is_finish,
)
RESPONSES = Dialect(
    "/v1/responses",
    echo.CHATML_TAIL,
    lambda text: {"input": text},
    lambda reply: "".join(part["text"] for item in reply["output"] for part in item["content"]),
    lambda event: event.get("delta"),
    lambda event: event["type"] in ("response.completed", "response.incomplete"),
)
MESSAGES = Dialect(
    "/v1/messages",
    echo.CHATML_TAIL,
    _messages,
    lambda reply: "".join(block["text"] for block in reply["content"]),
    lambda event: event.get("delta", {}).get("text"),
    lambda event: event["type"] == "message_stop",
)
NATIVE = Dialect(
    "/completion",
    0,
    lambda text: {"prompt": text},
    lambda reply: reply["content"],
    lambda event: event["content"],
    lambda event: event["stop"],
)
DIALECTS = (CHAT, COMPLETIONS, RESPONSES, MESSAGES, NATIVE)
