"""What the user has just attached is used or refused, and what stands in the history never ends a conversation."""

import pytest

from runtime.errors import RequestError
from tests.dialects.routes import CHAT, MESSAGES, RESPONSES, chat_routes, refusal
from tests.support.echo import cue
from tests.support.projector import clip, data_url, encoded, picture

QUESTION = {"type": "text", "text": "What does it say?"}
OK = {"role": "assistant", "content": "ok"}
CSV = "city;count\nMalmö;3"


def user(*parts):
    return {"role": "user", "content": list(parts)}


def file(data, media_type="text/csv", **fields):
    return {"type": "file", "file": {"file_data": data_url(data, media_type), **fields}}


def document(data, media_type):
    return {"type": "document", "source": {"type": "base64", "media_type": media_type, "data": encoded(data)}}


def read(route, *history):
    return route.conversation(messages=list(history), input=list(history)).messages


ZIP = file(b"PK\3\4\0\0", "application/zip")
# Each with the cause that its refusal names, on a model that takes only text.
UNUSABLE = [
    ({"type": "input_file", "filename": "a.pdf"}, "no data, URL or `file_id`"),
    ({"type": "document", "source": {"type": "content", "content": [ZIP, QUESTION]}}, "is not text"),
    (ZIP, "is not text"),
    (file(CSV.encode("cp1252")), "encoding UTF-8"),
    (file(CSV.encode("utf-16")), "encoding UTF-8"),
    (file(b"a\0b\0"), "encoding UTF-8"),
    (file(b"a", "text/csv;charset=punycode"), "unknown encoding `punycode`"),
    (file(b"+2AA-", "text/csv;charset=utf-7"), "encoding utf-7"),
    ({"type": "video_url", "video_url": {"url": "AAAA"}}, "video input"),
    ({"type": "image_url", "image_url": {"url": data_url(picture("cat"))}}, "image input"),
    ({"type": "input_audio", "input_audio": {"data": encoded(clip("purr"))}}, "audio input"),
    ({"inline_data": {"mime_type": "application/pdf", "data": "A" * 400}}, "no `type`"),
    ({"type": "resource", "resource": {"blob": "A" * 400}}, "`resource`"),
]


@chat_routes
def test_a_new_attachment_that_cannot_be_used_is_refused_wherever_it_stands(route):
    for part, cause in UNUSABLE:
        for history in (
            [user(part, QUESTION)],
            [user(QUESTION, part)],
            [user(QUESTION), OK, user(QUESTION, part, QUESTION)],
            [user(QUESTION), OK, user(part), user(QUESTION)],
            [user(part, QUESTION), {"role": "assistant", "content": "It says"}],
            [{"role": "system", "content": [part]}, user(QUESTION)],
        ):
            with pytest.raises(RequestError, match=cause):
                read(route, *history)


@chat_routes
def test_an_old_attachment_or_a_tools_becomes_a_note(route):
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "read", "input": {}}]}
    for part, _ in UNUSABLE:
        assert " omitted: " in read(route, user(part, QUESTION), OK, user(QUESTION))[0].content
        result = {"type": "tool_result", "tool_use_id": "c", "content": [part]}
        assert " omitted: " in read(route, user(QUESTION), call, user(result))[-1].content


@chat_routes
def test_a_server_refuses_a_new_archive_and_answers_after_an_old_one(echo_server, route):
    new = [user(ZIP, QUESTION)]
    assert "[0].content[0]`): it is not text" in refusal(route.send(echo_server, messages=new, input=new))
    old = [*new, OK, {"role": "user", "content": cue("fine")}]
    assert route.say(echo_server, "", messages=old, input=old) == "fine"


def test_ollamas_new_picture_is_refused_before_a_question(echo_server):
    shown = {"role": "user", "content": "", "images": [encoded(picture("cat"))]}
    history = [shown, {"role": "user", "content": "What is it?"}]
    reply = echo_server.http.post("/api/chat", json={"model": "m", "messages": history})
    assert (reply.status_code, "image input" in reply.json()["error"]) == (400, True)


@pytest.mark.parametrize(
    ("encoding", "media_type"),
    [
        ("utf-8", "text/csv"),
        ("utf-8-sig", "text/csv"),
        ("utf-8-sig", "text/csv;charset=utf-8"),
        ("cp1252", "text/csv;charset=windows-1252"),
        ("cp1252", 'text/csv; charset="ISO-8859-1"'),
        ("utf-16", "text/csv;charset=UTF-16"),
        ("utf-8", "application/vnd.ms-excel"),
        ("utf-8", "application/octet-stream"),
        ("utf-8", "image/svg+xml"),
        ("utf-8", ""),
    ],
)
def test_a_text_file_gives_its_text_however_it_is_labelled(encoding, media_type):
    data = CSV.encode(encoding)
    assert read(CHAT, user(file(data, media_type)))[0].content == CSV
    assert read(MESSAGES, user(document(data, media_type)))[0].content == CSV


def test_a_text_file_can_be_bare_base64():
    part = {"type": "input_file", "filename": "a.csv", "file_data": encoded(CSV.encode()).rstrip("=")}
    assert read(RESPONSES, user(part))[0].content == f"Filename: a.csv\n{CSV}"
