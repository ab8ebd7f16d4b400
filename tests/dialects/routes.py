"""Every generating route, with the way to make the echo model speak on it and to read what it said."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from api.dialects.base import Exchange
from api.dialects.wire import typed
from api.media.placing import filled, references
from api.media.resolving import unsupported
from api.routes.generation import ROUTES as BODIES
from runtime.request.params import SamplingParams
from runtime.settings.schema import Limits
from tests.support.echo import cue


def for_a_text_model(prompt):
    return filled(prompt, {each.part: [unsupported(each, frozenset())] for each in references([prompt])}, "")


@dataclass(frozen=True)
class Route:
    path: str
    body: Callable[[str], dict]
    whole_text: Callable[[dict], str]
    event_text: Callable[[dict], str | None]

    def events(self, server, script, **fields):
        with server.stream(self.path, **self.body(script) | fields) as events:
            return list(events)

    def say(self, server, script, *, stream=False, **fields):
        if stream:
            return "".join(self.event_text(event) or "" for event in self.events(server, script, **fields))
        return self.whole_text(server.post(self.path, **self.body(script) | fields))

    def send(self, server, **fields):
        return server.http.post(self.path, json=self.body("ok") | fields)

    def conversation(self, **fields):
        """As a text model gets it, and without the messages' places, in which dialects differ."""
        chat = for_a_text_model(typed(fields, BODIES[self.path]).conversation(Limits()))
        return replace(chat, messages=tuple(replace(message, place="") for message in chat.messages))

    def reply(self, params=None, prompts=(b"a",), *, stream=True, **fields):
        """A reply that a test feeds itself, for events that the engine cannot be made to send on cue."""
        params = params or SamplingParams()
        jobs = [SimpleNamespace(tokens=prompt, params=params) for prompt in prompts for _ in range(params.n_cmpl)]
        vocabulary = SimpleNamespace(piece=lambda token: bytes([token]), detokenize=lambda ids: bytes(ids).decode())
        shown = {"stream": stream, "verbose": False, "top_probs": params.n_probs}
        exchange = Exchange(model="m", vocabulary=vocabulary, params=params, jobs=jobs, **shown)
        return typed(self.body("ok") | fields, BODIES[self.path]).reply(exchange)


def user(script):
    return [{"role": "user", "content": cue(script)}]


def call(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {json.dumps(arguments, ensure_ascii=False)}}}\n</tool_call>'


CHAT = Route(
    "/v1/chat/completions",
    lambda script: {"messages": user(script)},
    lambda reply: reply["choices"][0]["message"]["content"],
    lambda event: event["choices"][0]["delta"].get("content"),
)
COMPLETIONS = Route(
    "/v1/completions",
    lambda script: {"prompt": cue(script, 0)},
    lambda reply: reply["choices"][0]["text"],
    lambda event: event["choices"][0]["text"],
)
RESPONSES = Route(
    "/v1/responses",
    lambda script: {"input": cue(script)},
    lambda reply: "".join(part["text"] for item in reply["output"] for part in item["content"]),
    lambda event: event.get("delta"),
)
MESSAGES = Route(
    "/v1/messages",
    lambda script: {"messages": user(script)},
    lambda reply: "".join(block["text"] for block in reply["content"]),
    lambda event: event.get("delta", {}).get("text"),
)
NATIVE = Route("/completion", COMPLETIONS.body, lambda reply: reply["content"], lambda event: event["content"])
INFILL = Route(
    "/infill",
    lambda script: {"input_prefix": "a", "input_suffix": cue(script, 1)},
    NATIVE.whole_text,
    NATIVE.event_text,
)
ROUTES = [CHAT, COMPLETIONS, RESPONSES, MESSAGES, NATIVE, INFILL]
every_route = pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.path)
chat_routes = pytest.mark.parametrize("route", [CHAT, RESPONSES, MESSAGES], ids=lambda route: route.path)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def refusal(response, status=400):
    """An error's message, whichever envelope it came in."""
    assert response.status_code == status, response.text
    return response.json()["error"]["message"]
