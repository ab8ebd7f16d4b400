import subprocess

import pytest
from msgspec.structs import replace

from runtime.errors import StartupError
from runtime.models.offers import offered_models
from tests.settings.support import loaded, refusal, settings
from tests.support.server import ROOT

CONFIG = """\
version = 1
hf-repo = "a/b"  # naïve
ctx-size = "8k"
n-gpu-layers = 20
flash-attn = false
no-ui = true
temp = 0.5
stop = ["a", "b\\n"]
tensor-split = [3, 1]
chat-template-kwargs = { enable_thinking = false }
grammar = '''
root ::= "x"
'''
"""
FLAGS = """-hf a/b -c 8192 -ngl 20 -fa off --no-ui --temp 0.5 -r a -r 'b\\n' -ts 3,1
    --chat-template-kwargs '{"enable_thinking": false}' --grammar 'root ::= "x"\n'"""


@pytest.mark.parametrize(
    "saved",
    [
        CONFIG.encode(),
        CONFIG.encode("utf-8-sig"),
        CONFIG.replace("\n", "\r\n").encode(),
        CONFIG.replace("-", "_").encode(),
    ],
    ids=["plain", "bom", "crlf", "underscores"],
)
def test_a_file_reads_like_its_flags_however_it_was_saved(write, saved):
    from_file, from_flags = settings(f"--config {write(saved)}"), settings(FLAGS)
    assert replace(from_file, config="", server_dir=from_flags.server_dir) == from_flags


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("--config", "alias = 'café'\r\n"),
        ("--models-preset", "[café]\r\nm = a.gguf\r\n"),
        ("--api-key-file", "sesame\r\n"),
        ("--grammar-file", 'root ::= "é"\r\n'),
        ("--json-schema-file", '{"const": "é"}'),
    ],
)
def test_utf16_is_refused_with_a_command_that_converts_it(write, flag, text, encoding):
    path = write(text.encode(), "my settings")
    path.chmod(0o600)
    expected = settings(f"{flag} '{path}'")
    path.write_bytes(f"\ufeff{text}".encode(encoding))
    cause, _, command = refusal(f"{flag} '{path}'").partition("convert it with: ")
    assert "UTF-16" in cause
    subprocess.run(["sh", "-c", command], check=True)
    assert settings(f"{flag} '{path}'") == expected
    assert path.stat().st_mode & 0o777 == 0o600


def test_flags_beat_the_environment_which_beats_the_file(write):
    path = write("ctx-size = 1\nparallel = 1\nthreads = 1")
    result = loaded("-c 3", SLOTWISE_CONFIG=str(path), LLAMA_ARG_CTX_SIZE="2", LLAMA_ARG_N_PARALLEL="2")
    engine = result.settings.model.engine
    assert (engine.ctx_size, engine.parallel, engine.threads) == (3, 2, 1)
    assert result.origins == {
        str(path): {"threads": 1},
        "environment": {"parallel": 2, "config": str(path)},
        "flags": {"ctx_size": 3},
    }


def test_paths_start_from_the_file(write, tmp_path):
    write("key", "etc/keys.txt")
    path = write("model = 'a.gguf'\napi-key-file = 'keys.txt'\ncache-dir = '/var/cache'", "etc/config.toml")
    read = settings(f"--config {path}")
    assert read.model.source.model == str(tmp_path / "etc/a.gguf")
    assert (read.http.api_key, read.cache_dir) == (("key",), "/var/cache")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ctx-sise = 1", "unknown key ctx-sise; did you mean ctx-size?"),
        ("ngl = 1", "unknown key ngl; did you mean n-gpu-layers?"),
        ("ctx-size = true", "ctx-size takes a whole number"),
        ("ctx-size = 1\nctx_size = 2", "ctx_size is set twice"),
        ("ctx-size = 8k\n", "(at line 1, column 13); put a value with a unit in quotes"),
        ("port =\u00a01", "no-break space"),
        ("", "is empty"),
        ("version = 2", "has version 2"),
        ('model = "C:\\models\\a.gguf"', "'single quotes'"),
        ('model = "C:\\temp\\new.gguf"', "model takes a path"),
        ("[server]\nport = 1", "the only tables are [models.NAME]"),
        ("models = ['a']", "write each model as a table"),
        ("[models.a]\nport = 1", "[models.a]: port is the whole server's"),
        ("[models.qwen2.5]\nmodel = 'a'", '[models."qwen2.5"]'),
        ("model = 'a'\n[models.b]\nmodel = 'b'", "--model is for a server of one model"),
        ("tools = 'all'", "tools is not supported"),
        ("port = 1\nalias = 'caf\xe9'".encode("cp1252"), "line 2 is not UTF-8; save it as UTF-8"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(write, content, message):
    path = write(content)
    said = refusal(f"--config {path}")
    assert str(path) in said
    assert message in said


def test_a_server_of_one_model_offers_it_alone():
    assert list(offered_models(settings("-m a.gguf"))) == ["a.gguf"]


def test_models_inherit_the_top_level_and_yield_to_flags(write):
    path = write(
        "ctx-size = 1\nparallel = 1\ntemp = 0.1\n"
        "[models.a]\nhf-repo = 'o/a'\nalias = 'first'\nctx-size = 2\nthreads = 2\ntop-k = 2\n"
        "[models.b]\nhf-repo = 'o/b'"
    )
    a, b = offered_models(settings(f"--config {path} -t 3")).values()
    assert (a.source.hf_repo, a.source.alias, b.source.alias) == ("o/a", ("a", "first"), ("b",))
    assert (a.engine.ctx_size, a.engine.parallel, a.engine.threads, b.engine.ctx_size) == (2, 1, 3, 1)
    assert (a.sampling_given, b.sampling_given) == ({"temperature", "top_k"}, {"temperature"})


def test_a_folder_offers_each_model_once(write, tmp_path):
    expected = {
        "big": "big-00001-of-00002.gguf",
        "one.5b": "one.5b.gguf",
        "quants/q4": "quants/q4.gguf",
        "quants/q8": "quants/q8.gguf",
        "vision": "vision/weights.gguf",
    }
    others = ["big-00002-of-00002.gguf", "._one.5b.gguf", "vision/mmproj-f16.gguf", "notes.txt"]
    others += ["raw/model.safetensors", "raw/config.json"]
    for name in [*expected.values(), *others]:
        write("", f"models/{name}")
    path = write("models-dir = 'models'\nctx-size = 1\n[models.big]\nctx-size = 2")
    offered = offered_models(settings(f"--config {path}"))
    assert {name: model.source.model for name, model in offered.items()} == {
        name: str(tmp_path / "models" / file) for name, file in (expected | {"raw": "raw"}).items()
    }
    assert (offered["big"].engine.ctx_size, offered["raw"].engine.ctx_size) == (2, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("models-dir = 'absent'", "cannot read .*absent"),
        ("[models.a]\nctx-size = 1", "needs a model"),
        ("[models.a]\nmodel = 'a'\n[models.b]\nmodel = 'b'\nalias = 'a'", "2 models are called a"),
    ],
)
def test_models_that_cannot_be_offered_are_refused(write, content, message):
    with pytest.raises(StartupError, match=message):
        offered_models(settings(f"--config {write(content)}"))


@pytest.mark.parametrize("name", ["laptop", "coding-agent"])
def test_an_example_serves_with_a_small_model_in_place_of_its_own(serve, echo_model, name):
    path = ROOT / "configs" / f"{name}.toml"
    example = loaded(f"--config {path}")
    server = serve("--config", path, "-m", echo_model, "-c", 4096)
    assert not example.warnings
    assert len(server.get("/slots")) == example.settings.model.engine.parallel
    assert server.post("/completion", prompt="Hello", n_predict=2, ignore_eos=True)["tokens_predicted"] == 2


def test_the_example_of_several_models_offers_them_before_loading_any(serve):
    server = serve("--config", ROOT / "configs/several-models.toml", "--offline")
    assert [model["id"] for model in server.get("/v1/models")["data"]] == ["chat", "chat-brief", "embed", "rerank"]
