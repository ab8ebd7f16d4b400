"""OpenAI's Files and Uploads APIs: what their requests ask for, and the objects that answer them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from api.dialects.wire import Json, page_of
from api.files.parts import PartedUpload
from api.files.records import LONGEST_LIFETIME, Selection, StoredFile

_BATCH_LIFETIME = 30 * 86400
_MOST_PARTS = 10_000

_Purpose = Literal["assistants", "batch", "fine-tune", "vision", "user_data", "evals"]
_Seconds = Annotated[int, Meta(ge=1, le=LONGEST_LIFETIME)]


class UploadForm(Struct):
    """The fields beside `file`."""

    purpose: _Purpose
    anchor: Literal["created_at"] = field(default="created_at", name="expires_after[anchor]")
    seconds: _Seconds | None = field(default=None, name="expires_after[seconds]")

    def lifetime(self) -> int | None:
        return self.seconds or _usual_lifetime(self.purpose)


class ExpiresAfter(Struct):
    seconds: _Seconds
    anchor: Literal["created_at"] = "created_at"


class CreateUploadBody(Struct):
    filename: str
    purpose: _Purpose
    bytes: Annotated[int, Meta(ge=0)]
    mime_type: str = ""
    expires_after: ExpiresAfter | None = None

    def lifetime(self) -> int | None:
        return self.expires_after.seconds if self.expires_after else _usual_lifetime(self.purpose)


class CompleteUploadBody(Struct):
    part_ids: Annotated[list[str], Meta(max_length=_MOST_PARTS)]
    md5: str | None = None


class ListQuery(Struct):
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 10_000
    order: Literal["asc", "desc"] = "desc"
    after: str | None = None
    purpose: str | None = None

    def selection(self) -> Selection:
        return Selection(limit=self.limit, newest_first=self.order == "desc", after=self.after, purpose=self.purpose)

    def page(self, files: list[StoredFile], has_more: bool) -> Json:
        return {"object": "list", **page_of(list(map(file_object, files)), has_more)}


def file_object(file: StoredFile) -> Json:
    return {
        "id": file.id,
        "object": "file",
        "bytes": file.size,
        "created_at": int(file.created),
        "expires_at": None if file.expires is None else int(file.expires),
        "filename": file.filename,
        "purpose": file.purpose,
        "status": "processed",
        "status_details": None,
    }


def deletion_object(file: StoredFile) -> Json:
    return {"id": file.id, "object": "file", "deleted": True}


def upload_object(upload: PartedUpload, status: str, file: StoredFile | None = None) -> Json:
    return {
        "id": upload.record.id,
        "object": "upload",
        "bytes": upload.plan.size,
        "created_at": int(upload.record.created),
        "expires_at": int(upload.record.expires or 0),
        "filename": upload.plan.filename,
        "purpose": upload.plan.purpose,
        "status": status,
        "file": file_object(file) if file else None,
    }


def part_object(upload: PartedUpload, part: StoredFile) -> Json:
    return {"id": part.id, "object": "upload.part", "created_at": int(part.created), "upload_id": upload.record.id}


def _usual_lifetime(purpose: str) -> int | None:
    return _BATCH_LIFETIME if purpose == "batch" else None
