"""llama-server's flags that reach the model's processes, and the route that ends a reply's reasoning."""

import pytest

from tests.grammar.test_server import THINKING_TEMPLATE
from tests.media.site import site
from tests.models.hub import Hub
from tests.support.recital import letters, metric, recital
from tests.support.server import serving, wait_for

CONTROL = "/v1/chat/completions/control"
OVERRIDES = "tokenizer.ggml.add_bos_token=bool:true,llama.context_length=int:3072,general.sampling.top_k=int:7"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("flags")


@pytest.fixture(scope="module")
def server(folder, echo_model):
    with Hub() as hub:
        hub.files = {"draft-Q8_0.gguf": echo_model.read_bytes()}
        hub.download_as_llama_server(folder / "hub", *hub.files)
    with site({"/echo.gguf": echo_model.read_bytes()}) as files:
        flags = ["-mu", f"{files.url}/echo.gguf?signature=secret", "-hfd", "acme/tiny", "--override-kv", OVERRIDES]
        flags += ["--no-jinja", "--chat-template", THINKING_TEMPLATE, "-c", 0, "--context-shift", "--check-tensors"]
        env = {"LLAMA_CACHE": str(folder / "hub"), "MODEL_ENDPOINT": files.url, "no_proxy": "*"}
        with serving(folder, *flags, "-np", 1, "--slot-save-path", folder, env=env) as server:
            yield server


def test_a_model_comes_from_a_url_and_its_draft_from_a_repository(server):
    prompt = letters("url", 1100)
    reply = server.post("/completion", prompt=prompt, n_predict=40, temperature=0)
    assert (reply["model"], reply["content"]) == ("echo.gguf", recital(prompt, 40))
    assert reply["timings"]["draft_n_accepted"] > 0
    assert "secret" not in server.log()


def test_overrides_reach_the_engine_and_the_workers(server, echo_server):
    assert server.get("/v1/models")["data"][0]["meta"]["n_ctx_train"] == 3072
    assert server.get("/props")["default_generation_settings"]["params"]["top_k"] == 7
    counts = [len(each.post("/tokenize", content="a", add_special=True)["tokens"]) for each in (server, echo_server)]
    assert counts == [2, 1]


@pytest.mark.slow
def test_a_state_is_not_used_under_other_overrides(server, serve, echo_model, folder):
    server.post("/completion", prompt=letters("saved", 1100), n_predict=1)
    server.post("/slots/0?action=save", filename="saved")
    plain = serve("-m", echo_model, "-np", 1, "-c", 3072, "--slot-save-path", folder, "--metrics")
    plain.post("/slots/0?action=restore", filename="saved")
    # A slot of another layout is restored by evaluating its tokens, which goes on after the answer.
    assert wait_for(lambda: metric(plain, "llamacpp:n_decode_total"), "its tokens to be evaluated")


@pytest.mark.parametrize("armed", [True, False])
def test_reasoning_ends_on_request_if_the_completion_allows_it(server, armed):
    # The echo model recites the end of its prompt, and so would reason for ever.
    body = {"messages": [{"role": "user", "content": letters("think", 1100)}], "ignore_eos": True}
    with server.stream("/v1/chat/completions", **body, reasoning_control=armed, reasoning_budget_message="…") as events:
        id = next(event["id"] for event in events if event["choices"][0]["delta"].get("reasoning_content"))
        outcome = server.post(CONTROL, id=id, action="reasoning_end")
        if armed:
            assert outcome == {"success": True}
            deltas = (event["choices"][0]["delta"] for event in events)
            assert next(delta for delta in deltas if "…" in delta.get("reasoning_content", ""))
            assert next(delta for delta in deltas if delta.get("content"))
        else:
            assert not outcome["success"]
            assert "reasoning_control" in outcome["message"]


def test_control_names_what_is_wrong(server):
    assert server.post(CONTROL, id="chatcmpl-0", action="reasoning_end")["success"] is False
    assert "action" in server.http.post(CONTROL, json={"id": "a", "action": "stop"}).json()["error"]["message"]
