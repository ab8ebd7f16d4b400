"""A real model that sees names the colour of a picture, in each dialect."""

import pytest

from tests.reliability.dialects import DIALECTS
from tests.support.recital import metric
from tests.support.server import serving
from tests.support.showing import bodies
from tests.support.smolvlm import QUESTION, banner, smolvlm

pytestmark = pytest.mark.slow

COLOURS = ("red", "blue")
CHUNKS = 5


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model, projector = smolvlm()
    flags = ["-m", model, "--mmproj", projector, "-c", 4096, "--metrics"]
    with serving(tmp_path_factory.mktemp("smolvlm"), *flags) as server:
        server.http.timeout = 600
        yield server


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.path)
def test_smolvlm_names_the_colours(server, dialect):
    before, after = ("", "") if dialect.tail else ("<|im_start|>User: ", "<end_of_utterance>\nAssistant:")
    for colour in COLOURS:
        body = bodies(before, banner(colour), QUESTION + after)[dialect.path]
        said = dialect.whole_text(server.post(dialect.path, **body, max_tokens=12, temperature=0))
        assert [name for name in COLOURS if name in said.lower()] == [colour], said
    assert metric(server, "slotwise_encoder_chunks_total") == len(COLOURS) * CHUNKS
