"""Tokens of the echo model's vocabulary, which are single bytes and two control tokens, read into parts."""

import pytest

from runtime.llama.vocabulary import Vocabulary
from runtime.output.notation import ReasoningSyntax
from runtime.output.reader import ReplyReader
from runtime.output.syntaxes import REASONING_SYNTAXES
from runtime.request.events import Reasoning, Text
from runtime.request.job import OutputSpec
from runtime.request.params import SamplingParams


@pytest.fixture(scope="module")
def vocabulary(echo_model):
    return Vocabulary.load(echo_model)


def read(vocabulary, tokens, spec=None, *, cut=False, **params):
    reader = ReplyReader(spec or OutputSpec(), SamplingParams(**params), vocabulary)
    return [part for token in tokens for part in reader.accept(token)] + reader.finish(cut=cut)


def test_a_character_split_over_tokens_goes_out_whole(vocabulary):
    assert read(vocabulary, vocabulary.tokenize("é😀")) == [Text("é"), Text("😀")]


def test_half_a_character_is_dropped_at_a_limit_and_replaced_otherwise(vocabulary):
    tokens = vocabulary.tokenize("a😀")[:-1]
    assert read(vocabulary, tokens, cut=True) == [Text("a")]
    assert read(vocabulary, tokens) == [Text("a"), Text("\ufffd")]


def test_a_stop_string_split_over_tokens_is_never_emitted(vocabulary):
    assert read(vocabulary, vocabulary.tokenize("a😀😀b"), stop=("😀b",)) == [Text("a"), Text("😀")]


def test_a_control_token_vanishes_unless_it_is_part_of_a_marker(vocabulary, monkeypatch):
    monkeypatch.setitem(REASONING_SYNTAXES, "control", ReasoningSyntax(open="<|im_start|>(", close=")"))
    tokens = vocabulary.tokenize("<|im_start|>(a<|im_end|>)b", parse_special=True)

    assert read(vocabulary, tokens) == [Text(character) for character in "(a)b"]
    assert read(vocabulary, tokens, OutputSpec(reasoning_syntax="control")) == [Reasoning("a"), Text("b")]
