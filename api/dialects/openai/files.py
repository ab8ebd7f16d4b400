"""OpenAI's Files API: what an upload and a list ask for, and the objects that answer them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from api.dialects.wire import Json
from api.files.records import LONGEST_LIFETIME, Selection, StoredFile

_BATCH_LIFETIME = 30 * 86400


class UploadForm(Struct):
    """The fields beside `file`."""

    purpose: Literal["assistants", "batch", "fine-tune", "vision", "user_data", "evals"]
    anchor: Literal["created_at"] = field(default="created_at", name="expires_after[anchor]")
    seconds: Annotated[int, Meta(ge=1, le=LONGEST_LIFETIME)] | None = field(default=None, name="expires_after[seconds]")

    def lifetime(self) -> int | None:
        return self.seconds or (_BATCH_LIFETIME if self.purpose == "batch" else None)


class ListQuery(Struct):
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 10_000
    order: Literal["asc", "desc"] = "desc"
    after: str | None = None
    purpose: str | None = None

    def selection(self) -> Selection:
        return Selection(limit=self.limit, newest_first=self.order == "desc", after=self.after, purpose=self.purpose)

    def page(self, files: list[StoredFile], has_more: bool) -> Json:
        return {
            "object": "list",
            "data": list(map(file_object, files)),
            "first_id": files[0].id if files else None,
            "last_id": files[-1].id if files else None,
            "has_more": has_more,
        }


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
