"""Inputs that the fuzzers found."""

import io
from array import array

import numpy as np
import pytest

from runtime.cache import files
from runtime.cache.entry import Checkpoint, PrefixKey, SavedSlot
from tests.support.echo import cue


@pytest.mark.parametrize("wide", [2**64, -(10**400)])
def test_a_schema_may_hold_an_integer_of_any_size(echo_server, wide):
    schema = {"type": "object", "properties": {"n": {"type": "integer", "default": wide}}}
    reply = echo_server.post(
        "/v1/chat/completions",
        messages=[{"role": "user", "content": cue('{"n": 1}')}],
        tools=[{"type": "function", "function": {"name": "f", "parameters": schema}}],
        json_schema=schema,
        max_tokens=20,
    )
    assert reply["choices"][0]["message"]["content"] == '{"n": 1}'


def test_a_cache_file_with_a_checkpoint_past_its_tokens_is_refused():
    state = np.zeros(4, np.uint8)
    entry = SavedSlot(PrefixKey("", array("i", [1, 2]).tobytes()), state, (Checkpoint(3, state),))
    with pytest.raises(files.BadFile, match="past its last token"):
        files.read(io.BytesIO(b"".join(files.encode(entry, files.Provenance("model", "layout")))))
