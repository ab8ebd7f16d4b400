"""A picture or a clip goes through any template to its place, and no text can pass for one."""

import json

import pytest
from msgspec.structs import replace

from runtime.chat.marks import file_mark
from runtime.errors import RequestError
from runtime.request.encoding import ChunkShape
from runtime.request.files import file_tokens
from runtime.request.media import Attachment, Media
from runtime.request.prompts import Conversation
from tests.chat.round_trip import chat_templates
from tests.chat.support import WEATHER, assistant, chat_format, result, system, user

TYPED = "{% for m in messages %}{{ m.role }}:{% for part in m.content %}{{ part.text }}{% endfor %};{% endfor %}"


def with_files(message, *offsets):
    media = Media("image", b"", f"the {message.role}'s file")
    return replace(message, attachments=tuple(Attachment(offset, media) for offset in offsets))


def render(chat, *messages, **options):
    """The prompt with `@` for each cell, where file n has n + 1 cells between `(` and `)`."""
    count = sum(len(message.attachments) for message in messages)
    files = [file_tokens(bytes([n]), [ord("("), ChunkShape(n + 1, n + 1, True), ord(")")]) for n in range(count)]
    rendered = chat.render(Conversation(messages=messages, **options), files=files)
    text = "".join("@" if token < 0 else chr(token) for token in rendered.tokens)
    assert [text[chunk.start - 1 : chunk.end + 1] for chunk in rendered.media] == [
        f"({'@' * chunk.cells})" for chunk in rendered.media
    ]
    assert not any(chunk.start < end < chunk.end for chunk in rendered.media for end in rendered.boundaries)
    return text


def test_every_template_keeps_each_file_in_its_place(real_format):
    messages = [
        with_files(system("Rules"), 5),
        with_files(user("AB"), 0, 1, 1),
        assistant("", "Oslo"),
        with_files(result("", "Oslo"), 0),
        with_files(user(" \n"), 2),
    ]
    for path in chat_templates():
        text = render(real_format(path.stem), *messages, tools=(WEATHER,))
        for place in ("Rules(@)", "(@@)A(@@@)(@@@@)B", "(@@@@@)", "(@@@@@@)"):
            assert text.count(place) == 1, (path.stem, place)


def test_a_template_that_wants_typed_parts_gets_the_file_in_its_text(bytes_vocabulary):
    assert render(chat_format(bytes_vocabulary, TYPED), with_files(user("AB"), 1)) == "user:A(@)B;"


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("text", [file_mark(0), file_mark(7), "<__media__>", file_mark(0)[0]])
def test_text_that_spells_a_mark_stays_text(bytes_vocabulary, text, special):
    chat = chat_format(bytes_vocabulary, TYPED, parse_special_in_chat=special)
    spelt = text.encode().decode("latin-1")
    assert render(chat, with_files(user(text + "#0;"), len(text))) == f"user:{spelt}(@)#0;;"


def test_a_mark_that_a_template_decodes_out_of_json_is_refused(bytes_vocabulary):
    chat = chat_format(bytes_vocabulary, "{{ messages[-1].content }}{{ (extra or '0') | from_json }}")
    with pytest.raises(RequestError, match="more files than the request has"):
        render(chat, with_files(user("A"), 0), template_kwargs={"extra": json.dumps(file_mark(0))})


def test_a_file_that_the_template_drops_is_refused_by_name(bytes_vocabulary):
    chat = chat_format(bytes_vocabulary, "{% for m in messages %}{{ m.content[:20] }}{% endfor %}")
    with pytest.raises(RequestError, match="left out by the chat template") as refusal:
        render(chat, with_files(user("A" * 30), 30))
    assert refusal.value.param == "the user's file"
