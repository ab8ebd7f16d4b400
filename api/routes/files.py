"""OpenAI's and Anthropic's Files APIs, and OpenAI's uploads in parts.

The two share their paths and their files, and a header tells them apart.
"""

import contextlib
import mimetypes
import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote

from msgspec.structs import replace
from quart import Blueprint, Response, request

from api.dialects.documents import media_type_of
from api.dialects.messages import files as anthropic
from api.dialects.openai import files as openai
from api.dialects.wire import Json, typed
from api.files import parts
from api.files.records import StoredFile, is_file_id, new_file_id
from api.files.store import NewFile
from api.http.body import read_json
from api.http.context import current
from api.http.form import FileHeader, stream_form
from api.http.replies import json_response
from runtime.errors import RequestError

blueprint = Blueprint("files", __name__)

_LONGEST_FILENAME = 500
# More than this of a body's Content-Length is certain to be the file, and not the form around it.
_FORM_BYTES = 1 << 20


class _Dialect(NamedTuple):
    upload: type[openai.UploadForm] | type[anthropic.UploadForm]
    query: type[openai.ListQuery] | type[anthropic.ListQuery]
    file_object: Callable[[StoredFile], Json]
    deletion_object: Callable[[StoredFile], Json]


_OPENAI = _Dialect(openai.UploadForm, openai.ListQuery, openai.file_object, openai.deletion_object)
_ANTHROPIC = _Dialect(anthropic.UploadForm, anthropic.ListQuery, anthropic.file_object, anthropic.deletion_object)


@blueprint.post("/v1/files")
async def create_file() -> Response:
    call, dialect = current(), _dialect()
    limits = call.settings.limits
    new = await call.files.begin_upload(call.key.owner, max_size=limits.max_file_size, quota=limits.file_quota)
    header, fields = await _receive("file", new)
    _check_expiry_names(fields, dialect)
    form = typed(fields, dialect.upload)
    filename, content_type = _labels(header)
    file = await new.finish(
        id=new_file_id(), filename=filename, content_type=content_type, purpose=form.purpose, lifetime=form.lifetime()
    )
    return json_response(dialect.file_object(file))


@blueprint.get("/v1/files")
async def list_files() -> Response:
    given: Json = {name: value for name, value in request.args.items() if value}
    if ids := request.args.getlist("ids[]") + request.args.getlist("ids"):
        given["ids"] = ids
    query: openai.ListQuery | anthropic.ListQuery = typed(given, _dialect().query)
    selection = query.selection()
    if selection.after and not is_file_id(selection.after):
        raise RequestError(f"A list cannot begin at `{selection.after[:64]}`, which is not a file's id")
    call = current()
    files = await call.files.select(call.key.owner, replace(selection, limit=selection.limit + 1))
    return json_response(query.page(files[: selection.limit], has_more=len(files) > selection.limit))


@blueprint.get("/v1/files/<id>")
async def retrieve(id: str) -> Response:
    return json_response(_dialect().file_object(await _file(id)))


@blueprint.get("/v1/files/<id>/content")
async def download(id: str) -> Response:
    """Always as an attachment: a browser that showed an uploaded page would run its scripts as the server's own."""
    call, file = current(), await _file(id)
    headers = {
        "Content-Length": str(file.size),
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.filename, safe='')}",
        "X-Content-Type-Options": "nosniff",
    }
    return Response(await call.files.stream(file, call.holds), content_type="application/octet-stream", headers=headers)


@blueprint.delete("/v1/files/<id>")
async def delete(id: str) -> Response:
    file = await _file(id)
    await current().files.delete(file)
    return json_response(_dialect().deletion_object(file))


@blueprint.post("/v1/uploads")
async def create_upload() -> Response:
    call, body = current(), typed(await read_json(), openai.CreateUploadBody)
    filename, content_type = _labels(FileHeader(body.filename, body.mime_type))
    plan = parts.Plan(
        filename=filename, content_type=content_type, purpose=body.purpose, size=body.bytes, lifetime=body.lifetime()
    )
    upload = await parts.begin(call.files, call.key.owner, plan, call.settings.limits)
    return json_response(openai.upload_object(upload, "pending"))


@blueprint.post("/v1/uploads/<id>/parts")
async def add_part(id: str) -> Response:
    upload = await _upload(id)
    new = await upload.begin_part(current().settings.limits)
    await _receive("data", new)
    return json_response(openai.part_object(upload, await upload.finish_part(new)))


@blueprint.post("/v1/uploads/<id>/complete")
async def complete_upload(id: str) -> Response:
    body = typed(await read_json(), openai.CompleteUploadBody)
    upload = await _upload(id)
    file = await upload.complete(body.part_ids, body.md5, current().settings.limits)
    return json_response(openai.upload_object(upload, "completed", file))


@blueprint.post("/v1/uploads/<id>/cancel")
async def cancel_upload(id: str) -> Response:
    upload = await _upload(id)
    await upload.remove()
    return json_response(openai.upload_object(upload, "cancelled"))


async def _receive(field: str, new: NewFile) -> tuple[FileHeader, Json]:
    """Write the form's file to `new`, which is closed when the request ends. Return the rest of the form."""
    current().holds.enter_context(contextlib.closing(new))
    new.check_room(max((request.content_length or 0) - _FORM_BYTES, 0))
    return await stream_form(field, new.write)


def _check_expiry_names(fields: Json, dialect: _Dialect) -> None:
    """Some SDKs misspell the expiry. If that were ignored, the file would be kept for ever."""
    known = [name for name in dialect.upload.__struct_encode_fields__ if name.startswith("expires")]
    for name in fields:
        if name.startswith("expires") and name not in known:
            spelling = " and ".join(f"`{each}`" for each in known)
            raise RequestError(f"The form has `{name[:64]}`; give the expiry as {spelling}", param=name[:64])


async def _upload(id: str) -> parts.PartedUpload:
    call = current()
    return await parts.find(call.files, call.key.owner, id)


def _dialect() -> _Dialect:
    return _ANTHROPIC if "Anthropic-Version" in request.headers else _OPENAI


async def _file(id: str) -> StoredFile:
    call = current()
    return await call.files.get(call.key.owner, id, "file_id")


def _labels(header: FileHeader) -> tuple[str, str]:
    """Return the name and the content type under which a file is stored. Some clients send a whole path."""
    filename = re.split(r"[/\\]", header.filename)[-1]
    if len(filename) > _LONGEST_FILENAME:
        raise RequestError(f"The file's name is over {_LONGEST_FILENAME} characters", param="file")
    media_type, charset = media_type_of(header.content_type, filename)
    filename = filename or "unnamed" + (mimetypes.guess_extension(media_type) or "")
    content_type = media_type or "application/octet-stream"
    return filename, f"{content_type}; charset={charset}" if charset else content_type
