"""The Files APIs, through the official SDKs and as curl uses them."""

import hashlib
import random
import socket
import time
from datetime import timedelta

import anthropic
import openai
import psutil
import pytest

from api.http.form import FormParser
from tests.dialects.routes import refusal
from tests.support.server import wait_for

MIB = 1 << 20
FORM = {"Content-Type": "multipart/form-data; boundary=b"}
HEAD = b'--b\r\nContent-Disposition: form-data; name="file"; filename="rows.jsonl"\r\n\r\n'
TAIL = b'\r\n--b\r\nContent-Disposition: form-data; name="purpose"\r\n\r\nbatch\r\n--b--\r\n'


def upload(gpt, content=b"text", name="notes.txt", purpose="user_data", **options):
    return gpt.files.create(file=(name, content), purpose=purpose, **options)


def mebibytes(count):
    block = random.Random(1).randbytes(MIB)
    return (number.to_bytes(4) + block[4:] for number in range(count))


def send(server, chunks):
    """With no Content-Length, and the purpose after the file."""
    return server.http.post(
        "/v1/files", content=(chunk for part in ([HEAD], chunks, [TAIL]) for chunk in part), headers=FORM
    )


def begin_upload(server, length, sent=b""):
    connection = socket.create_connection(("127.0.0.1", server.port))
    headers = f"Host: localhost\r\nAuthorization: Bearer ada\r\nContent-Type: {FORM['Content-Type']}\r\n"
    connection.sendall(f"POST /v1/files HTTP/1.1\r\n{headers}Content-Length: {length}\r\n\r\n".encode() + HEAD + sent)
    return connection


def incoming(folder):
    return list((folder / "data/files/incoming").iterdir())


def on_disk(folder, data):
    return any(data in path.read_bytes() for path in (folder / "data").rglob("*") if path.is_file())


def test_a_files_life_in_openais_api(gpt, folder):
    content = b"\xef\xbb\xbfa secret\r\n--\r\n\0\xff\r"
    file = upload(gpt, content, "Kündigung 解雇.txt")
    assert (file.filename, file.bytes, file.purpose, file.expires_at) == (
        "Kündigung 解雇.txt",
        len(content),
        "user_data",
        None,
    )
    assert gpt.files.retrieve(file.id) == gpt.files.wait_for_processing(file.id) == file
    assert list(gpt.files.list()) == [file]
    assert gpt.files.content(file.id).content == content
    assert (folder / "data/files" / file.id).stat().st_mode & 0o777 == 0o600
    wait_for(lambda: not incoming(folder))
    assert gpt.files.delete(file.id).deleted
    assert not on_disk(folder, b"a secret")
    assert not on_disk(folder, "Kündigung".encode())
    for ask in (gpt.files.retrieve, gpt.files.content, gpt.files.delete):
        with pytest.raises(openai.NotFoundError, match=file.id):
            ask(file.id)


@pytest.mark.parametrize("beta", [False, True])
def test_a_files_life_in_anthropics_api(claude, gpt, beta):
    files = claude.beta.files if beta else claude.files
    file = files.upload(
        file=("C:\\Users\\ada\\report.csv", b"a,b", "text/csv; charset=latin1"), expires_in_seconds=3600
    )
    assert (file.filename, file.mime_type, file.size_bytes) == ("report.csv", "text/csv", 3)
    assert file.expires_at - file.created_at == timedelta(hours=1)
    assert files.retrieve_metadata(file.id) == file
    assert files.download(file.id).read() == gpt.files.content(file.id).content == b"a,b"
    assert files.delete(file.id).type == "file_deleted"
    with pytest.raises(anthropic.NotFoundError) as raised:
        files.retrieve_metadata(file.id)
    assert (raised.value.body["type"], raised.value.body["error"]["type"]) == ("error", "not_found_error")


def test_a_file_without_a_name_or_content_is_stored(claude):
    file = claude.files.upload(file=("", b"", "application/pdf"))
    assert (file.filename, claude.files.download(file.id).read()) == ("unnamed.pdf", b"")


def test_lists_turn_pages_even_while_files_are_deleted(server, gpt, claude):
    ids = [upload(gpt, purpose="batch" if number == 2 else "vision").id for number in range(5)]

    def listed(files):
        return [file.id for file in files]

    assert listed(gpt.files.list(limit=2, order="asc")) == ids
    assert listed(gpt.files.list(limit=2)) == listed(claude.files.list(limit=2)) == ids[::-1]
    assert listed(gpt.files.list(purpose="batch")) == [ids[2]]
    assert listed(claude.files.list(ids=[ids[0], "file_other", ids[3]])) == [ids[3], ids[0]]
    assert listed(claude.files.list(limit=2, extra_query={"before_id": ids[1]})) == [ids[3], ids[2]]
    assert listed(claude.files.list(extra_query={"after_id": ids[2]})) == [ids[1], ids[0]]
    assert "not a file's id" in refusal(server.http.get("/v1/files?after=junk"))
    assert "`limit`" in refusal(server.http.get("/v1/files?limit=0"))
    assert [gpt.files.delete(file.id).id for file in gpt.files.list(limit=2)] == ids[::-1]


def test_a_file_belongs_to_its_key(server, gpt):
    file, bob = upload(gpt), gpt.with_options(api_key="bob")
    assert list(bob.files.list()) == []
    for ask in (bob.files.retrieve, bob.files.content, bob.files.delete):
        with pytest.raises(openai.NotFoundError):
            ask(file.id)
    with pytest.raises(openai.AuthenticationError):
        upload(gpt.with_options(api_key="nobody"))
    assert list(gpt.files.list()) == [file]


def test_a_file_expires(gpt):
    batch = upload(gpt, purpose="batch")
    assert batch.expires_at - batch.created_at == 30 * 86400
    brief = upload(gpt, expires_after={"anchor": "created_at", "seconds": 1})
    wait_for(lambda: list(gpt.files.list()) == [batch], every=0.2)
    assert time.time() >= brief.expires_at
    with pytest.raises(openai.NotFoundError):
        gpt.files.content(brief.id)


def test_a_file_can_be_uploaded_in_parts(gpt, folder):
    content = random.Random(2).randbytes(700_000)
    upload = gpt.uploads.upload_file_chunked(
        file=content,
        filename="big.bin",
        bytes=len(content),
        mime_type="text/plain",
        purpose="batch",
        part_size=300_000,
        md5=hashlib.md5(content).hexdigest(),
    )
    assert (upload.status, upload.file.filename, upload.file.purpose) == ("completed", "big.bin", "batch")
    assert list(gpt.files.list()) == [upload.file]
    assert gpt.files.content(upload.file.id).content == content
    gpt.files.delete(upload.file.id)
    wait_for(lambda: not incoming(folder))
    assert not on_disk(folder, content[:100])


def test_an_upload_in_parts_outlives_a_mistake_but_not_its_cancelling(gpt, folder):
    def create(size):
        return gpt.uploads.create(bytes=size, filename="a.txt", mime_type="text/plain", purpose="user_data").id

    id, other = create(11), create(11)
    second, first = (gpt.uploads.parts.create(id, data=data).id for data in (b"second", b"first"))
    foreign = gpt.uploads.parts.create(other, data=b"elsewhere").id
    assert list(gpt.files.list()) == []
    mistakes = {"announced 11": ([first], ""), "no part": ([foreign], ""), "MD5": ([first, second], "0" * 32)}
    for cause, (part_ids, md5) in mistakes.items():
        with pytest.raises(openai.BadRequestError, match=cause):
            gpt.uploads.complete(id, part_ids=part_ids, md5=md5)
    with pytest.raises(openai.NotFoundError):
        gpt.with_options(api_key="bob").uploads.cancel(id)
    with pytest.raises(openai.NotFoundError):
        gpt.files.content(first)
    assert gpt.files.content(gpt.uploads.complete(id, part_ids=[first, second]).file.id).content == b"firstsecond"
    assert gpt.uploads.cancel(other).status == "cancelled"
    wait_for(lambda: not incoming(folder))
    assert not on_disk(folder, b"elsewhere")
    with pytest.raises(openai.NotFoundError):
        gpt.uploads.parts.create(other, data=b"late")
    with pytest.raises(openai.BadRequestError, match="--max-file-size"):
        create(200 * MIB)


def test_a_page_is_never_shown_as_the_servers_own(server, gpt):
    file = gpt.files.create(file=('a";b.html', b"<script>", "text/html"), purpose="user_data")
    headers = server.http.get(f"/v1/files/{file.id}/content").headers
    assert (headers["Content-Type"], headers["X-Content-Type-Options"]) == ("application/octet-stream", "nosniff")
    assert headers["Content-Disposition"].startswith("attachment;")


def test_a_large_file_takes_no_memory_and_counts_against_the_quota(server, gpt, folder):
    front, sent, received = psutil.Process(server.process.pid), hashlib.sha256(), hashlib.sha256()
    sizes = [front.memory_info().rss]

    def measured(chunks, digest):
        for chunk in chunks:
            digest.update(chunk)
            sizes.append(front.memory_info().rss)
            yield chunk

    file = send(server, measured(mebibytes(140), sent)).json()
    assert (file["bytes"], file["purpose"]) == (140 * MIB, "batch")
    assert "--file-quota" in refusal(send(server, mebibytes(21)))
    assert upload(gpt.with_options(api_key="eve"), bytes(21 * MIB)).bytes == 21 * MIB
    with server.http.stream("GET", f"/v1/files/{file['id']}/content") as download:
        gpt.files.delete(file["id"])
        assert sum(map(len, measured(download.iter_bytes(MIB), received))) == 140 * MIB
    assert received.digest() == sent.digest()
    assert max(sizes) - sizes[0] < 24 * MIB
    assert send(server, mebibytes(21)).status_code == 200
    wait_for(lambda: not incoming(folder))


def test_a_file_that_is_too_large_is_refused_before_it_is_sent(server, gpt):
    with begin_upload(server, 200 * MIB) as connection, connection.makefile("rb") as reply:
        assert b" 400 " in reply.readline()
        connection.shutdown(socket.SHUT_WR)
        assert b"--max-file-size" in reply.read()


def test_an_upload_that_is_given_up_leaves_nothing(server, gpt, folder):
    with begin_upload(server, 9 * MIB, bytes(2 * MIB)):
        wait_for(lambda: any(path.stat().st_size for path in incoming(folder)))
    wait_for(lambda: not incoming(folder))
    assert list(gpt.files.list()) == []


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"files": {"file": b"a"}}, "`purpose`"),
        ({"files": {"file": b"a"}, "data": {"purpose": "batch_output"}}, "`purpose`"),
        ({"files": {"file": b"a"}, "data": {"purpose": "batch", "expires_after[seconds]": "soon"}}, "expires_after"),
        ({"files": {"file": b"a"}, "data": {"purpose": "vision", "expires_after.seconds": "60"}}, "after[seconds]"),
        ({"files": {"file": b"a"}, "data": {"purpose": "vision", "expires_in_seconds": "60"}}, "after[seconds]"),
        ({"files": {"file": (None, "rows.jsonl")}, "data": {"purpose": "batch"}}, "file=@PATH"),
        ({"files": [("file", b"a"), ("file", b"b")], "data": {"purpose": "batch"}}, "more than once"),
        ({"files": {"file": b"a", "other": bytes(2 * MIB)}}, "outside its field `file`"),
        ({"json": {"purpose": "batch"}}, "multipart/form-data"),
        ({"content": HEAD + b"cut sho", "headers": FORM}, "not a whole multipart form"),
        ({"content": HEAD.replace(b"rows", b"r\xf6ws") + TAIL, "headers": FORM}, "UTF-8"),
    ],
)
def test_a_bad_form_names_its_fault_and_stores_nothing(server, gpt, request_, cause):
    assert cause in refusal(server.http.post("/v1/files", **request_))
    assert list(gpt.files.list()) == []


@pytest.mark.parametrize("content", [b"", b"a", b"a\r", b"\n", b"--", b"a\r\n-", b"\r\n--\r\n", b"\r\n--c--\r\n"])
@pytest.mark.parametrize("tail", [TAIL, b"\r\n--b--\r\n", b"\r\n--b--"])
def test_any_split_of_a_form_gives_the_same_file(content, tail):
    form = HEAD + content + tail
    halves = ([form[:cut], form[cut:]] for cut in range(len(form)))
    for chunks in (*halves, [bytes([byte]) for byte in form]):
        parser = FormParser("b")
        slices = [*(each for chunk in chunks for each in parser.feed(chunk)), *parser.finish()]
        assert b"".join(data for part, data in slices if part.name == "file") == content, chunks


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_a_kill_keeps_the_files_and_nothing_else(serve, echo_model, tmp_path, loop):
    flags = "-m", echo_model, "--loop", loop, "--api-key", "ada"
    first = serve(*flags)
    first.http.headers["Authorization"] = "Bearer ada"
    front = psutil.Process(first.process.pid)
    sizes = [front.memory_info().rss]
    kept = send(first, (sizes.append(front.memory_info().rss) or chunk for chunk in mebibytes(500))).json()
    assert max(sizes) - sizes[0] < 24 * MIB
    form = {"purpose": "vision", "expires_after[seconds]": 1}
    brief = first.http.post("/v1/files", files={"file": b"brief"}, data=form).json()
    with begin_upload(first, 9 * MIB, bytes(2 * MIB)):
        wait_for(lambda: time.time() > brief["expires_at"] + 1 and incoming(tmp_path))
        first.process.kill()
    second = serve(*flags)
    second.http.headers["Authorization"] = "Bearer ada"
    assert second.get("/v1/files")["data"] == [kept]
    wait_for(lambda: [path.name for path in (tmp_path / "data/files").rglob("*") if path.is_file()] == [kept["id"]])
    assert second.http.delete(f"/v1/files/{kept['id']}").status_code == 200
