import subprocess
import sys

import pytest

from runtime.errors import StartupError
from runtime.models.resolve import model_name, resolve_model
from runtime.models.selection import choose_gguf
from runtime.settings.schema import SourceSettings
from tests.support.server import ROOT


@pytest.mark.parametrize(
    ("files", "quant", "chosen"),
    [
        (["m-Q2_K.gguf", "m-Q8_0.gguf", "m-Q4_K_M.gguf"], None, "m-Q4_K_M.gguf"),
        (["m-Q2_K.gguf", "m-Q8_0.gguf"], None, "m-Q8_0.gguf"),
        (["README.md", "m-Q2_K.gguf", "m-Q3_K.gguf"], None, "m-Q2_K.gguf"),
        (["m.Q4_K_M.gguf", "m.Q8_0.gguf"], "q8_0", "m.Q8_0.gguf"),
        (["m-BF16.gguf", "m-f16.gguf"], "F16", "m-f16.gguf"),
        (["m-Q4_K_M.gguf"], "Q4_K", None),
        (["imatrix.gguf", "mmproj-Q8_0.gguf", "x-F16.gguf"], None, "x-F16.gguf"),
        (["q/m-Q8_0-00002-of-00002.gguf", "q/m-Q8_0-00001-of-00002.gguf"], "Q8_0", "q/m-Q8_0-00001-of-00002.gguf"),
        (["config.json", "model.safetensors"], None, None),
    ],
)
def test_a_quant_selects_the_file_that_llama_server_would(files, quant, chosen):
    assert choose_gguf(files, quant) == chosen


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (SourceSettings(), "HuggingFaceTB/SmolLM2-360M-Instruct"),
        (SourceSettings(model="/models/tiny.gguf"), "tiny.gguf"),
        (SourceSettings(hf_repo="a/b:Q4_0"), "a/b:Q4_0"),
        (SourceSettings(hf_repo="a/b", alias=("first", "second")), "first"),
    ],
)
def test_a_model_is_named_by_its_alias_or_its_source(source, name):
    assert model_name(source) == name


def test_any_part_of_a_split_model_leads_to_the_first_if_none_is_missing(tmp_path):
    first, second = (tmp_path / f"m-0000{n}-of-00002.gguf" for n in (1, 2))
    first.write_bytes(b"GGUF")
    with pytest.raises(StartupError, match=f"not found: .*{second.name}"):
        resolve_model(SourceSettings(model=str(first)), tmp_path)
    second.write_bytes(b"GGUF")
    for name in (first, second, tmp_path):
        assert resolve_model(SourceSettings(model=str(name)), tmp_path) == first


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (SourceSettings(model="absent.gguf"), "model file not found: absent.gguf$"),
        (SourceSettings(model="owner/name"), "use -hf owner/name"),
        (SourceSettings(model="page.gguf"), "page.gguf is not a GGUF file"),
        (SourceSettings(model="empty"), "neither a GGUF file nor safetensors"),
        (SourceSettings(model=".:Q6_K"), "no GGUF for Q6_K; it has page.gguf"),
        (SourceSettings(hf_repo="../up"), "owner/name"),
    ],
)
def test_a_bad_source_is_refused_with_its_cause(tmp_path, monkeypatch, source, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.gguf").write_text("<html>")
    (tmp_path / "empty").mkdir()
    with pytest.raises(StartupError, match=cause):
        resolve_model(source, tmp_path)


def test_finding_a_local_gguf_imports_no_heavy_library(echo_model, tmp_path):
    program = """
import sys, pathlib
from runtime.models.resolve import SourceSettings, resolve_model
resolve_model(SourceSettings(model=sys.argv[1]), pathlib.Path(sys.argv[2]))
print(sorted({"gguf", "huggingface_hub", "llama_cpp", "numpy"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program, echo_model, tmp_path], cwd=ROOT).strip() == b"[]"
