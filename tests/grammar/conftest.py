import functools
import re

import pytest

from runtime.llama.vocabulary import Vocabulary
from runtime.output.syntaxes import REASONING_SYNTAXES, TOOL_SYNTAXES
from tests.grammar.driving import Model
from tests.support import echo
from tests.support.upstream import llama_cpp_source


@pytest.fixture(scope="package")
def bytewise(echo_model):
    """Every marker is many tokens."""
    return Model(Vocabulary.load(echo_model))


@pytest.fixture(scope="package")
def marked(tmp_path_factory):
    """Every tag in a marker is one control token."""
    text = " ".join(
        marker for row in (*TOOL_SYNTAXES.values(), *REASONING_SYNTAXES.values()) for marker in row.markers()
    )
    tags = sorted(set(re.findall(r"<[^<>\s{}]+>|\[[A-Z_/]+\]|｜DSML｜", text)))
    path = tmp_path_factory.mktemp("marked") / "marked.gguf"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(echo, "SPECIAL", [*tags, "<|unrelated|>", *echo.SPECIAL])
        echo.write(str(path))
    return Model(Vocabulary.load(path))


@pytest.fixture(scope="package")
def real():
    """One of llama.cpp's vocabularies, by name."""
    return functools.cache(lambda name: Model(Vocabulary.load(llama_cpp_source() / f"models/ggml-vocab-{name}.gguf")))
