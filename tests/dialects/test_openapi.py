"""/openapi.json names every route, and real requests and replies fit it."""

import json
import re

import jsonschema
import pytest
from quart import Quart

from api.app import ROUTES
from api.routes import ollama, unsupported
from api.routes.openapi.document import OTHER_FORMS, document
from runtime.request.spellings import FORMS
from tests.support import echo, projector
from tests.support.server import serving, wait_for

DOCUMENT = document("")
OPERATIONS = {(method.upper(), path) for path, methods in DOCUMENT["paths"].items() for method in methods}
FILL_IN = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
ANTHROPIC = {"Anthropic-Version": "2023-06-01"}
# These need a hub, a WebSocket or a removed key to succeed. Their refusals are checked.
ONLY_REFUSED = {("POST", "/models"), ("DELETE", "/models"), ("GET", "/v1/responses"), ("DELETE", "/storage")}

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "weather", "description": "Tells the weather", "parameters": SCHEMA}
SCRIPT = '<think>Hm.</think>Wait.<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
CALLING = [{"role": "user", "content": echo.cue(SCRIPT)}]
HELLO = [{"role": "user", "content": echo.cue("Hello.")}]
EXTRAS = {"return_progress": True, "timings_per_token": True, "n_probs": 2}


def shape(path):
    return re.sub(r"<[^>]+>|{\w+}", "*", path)


def is_of_the_page(path):
    return path == "/" or path.startswith("/ui/")


def test_every_route_is_described_and_nothing_else():
    app = Quart(__name__, static_folder=None)
    for module in ROUTES:
        app.register_blueprint(module.blueprint)
    refused = {
        route for table in (unsupported.REFUSED, ollama.REFUSED) for routes in table.values() for route in routes
    }
    served = {
        (method, shape(rule.rule))
        for rule in app.url_map.iter_rules()
        for method in rule.methods - {"HEAD", "OPTIONS"}
        if rule.endpoint.partition(".")[2] not in refused and not is_of_the_page(rule.rule)
    }
    assert served == {(method, shape(path)) for method, path in OPERATIONS}, "see api/routes/openapi/operations.py"


def test_the_schemas_are_valid_and_refer_only_to_each_other():
    schemas = DOCUMENT["components"]["schemas"]
    jsonschema.Draft202012Validator.check_schema({"$defs": schemas})
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(DOCUMENT))) <= schemas.keys()
    assert all(name.isalnum() for name in schemas)
    assert OTHER_FORMS.keys() == FORMS.keys()


def closed(schemas):
    """The document lets a later release add fields. Here a field that it does not name is a fault."""
    return {name: schema | {"additionalProperties": False} for name, schema in schemas.items()}


def check(value, schema, schemas):
    jsonschema.Draft202012Validator({**schema, "components": {"schemas": schemas}}).validate(value)


class CheckingClient:
    """Holds each request and its reply to the operation that they belong to."""

    def __init__(self, server):
        self.http = server.http
        self.succeeded = set()
        self._open = DOCUMENT["components"]["schemas"]
        self._closed = closed(self._open)

    def __call__(self, route, body=None, *, status=200, first_only=False, params=None, headers=None, form=None, **path):
        """Return the reply's JSON, or the list of its events."""
        method, template = route.split()
        operation = DOCUMENT["paths"][template][method.lower()]
        assert (params or {}).keys() <= {each["name"] for each in operation["parameters"] if each["in"] == "query"}
        if body is not None and status == 200:
            check(body, operation["requestBody"]["content"]["application/json"]["schema"], self._open)
        sent = {"json": body, "params": params, "headers": headers}
        if form:
            schema = operation["requestBody"]["content"]["multipart/form-data"]["schema"]
            schema = self._open[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
            assert set(schema["required"]) <= form.keys() <= schema["properties"].keys()
            sent["files"] = {name: value for name, value in form.items() if isinstance(value, tuple)}
            sent["data"] = {name: value for name, value in form.items() if isinstance(value, str)}
        with self.http.stream(method, template.format(**path), **sent) as response:
            assert response.status_code == status, response.read()
            described = operation["responses"].get(str(status)) or operation["responses"]["default"]
            if status < 300:
                self.succeeded.add((method, template))
            if "content" not in described:
                return None
            media_type = response.headers["Content-Type"].partition(";")[0]
            values = list(self._values(response, media_type, first_only))
        assert values
        for value in values:
            check(value, described["content"][media_type]["schema"], self._closed)
        return values[0] if media_type == "application/json" else values

    def _values(self, response, media_type, first_only):
        if media_type == "application/json":
            yield json.loads(response.read())
        elif media_type in ("text/plain", "application/octet-stream"):
            yield response.read().decode()
        else:
            for line in response.iter_lines():
                if (data := line.removeprefix("data: ")).startswith("{"):
                    yield json.loads(data)
                    if first_only:
                        return


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openapi")
    echo.write(str(folder / "echo.gguf"), words=FILL_IN)
    projector.write(str(folder / "mmproj.gguf"))
    (folder / "models.toml").write_text(f"""
        [models.chat]
        model = "{folder}/echo.gguf"
        mmproj = "{folder}/mmproj.gguf"
        slot-save-path = "{folder}"
        ctx-size = 16384
        [models.embed]
        model = "{folder}/echo.gguf"
        embeddings = true
        pooling = "mean"
        [models.rank]
        model = "{folder}/echo.gguf"
        reranking = true
    """)
    with serving(folder, "--config", folder / "models.toml", "--metrics") as server:
        yield server


def generation(api):
    for stream in (False, True):
        asked = {"model": "chat", "stream": stream}
        tools = [{"type": "function", "function": FUNCTION}]
        usage = {"stream_options": {"include_usage": True}}
        chat = api("POST /v1/chat/completions", {**asked, **usage, "messages": CALLING, "tools": tools})
        message = api(
            "POST /v1/messages",
            {**asked, "max_tokens": 200, "messages": CALLING, "tools": [{"name": "weather", "input_schema": SCHEMA}]},
        )
        response = api("POST /v1/responses", {**asked, "input": CALLING, "tools": [{"type": "function", **FUNCTION}]})
        said = api("POST /api/chat", {**asked, "messages": CALLING, "tools": tools})
        for reply, word in (
            (chat, "tool_calls"),
            (message, "tool_use"),
            (response, "function_call"),
            (said, "tool_calls"),
        ):
            assert f'"{word}"' in json.dumps(reply)
        brief = {**asked, **EXTRAS, "max_tokens": 2, "stop": "never", "seed": -1, "logit_bias": {"5": -1}}
        api("POST /v1/chat/completions", {**brief, "messages": HELLO, "logprobs": True, "service_tier": "auto"})
        api("POST /v1/messages", {**brief, "messages": HELLO})
        api("POST /v1/responses", {**brief, "input": "Hello"})
        api("POST /v1/completions", {**asked, "prompt": "ab", "max_tokens": 2, "echo": True, "logprobs": 1})
        api("POST /completion", {**brief, "prompt": "ab", "n": 2, "post_sampling_probs": True})
        api("POST /infill", {**brief, "input_prefix": "a", "input_suffix": "b"})
        api("POST /api/generate", {**asked, "prompt": "ab", "options": {"num_predict": 2}})
    speech = {"model": "chat", "file": ("speech.wav", projector.clip("hello"))}
    for more in ({}, {"stream": "true"}, {"response_format": "text"}, {"response_format": "verbose_json"}):
        api("POST /v1/audio/transcriptions", form=speech | more | {"max_tokens": "2"})
    api("POST /v1/chat/completions/control", {"id": "none", "action": "reasoning_end"})


def tokens_and_vectors(api):
    chat = {"model": "chat", "messages": HELLO}
    for with_pieces in (False, True):
        api("POST /tokenize", {"model": "chat", "content": "é", "with_pieces": with_pieces})
    api("POST /detokenize", {"model": "chat", "tokens": [65]})
    for route in ("/apply-template", "/v1/messages/count_tokens", "/v1/chat/completions/input_tokens"):
        api(f"POST {route}", chat)
    api("POST /v1/responses/input_tokens", {"model": "chat", "input": "Hello"})
    for encoding in ("float", "base64"):
        api("POST /v1/embeddings", {"model": "embed", "input": ["a", "b"], "encoding_format": encoding})
    api("POST /embedding", {"model": "embed", "content": "a"})
    api("POST /api/embed", {"model": "embed", "input": "a"})
    api("POST /api/embeddings", {"model": "embed", "prompt": "a"})
    api("POST /v1/rerank", {"model": "rank", "query": "a", "documents": ["b"], "return_documents": True})
    api("POST /v1/rerank", {"model": "rank", "query": "a", "texts": ["b"], "return_text": True})


def stored_replies(api):
    endless = {"model": "chat", "input": "Hello", "ignore_eos": True, "background": True}
    id = api("POST /v1/responses", endless)["id"]
    api("POST /v1/responses/{id}/cancel", id=id)
    id = api("POST /v1/responses", {"model": "chat", "input": HELLO, "stream": True})[0]["response"]["id"]
    api("GET /v1/responses/{id}", id=id)
    api("GET /v1/responses/{id}", id=id, params={"stream": "true", "starting_after": 1})
    api("GET /v1/responses/{id}/input_items", id=id, params={"limit": 1})
    api("DELETE /v1/responses/{id}", id=id)
    api("POST /v1/responses/compact", {"model": "chat", "input": HELLO, "max_output_tokens": 20})
    named = {"model": "chat", "messages": HELLO, "stream": True}
    api("POST /v1/chat/completions", named, headers={"X-Conversation-Id": "named"})
    assert api("POST /v1/streams/lookup", {"conversation_ids": ["named"]})
    api("GET /v1/stream", params={"conv_id": "named", "from": 0})
    api("DELETE /v1/stream", params={"conv_id": "named"}, status=204)


def conversations(api):
    id = api("POST /v1/conversations", {"metadata": {"topic": "weather"}})["id"]
    api("POST /v1/conversations/{id}", {"metadata": {}}, id=id)
    item = api("POST /v1/conversations/{id}/items", {"items": [{"role": "user", "content": "Hi"}]}, id=id)["first_id"]
    api("POST /v1/responses", {"model": "chat", "input": "Hello", "conversation": id, "max_output_tokens": 2})
    for route in ("", "/{id}", "/{id}/items", "/{id}/items/{item_id}"):
        api(f"GET /v1/conversations{route}", id=id, item_id=item)
    api("DELETE /v1/conversations/{id}/items/{item_id}", id=id, item_id=item)
    api("DELETE /v1/conversations/{id}", id=id)


def files(api):
    for headers, fields in ((None, {"purpose": "user_data"}), (ANTHROPIC, {"expires_in_seconds": "3600"})):
        id = api("POST /v1/files", form={"file": ("a.txt", b"text"), **fields}, headers=headers)["id"]
        for route in ("GET /v1/files", "GET /v1/files/{id}", "GET /v1/files/{id}/content", "DELETE /v1/files/{id}"):
            api(route, id=id, headers=headers)
        api("GET /v1/files/{id}", id=id, headers=headers, status=404)
    plan = {"filename": "b.txt", "purpose": "user_data", "bytes": 4}
    id = api("POST /v1/uploads", plan)["id"]
    part = api("POST /v1/uploads/{id}/parts", form={"data": ("blob", b"text")}, id=id)["id"]
    api("POST /v1/uploads/{id}/complete", {"part_ids": [part]}, id=id)
    api("POST /v1/uploads/{id}/cancel", id=api("POST /v1/uploads", plan)["id"])


def batches(api):
    brief = {"model": "chat", "messages": HELLO, "max_tokens": 2}
    endless = brief | {"max_tokens": 10_000, "ignore_eos": True}

    def openai_batch(body):
        line = json.dumps({"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body})
        file = api("POST /v1/files", form={"file": ("in.jsonl", line.encode()), "purpose": "batch"})["id"]
        return api("POST /v1/batches", {"input_file_id": file, "endpoint": "/v1/chat/completions"})["id"]

    def message_batch(*bodies):
        lines = [{"custom_id": f"line-{number}", "params": body} for number, body in enumerate(bodies)]
        return api("POST /v1/messages/batches", {"requests": lines})["id"]

    id = openai_batch(brief)
    wait_for(lambda: api("GET /v1/batches/{id}", id=id)["status"] == "completed", "the batch", every=0.05)
    api("GET /v1/batches")
    api("DELETE /v1/batches/{id}", id=id)
    id = message_batch(brief, brief | {"temperature": -1})
    wait_for(lambda: api("GET /v1/messages/batches/{id}", id=id)["ended_at"], "the message batch", every=0.05)
    results = api("GET /v1/messages/batches/{id}/results", id=id)
    assert {line["result"]["type"] for line in results} == {"succeeded", "errored"}
    api("GET /v1/messages/batches")
    api("DELETE /v1/messages/batches/{id}", id=id)
    api("POST /v1/batches/{id}/cancel", id=openai_batch(endless))
    api("POST /v1/messages/batches/{id}/cancel", id=message_batch(endless))
    api("POST /batches/{id}/cancel", id=message_batch(endless))
    assert api("GET /batches")["data"]


def models(api):
    api("POST /models/load", {"model": "chat"})
    for route in ("/props", "/tokenizer_info", "/lora-adapters"):
        api(f"GET {route}", params={"model": "chat"})
    api("POST /lora-adapters", [], params={"model": "chat"})
    api("GET /models/sse", first_only=True)
    api("POST /models/unload", {"model": "rank"})
    for route in ("/v1/models", "/v1/models/{name}", "/props", "/api/version", "/api/tags", "/api/ps"):
        api(f"GET {route}", name="chat")
    api("POST /api/show", {"model": "chat"})
    for stream in (False, True):
        api("POST /api/pull", {"model": "chat", "stream": stream})


def monitoring(api):
    chat = {"model": "chat"}
    api("POST /completion", {**chat, "prompt": "ab", "n_predict": 2, "id_slot": 0}, headers={"X-Request-Id": "timed"})
    for action in ("save", "erase", "restore"):
        api("POST /slots/{slot}", {**chat, "filename": "saved"}, slot=0, params={"action": action})
    for route in ("/slots", "/slots/{slot}", "/requests", "/requests/{id}", "/metrics", "/v1/loads", "/usage"):
        api(f"GET {route}", slot=0, id="timed", params=chat)
    for route in ("DELETE /requests/{id}", "DELETE /requests"):
        endless = {**chat, "prompt": "ab", "ignore_eos": True, "stream": True}
        with api.http.stream("POST", "/completion", json=endless, headers={"X-Request-Id": "endless"}):
            api("GET /slots/live", first_only=True)
            api(route, id="endless", params=None if "{" in route else {"id": "endless"})
    api("GET /storage")
    api("DELETE /storage", params={"key": "nobody"}, status=404)
    api("GET /v1/health")
    assert api("GET /openapi.json") == DOCUMENT


def refusals(api):
    long = {"model": "chat", "messages": [{"role": "user", "content": "x" * 20_000}], "truncate": False}
    for route in ("/v1/chat/completions", "/v1/messages", "/api/chat"):
        api(f"POST {route}", long, status=400)
    api("POST /completion", {"model": "absent", "prompt": "a"}, status=404)
    api("POST /models", {"model": "no repository"}, status=400)
    api("DELETE /models", params={"model": "absent"}, status=404)
    api("GET /v1/responses", status=426)


def test_real_requests_and_replies_of_every_operation_fit(server):
    api = CheckingClient(server)
    subjects = generation, tokens_and_vectors, stored_replies, conversations, files, batches, models, monitoring
    for visit in (*subjects, refusals):
        visit(api)

    def summaries(operations):
        """The paths of one operation share its tag and its summary."""
        described = (DOCUMENT["paths"][path][method.lower()] for method, path in operations)
        return {(*each["tags"], each["summary"]) for each in described}

    assert summaries(OPERATIONS) - summaries(api.succeeded | ONLY_REFUSED) == set()


@pytest.mark.parametrize("body", [{}, {"messages": "Hello"}, {"messages": [], "top_p": 2}, {"messages": [], "n": 0}])
def test_the_schema_refuses_what_the_server_refuses(server, body):
    schema = DOCUMENT["paths"]["/v1/chat/completions"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    with pytest.raises(jsonschema.ValidationError):
        check(body, schema, DOCUMENT["components"]["schemas"])
    assert server.http.post("/v1/chat/completions", json={"model": "chat", **body}).status_code == 400
