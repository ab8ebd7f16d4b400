"""The parts that need no server: lines, their order, and splitting Anthropic's body."""

import codecs
import json
import random
from itertools import groupby, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from api.batches.jsonl import read_lines
from api.batches.ordering import blocks, fingerprint
from api.batches.splitting import RequestSplitter
from tests.support.recital import letters


def user(content):
    return {"role": "user", "content": content}


SHAPES = {
    "one message": lambda document, question: {"messages": [user(document + question)]},
    "system prompt": lambda document, question: {"messages": [user(question)], "system": document},
    "instructions": lambda document, question: {"input": question, "instructions": document},
    "prompt": lambda document, question: {"prompt": "p" * 5000 + document + question},
    "token ids": lambda document, question: {"prompt": list((document + question).encode())},
    "file id": lambda document, question: {
        "messages": [user([{"type": "file", "file": {"file_id": document[:12]}}, {"type": "text", "text": question}])]
    },
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_questions_about_one_document_stand_together_in_one_block(shape):
    asked = [(document, question) for document in range(100) for question in range(5)]
    random.Random(0).shuffle(asked)
    bodies = [SHAPES[shape](letters(document, 300), letters(-question - 1, 20)) for document, question in asked]
    # Neither the order of a body's fields nor its parameters are part of the prompt.
    bodies = [{"seed": n, **dict(sorted(body.items(), reverse=n % 2 == 1))} for n, body in enumerate(bodies)]
    lines = sorted(((number, "", fingerprint(body)) for number, body in enumerate(bodies)), key=lambda line: line[2])
    cut = list(blocks(lines))
    assert len(cut) > 4
    runs = [len(list(run)) for block in cut for _, run in groupby(asked[number][0] for number in block)]
    assert runs == [5] * 100


def test_a_block_has_one_model():
    assert list(blocks([(1, "a", b"x"), (2, "a", b"x"), (3, "b", b"x")])) == [[1, 2], [3]]


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_lines_are_numbered_as_in_an_editor_and_found_again_by_their_offsets(tmp_path, end):
    data = end.join([codecs.BOM_UTF8, '{"a": "é\u2028\x85"}'.encode(), b" \t", b"x" * 100, b"{}"])
    (tmp_path / "in").write_bytes(data)
    lines = list(read_lines(tmp_path / "in", longest=50))
    assert [(line.number, len(line.data) > 50) for line in lines] == [(2, False), (4, True), (5, False)]
    assert all(data[line.start :].startswith(line.data) for line in lines)


texts = st.text('"\\{}[],\n a', max_size=6)
values = texts | st.lists(texts, max_size=2) | st.dictionaries(texts, texts, max_size=2)


@given(st.lists(st.dictionaries(texts, values, max_size=3), max_size=4), texts, st.lists(st.integers(0, 300)))
def test_any_split_of_a_body_gives_its_requests_one_on_each_line(requests, other, cuts):
    body = json.dumps({"other": other, "requests": requests}, indent=1).encode()
    splitter = RequestSplitter()
    lines = b"".join(splitter.feed(body[start:end]) for start, end in pairwise([0, *sorted(cuts), None]))
    assert list(map(json.loads, lines.splitlines())) == requests
    assert json.loads(splitter.outline) == {"other": other, "requests": [0] * len(requests)}
