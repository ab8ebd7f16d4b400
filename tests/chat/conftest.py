import functools

import pytest

from runtime.llama.vocabulary import Vocabulary
from tests.chat.support import chat_format
from tests.support import echo
from tests.support.upstream import llama_cpp_source


@pytest.fixture(scope="session")
def bytes_vocabulary(echo_model):
    return Vocabulary.load(echo_model)


@pytest.fixture(scope="session")
def template_file():
    folder = llama_cpp_source() / "models" / "templates"
    return lambda name: str(folder / f"{name}.jinja")


@pytest.fixture(scope="session")
def real_format(bytes_vocabulary, template_file):
    """The format of one of llama.cpp's templates, by its name."""
    return functools.cache(lambda name: chat_format(bytes_vocabulary, chat_template_file=template_file(name)))


@pytest.fixture(scope="session")
def real_vocabulary():
    return functools.cache(lambda name: Vocabulary.load(llama_cpp_source() / "models" / f"ggml-vocab-{name}.gguf"))


@pytest.fixture
def vocabulary_with(tmp_path, monkeypatch):
    """A vocabulary of bytes and the given control tokens, the last two of which are BOS and EOS."""

    def build(*controls):
        monkeypatch.setattr(echo, "SPECIAL", list(controls))
        echo.write(str(tmp_path / "vocabulary.gguf"))
        return Vocabulary.load(tmp_path / "vocabulary.gguf")

    return build
