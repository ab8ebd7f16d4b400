import json
from unittest import mock

import gguf
import pytest

from tests.dialects import TEMPLATE
from tests.dialects.conftest import FILL_IN
from tests.ollama.store import add, snapshot
from tests.support import echo, projector
from tests.support.server import serving

CONFIG = """
version = 1
[keys.admin]
key = "admin-secret"
admin = true
[keys.member]
key = "member-secret"
models = ["echo"]
[keys.poor]
key = "poor-secret"
tokens-per-minute = 1
"""
BASE_TEMPLATE = "{{- if .Suffix }}<P>{{ .Prompt }}<S>{{ .Suffix }}<M>\n{{- else }}{{ .Prompt }}\n{{- end }}"
TURN_TEMPLATE = "{{ if .System }}Rules: {{ .System }}\n{{ end }}Q: {{ .Prompt }}\nA: {{ .Response }}\n"
PICTURE = projector.encoded(projector.picture("a picture"))
MEMBER, POOR = ({"Authorization": f"Bearer {name}-secret"} for name in ("member", "poor"))


def echo_gguf(path, *, template=None, pooling=None, **options):
    def add_template(writer, own):
        if template != "":
            writer.add_string("tokenizer.chat_template", template or own)
        if pooling:
            writer.add_pooling_type(pooling)

    with (
        mock.patch.object(echo, "SPECIAL", FILL_IN + echo.SPECIAL),
        mock.patch.object(gguf.GGUFWriter, "add_chat_template", add_template),
    ):
        echo.write(str(path), **options)
    return path.read_bytes()


@pytest.fixture(scope="package")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ollama")
    store, file = folder / "models", folder / "file.gguf"
    projector.write(str(file), hears=False)
    sees = file.read_bytes()
    chats = echo_gguf(file, template=TEMPLATE.read_text())
    add(store, "echo", model=chats, projector=sees, template="{{ .Prompt }}", config={"renderer": "qwen3.5"})
    add(store, "base", model=chats, template=BASE_TEMPLATE)
    examples = [{"role": "user", "content": "2+2"}, {"role": "assistant", "content": "4"}]
    add(store, "tutor", model=echo_gguf(file, template=""), template=TURN_TEMPLATE, messages=examples)
    add(store, "rendered", model=echo_gguf(file, template=""), template="{{ .Prompt }}", config={"renderer": "cogito"})
    params = {"stop": ["STOP"], "num_predict": 20, "num_ctx": 99}
    add(store, "mario:1b", model=echo_gguf(file), system="You are Mario.", params=params)
    add(store, "embedder", model=echo_gguf(file, pooling=gguf.PoolingType.MEAN))
    weights = echo.weights("llama", 257 + len(FILL_IN + echo.SPECIAL))
    add(store, "fused", model=echo_gguf(file, tensors=weights | {"v.blk.0.attn_q.weight": weights["output.weight"]}))
    add(store, "big:cloud")
    return store


@pytest.fixture(scope="package")
def server(store):
    (config := store.parent / "config.toml").write_text(CONFIG)
    before = snapshot(store)
    with serving(store.parent, "--config", config, "--models-dir", store, "-np", 1, "-c", 4096) as server:
        server.http.headers["Authorization"] = "Bearer admin-secret"
        yield server
    assert snapshot(store) == before


def lines(server, route, **body):
    response = server.http.post(route, json={"model": "echo"} | body)
    assert (response.status_code, response.headers["Content-Type"]) == (200, "application/x-ndjson"), response.text
    *written, end = response.text.split("\n")
    assert end == ""
    return [json.loads(line) for line in written]


def whole(server, route, **body):
    return server.post(route, **{"model": "echo", "stream": False} | body)


def refusal(server, route, status=400, headers=None, **body):
    response = server.http.post(route, json={"model": "echo"} | body, headers=headers)
    assert response.status_code == status, response.text
    assert response.json().keys() == {"error"}
    return response.json()["error"]


def prompt_of(server, **body):
    """The text that /api/generate gave the model, which the reply's `context` begins with."""
    reply = whole(server, "/api/generate", options={"num_predict": 1}, **body)
    return server.post("/detokenize", model=reply["model"], tokens=reply["context"][:-1])["content"]
