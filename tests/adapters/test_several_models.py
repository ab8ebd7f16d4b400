import numpy as np
import pytest

from tests.adapters.files import CASE, lora, write_flip
from tests.adapters.test_requests import recite
from tests.dialects.routes import refusal
from tests.support.recital import letters
from tests.support.server import serving

CONFIG = """
ctx-size = 2048
models-max = 1
[keys.operator]
key = "operator-secret"
admin = true
[keys.reader]
key = "reader-secret"
models = ["embed"]
[models.chat]
model = "{model}"
lora = "shout=swap.gguf:0"
[models.embed]
model = "{model}"
embeddings = true
pooling = "last"
lora = "turned=swap.gguf:0"
[models.wrong]
model = "{model}"
lora = "foreign.gguf"
"""
READER = {"Authorization": "Bearer reader-secret"}


@pytest.fixture(scope="module")
def server(tmp_path_factory, echo_model):
    folder = tmp_path_factory.mktemp("several")
    write_flip(folder / "swap.gguf")
    write_flip(folder / "foreign.gguf", "gemma3")
    (folder / "slotwise.toml").write_text(CONFIG.format(model=echo_model))
    with serving(folder, "--config", folder / "slotwise.toml") as server:
        server.http.headers["Authorization"] = "Bearer operator-secret"
        yield server


def test_a_key_has_the_adapters_of_its_models_and_cannot_set_the_defaults(server):
    listed = server.http.get("/v1/models", headers=READER).json()["data"]
    assert [model["id"] for model in listed] == ["embed", "turned"]
    response = server.http.post("/completion", json={"model": "shout", "prompt": "a"}, headers=READER)
    assert "not found" in refusal(response, 404)
    assert "admin" in refusal(server.http.post("/lora-adapters?model=embed", json=[], headers=READER), 403)


def test_embeddings_take_adapters_and_defaults_outlast_an_unloading(server):
    def embedding(**fields):
        return np.array(server.post("/v1/embeddings", input="a" * 20, **fields)["data"][0]["embedding"])

    assert server.http.post("/lora-adapters?model=chat", json=lora({0: 1})).status_code == 200
    plain, named = embedding(model="embed"), embedding(model="turned")
    assert np.flatnonzero(np.abs(named - plain) > 1e-3).tolist() == [16 + CASE]
    assert embedding(model="embed", lora=lora({0: 1})) == pytest.approx(named)
    recite(server, letters("several", 1100), {}, [CASE], model="chat")
    assert server.get("/lora-adapters?model=chat")[0]["scale"] == 1


def test_an_adapter_for_another_model_fails_only_its_own_model(server):
    response = server.http.post("/completion", json={"model": "wrong", "prompt": "a"})
    assert "foreign.gguf was made for another model" in refusal(response, 503)
