"""Anthropic's Files API: what an upload and a list ask for, and the objects that answer them."""

from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta, Struct, field

from api.dialects.wire import Json, page_of
from api.files.records import LONGEST_LIFETIME, Selection, StoredFile
from runtime.errors import RequestError

_PAGE = "page_"
_MOST_IDS = 100


class UploadForm(Struct):
    """The fields beside `file`."""

    expires_in_seconds: Annotated[int, Meta(ge=1, le=LONGEST_LIFETIME)] | None = None

    @property
    def purpose(self) -> str:
        """What OpenAI's API shows for the file."""
        return "user_data"

    def lifetime(self) -> int | None:
        return self.expires_in_seconds


class ListQuery(Struct):
    """Newer SDKs turn pages with `page`, and older ones with `after_id` or `before_id`."""

    limit: Annotated[int, Meta(ge=1, le=1000)] = 20
    page_token: str | None = field(default=None, name="page")
    after_id: str | None = None
    before_id: str | None = None
    ids: Annotated[frozenset[str], Meta(max_length=_MOST_IDS)] | None = None
    scope_id: str | None = None

    def selection(self) -> Selection:
        if sum(map(bool, (self.page_token, self.after_id, self.before_id, self.ids))) > 1:
            raise RequestError("Give only one of `page`, `after_id`, `before_id` and `ids`")
        if self.scope_id:
            # No file here belongs to a scope.
            return Selection(limit=self.limit, ids=())
        if self.ids:
            return Selection(limit=_MOST_IDS, ids=tuple(self.ids))
        if self.before_id:
            return Selection(limit=self.limit, after=self.before_id, newest_first=False)
        return Selection(
            limit=self.limit, after=self.page_token.removeprefix(_PAGE) if self.page_token else self.after_id
        )

    def page(self, files: list[StoredFile], has_more: bool) -> Json:
        if self.before_id:
            files = files[::-1]
        next_page = _PAGE + files[-1].id if has_more and not self.before_id else None
        return {**page_of(list(map(file_object, files)), has_more), "next_page": next_page}


def file_object(file: StoredFile) -> Json:
    return {
        "id": file.id,
        "type": "file",
        "filename": file.filename,
        "mime_type": file.content_type.partition(";")[0],
        "size_bytes": file.size,
        "created_at": datetime.fromtimestamp(file.created, UTC),
        "expires_at": None if file.expires is None else datetime.fromtimestamp(file.expires, UTC),
        "downloadable": True,
    }


def deletion_object(file: StoredFile) -> Json:
    return {"id": file.id, "type": "file_deleted"}
