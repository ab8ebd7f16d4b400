"""Several names on one loaded model, and reloads that need no new engine."""

import re

import pytest

from tests.adapters.files import CASE, write_flip
from tests.adapters.test_requests import recite as recite_with
from tests.router.editing import PROMPT, edited, reciting
from tests.router.support import refusal, statuses
from tests.support.recital import evaluated, letters, recite

TEMPLATE = "{% for m in messages %}{{ m.role }}:{{ m.content }} {% endfor %}{{ mood }} {{ enable_thinking }}"
CONFIG = """
ctx-size = 4096
parallel = 2
context-shift = true
metrics = true
chat-template-file = "template.jinja"
lora = "flip.gguf:0"
max-messages = 50
[keys.root]
key = "secret-of-root"
admin = true
[keys.ann]
key = "secret-of-ann"
models = ["coder-think"]
[models.coder]
model = "{model}"
temp = 0.25
reasoning = "off"
chat-template-kwargs = '{{"mood": "terse"}}'
[models.coder-think]
model = "link.gguf"
temp = 0.5
system-prompt = "Think."
chat-template-kwargs = '{{"mood": "careful"}}'
[models.shout]
model = "{model}"
lora = "flip.gguf:1"
chat-template = "{{{{ messages[0].content }}}}!"
"""
ANN = {"Authorization": "Bearer secret-of-ann"}
HELLO = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def shared(tmp_path_factory, echo_model):
    folder = tmp_path_factory.mktemp("names")
    (folder / "link.gguf").symlink_to(echo_model)
    (folder / "short.gguf").write_bytes(echo_model.read_bytes()[:30_000])
    (folder / "template.jinja").write_text(TEMPLATE)
    write_flip(folder / "flip.gguf")
    with edited(folder, CONFIG.format(model=echo_model)) as config:
        config.server.http.headers["Authorization"] = "Bearer secret-of-root"
        recite(config.server, PROMPT, model="coder")
        yield config


@pytest.fixture
def config(shared):
    """No test here may cost the model its engine."""
    engines = shared.server.engines()
    yield shared
    shared.reload()
    assert shared.server.engines() == engines


@pytest.fixture
def server(config):
    return config.server


def prompt_of(server, model):
    return server.post("/apply-template", model=model, messages=HELLO)["prompt"]


def temperature(server, model):
    return recite(server, PROMPT, model=model)["generation_settings"]["temperature"]


def test_names_of_one_file_share_an_engine_and_its_cache(server):
    prompt = letters("shared", 1100)
    assert recite(server, prompt, model="coder")["model"] == "coder"
    reply = recite(server, prompt, model="coder-think")
    assert (reply["model"], evaluated(reply), len(server.engines())) == ("coder-think", 1, 1)
    assert set(statuses(server).values()) == {"loaded"}
    assert server.get("/v1/models/coder")["shares_with"] == ["coder-think", "shout"]


def test_each_name_has_its_own_defaults_template_and_scales(server):
    assert (temperature(server, "coder"), temperature(server, "coder-think")) == (0.25, 0.5)
    assert prompt_of(server, "coder") == "user:Hi terse False"
    assert prompt_of(server, "coder-think") == "system:Think. user:Hi careful True"
    assert prompt_of(server, "shout") == "Hi!"
    assert server.get("/props?model=shout")["chat_template"] == "{{ messages[0].content }}!"
    recite_with(server, PROMPT, {}, [CASE], model="shout")


def test_requests_count_under_their_name_and_the_engine_counts_once(server):
    with reciting(server, "coder-think"):
        assert [request["model"] for request in server.get("/requests")["running"]] == ["coder-think"]
        assert server.get("/v1/loads")["loads"][0]["max_running_requests"] == len(server.get("/slots")) == 2
        assert len(server.get("/slots?model=shout")) == 2
    assert server.get("/usage?model=coder-think")["total"]["requests"] > 0
    assert (
        re.findall(r'^slotwise_model_loaded{model="[\w-]+"} (\S+)', server.http.get("/metrics").text, re.M)
        == ["1.0"] * 3
    )


def test_a_key_gets_only_its_own_names_of_a_model(server):
    def status(model):
        return server.http.post("/tokenize", json={"model": model, "content": "a"}, headers=ANN).status_code

    assert (status("coder-think"), status("coder")) == (200, 404)
    assert server.http.get("/v1/models/coder-think", headers=ANN).json()["shares_with"] == []
    assert {slot["model"] for slot in server.http.get("/slots", headers=ANN).json()} == {"coder-think"}


@pytest.mark.parametrize("how", ["reload", "hang_up"])
def test_new_defaults_apply_at_once_beside_a_running_reply(config, server, how):
    with reciting(server, "coder") as reply:
        said = getattr(config, how)(("temp = 0.25", "temp = 0.75"), ("terse", "warm"), ("Think.", "Ponder."))
        assert temperature(server, "coder") == 0.75
        assert prompt_of(server, "coder") == "user:Hi warm False"
        assert prompt_of(server, "coder-think").startswith("system:Ponder.")
        assert reply.goes_on()
    assert "temperature 0.25 -> 0.75" in said
    assert "system-prompt Think. -> Ponder." in said


def test_an_edited_template_is_taken_at_a_reload_and_not_before(config, server):
    path = config.path.with_name("template.jinja")
    try:
        path.write_text(TEMPLATE + " edited")
        server.get("/models")
        assert not prompt_of(server, "coder").endswith("edited")
        config.reload()
        assert prompt_of(server, "coder").endswith("edited")
    finally:
        path.write_text(TEMPLATE)


def test_one_edit_brings_a_name_its_key_and_limits(config, server, echo_model):
    more = f'[models.new]\nmodel = "{echo_model}"\n[keys.bob]\nkey = "secret-of-bob"\nmodels = ["new"]\n'
    said = config.reload(("max-messages = 50", "max-messages = 1\nmax-body-size = 2000"), more=more)
    body = {"model": "new", "messages": HELLO, "max_tokens": 1}

    def chat(**fields):
        return server.http.post("/v1/chat/completions", json=body | fields, headers={"X-Api-Key": "secret-of-bob"})

    assert chat().json()["model"] == "new"
    assert "--max-messages" in refusal(chat(messages=HELLO * 2))[1]
    assert "--max-body-size" in refusal(chat(user="u" * 2000))[1]
    assert all(part in said for part in ("added=bob", "model=new changes=added", "max-messages 50 -> 1"))
    assert "secret-of" not in said


def test_a_reply_outlives_its_name_while_the_model_has_others(config, server):
    with reciting(server, "coder") as reply:
        config.reload(("[models.coder]", "[models.renamed]"))
        assert server.http.post("/tokenize", json={"model": "coder"}).status_code == 404
        assert temperature(server, "renamed") == 0.25
        assert reply.goes_on()


@pytest.mark.parametrize(
    ("replacements", "more", "cause"),
    [
        ([], "[models.new", "not valid TOML"),
        ([], "[models.new]\nmodel = 'absent.gguf'", "new: model file not found"),
        ([], "[models.new]\nmodel = 'short.gguf'\nlora = 'absent.gguf'", "new: adapter file not found"),
        ([], "[models.new]\nmodel = 'short.gguf'\nmmproj = 'absent.gguf'", "new: projector file not found"),
        ([], "[keys.bob]\nkey = 'secret-of-bob'\nmodels = ['absent']", "names the model absent"),
        ([("{{ messages[0].content }}!", "{% if %}")], "", "shout: "),
        ([("template.jinja", "absent.jinja")], "", "absent.jinja"),
        ([("parallel = 2", "parallel = 2\nmodel-draft = 'short.gguf'")], "", "short.gguf"),
    ],
)
def test_a_reload_with_a_mistake_changes_nothing(config, server, replacements, more, cause):
    valid = (
        ("temp = 0.25", "temp = 0.75"),
        ("secret-of-ann", "secret-of-eve"),
        ("max-messages = 50", "max-messages = 1"),
    )
    config.write(*valid, *replacements, more=more)
    status, message = refusal(server.http.get("/models?reload=1"))
    assert (status, cause in message) == (400, True), message
    assert temperature(server, "coder") == 0.25
    body = {"model": "coder-think", "messages": HELLO * 2}
    assert server.http.post("/apply-template", json=body, headers=ANN).status_code == 200


@pytest.mark.parametrize("headers", [ANN, {"Authorization": ""}])
def test_only_an_admin_reloads(server, headers):
    assert server.http.get("/models?reload=1", headers=headers).status_code in (401, 403)


def test_a_setting_that_needs_a_restart_is_named_and_left(config, server):
    said = config.reload(("metrics = true", "metrics = false"))
    assert "need a restart changes='metrics true -> false'" in said
    assert server.get("/models?reload=1")["needs_restart"] == ["metrics"]
    assert server.http.get("/metrics").status_code == 200
