"""A real model that sees names the colour of a picture, in each dialect."""

import pytest

from tests.reliability.dialects import CHAT, MESSAGES, NATIVE, RESPONSES
from tests.support.projector import data_url, encoded
from tests.support.recital import metric
from tests.support.server import serving
from tests.support.smolvlm import QUESTION, banner, smolvlm

pytestmark = pytest.mark.slow

COLOURS = ("red", "blue")
CHUNKS = 5


def _user(*content):
    return [{"role": "user", "content": list(content)}]


def chat(file):
    picture = {"type": "image_url", "image_url": {"url": data_url(file)}}
    return {"messages": _user(picture, {"type": "text", "text": QUESTION}), "max_tokens": 12}


def responses(file):
    picture = {"type": "input_image", "image_url": data_url(file)}
    return {"input": _user(picture, {"type": "input_text", "text": QUESTION}), "max_output_tokens": 12}


def messages(file):
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded(file)}}
    return {"messages": _user(picture, {"type": "text", "text": QUESTION}), "max_tokens": 12}


def native(file):
    text = f"<|im_start|>User: <__media__>{QUESTION}<end_of_utterance>\nAssistant:"
    return {"prompt": {"prompt_string": text, "multimodal_data": [encoded(file)]}, "n_predict": 12}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model, projector = smolvlm()
    flags = ["-m", model, "--mmproj", projector, "-c", 4096, "--metrics"]
    with serving(tmp_path_factory.mktemp("smolvlm"), *flags) as server:
        server.http.timeout = 600
        yield server


@pytest.mark.parametrize(
    ("dialect", "body"),
    [(CHAT, chat), (RESPONSES, responses), (MESSAGES, messages), (NATIVE, native)],
    ids=["chat", "responses", "messages", "native"],
)
def test_smolvlm_names_the_colours(server, dialect, body):
    for colour in COLOURS:
        said = dialect.whole_text(server.post(dialect.path, **body(banner(colour)), temperature=0))
        assert [name for name in COLOURS if name in said.lower()] == [colour], said
    assert metric(server, "slotwise_encoder_chunks_total") == len(COLOURS) * CHUNKS
