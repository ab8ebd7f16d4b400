"""From a prompt whose files have been laid out to its jobs."""

from types import SimpleNamespace

import pytest

from runtime.errors import ContextOverflow, RequestError
from runtime.llama.vocabulary import Vocabulary
from runtime.preparation.toolkit import Toolkit
from runtime.request.encoding import ChunkShape
from runtime.request.files import file_tokens
from runtime.request.media import Media
from runtime.request.params import SamplingParams
from runtime.request.prompts import RawPrompt, Request
from runtime.request.tasks import Prepare
from runtime.settings.schema import Limits, ModelSettings

ENGINE = SimpleNamespace(n_ctx=100, n_ubatch=32, pooling="none", memory="attention")


@pytest.fixture(scope="module")
def prepare(echo_model):
    toolkit = Toolkit(Vocabulary.load(echo_model), ModelSettings(), Limits())

    def prepare(*pieces, **fields):
        """A ChunkShape stands for a file of that one chunk."""
        shapes = {repr(piece).encode(): piece for piece in pieces if isinstance(piece, ChunkShape)}
        files = {id: file_tokens(id, [shape]) for id, shape in shapes.items()}
        pieces = (Media("image", id, "the part") if (id := repr(p).encode()) in files else p for p in pieces)
        request = Request(prompts=(RawPrompt(tuple(pieces)),), params=SamplingParams(), **fields)
        return toolkit.run(Prepare(request, "", ENGINE, files))[0]

    return prepare


def test_a_file_given_twice_in_a_row_stands_there_twice(prepare):
    job = prepare("ab", ChunkShape(5, 5, True), ChunkShape(5, 5, True), 99, "d")
    assert [(chunk.start, chunk.end) for chunk in job.media] == [(2, 7), (7, 12)]
    assert bytes(token for token in job.tokens if token >= 0) == b"abcd"


def test_an_overflow_counts_cells_and_not_positions(prepare):
    with pytest.raises(ContextOverflow, match=r"\(122 tokens\)"):
        prepare("a", ChunkShape(120, 12, True), "b")


def test_a_chunk_that_is_not_causal_must_fit_a_physical_batch(prepare):
    assert prepare(ChunkShape(32, 32, False), ChunkShape(33, 33, True), "?").media
    with pytest.raises(RequestError, match="--ubatch-size") as refusal:
        prepare(ChunkShape(33, 33, False), "?")
    assert refusal.value.param == "the part"


def test_what_the_engine_cannot_do_with_a_chunk_is_refused(prepare):
    with pytest.raises(RequestError, match="some text must follow"):
        prepare("a", ChunkShape(5, 5, True))
    with pytest.raises(RequestError, match="probabilities"):
        prepare(ChunkShape(5, 5, True), "a", score_prompt=True)
