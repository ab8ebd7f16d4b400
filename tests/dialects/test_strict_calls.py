"""A call to a strict tool fits its whole schema or fails the request, even where no grammar can say the schema."""

import http.server
import threading

import pytest

from tests.dialects.routes import CHAT, MESSAGES, RESPONSES, both_ways, call, chat_routes, refusal
from tests.dialects.test_cut_calls import runnable

SCHEMA = {
    "type": "object",
    "properties": {"note": {"type": "string"}, "to": {"type": "string", "pattern": "^(?!root)"}},
}
GOOD, BAD = ({"note": '\\"} {', "to": to} for to in ("ann", "root"))
CAUSE = "the model's call to the strict tool 'mail' does not fit its schema: `$.to` breaks `pattern`"


def offer(route, schema=SCHEMA, strict=True):
    function = {"name": "mail", "parameters": schema, "strict": strict}
    return {
        CHAT: {"type": "function", "function": function},
        RESPONSES: {"type": "function", **function},
        MESSAGES: {"name": "mail", "input_schema": schema, "strict": strict},
    }[route]


@chat_routes
@both_ways
def test_a_call_that_breaks_a_keyword_beyond_the_grammar_is_never_finished(server, route, stream):
    tools, script = [offer(route)], f"{call('mail', GOOD)}\n{call('mail', BAD)}"
    if stream:
        events = route.events(server, script, tools=tools)
        assert CAUSE in str(events[-1]).replace("\\'", "'")
        assert [each for each in runnable(route, events) if each] == [GOOD]
    else:
        assert runnable(route, server.post(route.path, **route.body(call("mail", GOOD)), tools=tools)) == [GOOD]
        assert refusal(route.send(server, **route.body(script), tools=tools)) == CAUSE


@pytest.mark.parametrize(("before", "choice"), [("", "required"), ("<think>\nHm. ", "auto")])
def test_so_is_a_forced_call_and_one_that_only_the_end_of_the_reply_releases(server, before, choice):
    def send(arguments, **tool):
        body = CHAT.body(before + call("mail", arguments))
        return CHAT.send(server, **body, tools=[offer(CHAT, **tool)], tool_choice=choice)

    assert runnable(CHAT, send(GOOD).json()) == [GOOD]
    refused = send(BAD)
    assert (refusal(refused), refused.json()["error"]["param"]) == (CAUSE, "tools")
    assert runnable(CHAT, send(BAD, strict=False).json()) == [BAD]


def test_the_check_fetches_no_reference(server):
    asked = []

    class Site(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{site.server_port}/schema.json"
        schema = SCHEMA | {"$ref": url, "$dynamicRef": url, "unevaluatedProperties": False}
        reply = server.post(CHAT.path, **CHAT.body(call("mail", GOOD)), tools=[offer(CHAT, schema)])
        site.shutdown()
    assert (runnable(CHAT, reply), asked) == ([GOOD], [])
