"""The stored files that one request names."""

from collections.abc import Callable
from typing import NamedTuple

from api.files.store import FileStore
from runtime.errors import Fault, RequestError
from runtime.media.errors import Unusable

_MISSING = "has a `file_id` that names no file of this key; it may have expired, or been deleted"


class Content(NamedTuple):
    """A file's bytes, and its labels, either of which may be empty."""

    data: bytes
    content_type: str = ""
    filename: str = ""


class StoredFiles:
    """Each is read once, and together they take at most `room` bytes. `charge` is told of those, and may raise."""

    def __init__(self, store: FileStore, owner: str, room: int, charge: Callable[[int], None]) -> None:
        self._store = store
        self._owner = owner
        self._room = room
        self._charge = charge
        self._size = 0
        self._found: dict[str, Content | str] = {}

    @property
    def named(self) -> bool:
        """Whether the request has named any."""
        return bool(self._found)

    async def load(self, id: str) -> None:
        if id in self._found:
            return
        try:
            self._found[id] = await self._read(id)
        except RequestError as error:
            if error.fault is not Fault.NOT_FOUND:
                raise
            self._found[id] = _MISSING

    def content(self, id: str) -> Content:
        """For a file that has been loaded. Raises Unusable."""
        if isinstance(found := self._found[id], str):
            raise Unusable(found)
        return found

    async def _read(self, id: str) -> Content | str:
        """Return the content, or why it cannot be had."""
        file = await self._store.get(self._owner, id)
        if self._size + file.size > self._room:
            return f"takes the request's stored files past the {self._room} bytes allowed by --max-body-size"
        self._size += file.size
        self._charge(file.size)
        return Content(await self._store.read(file), file.content_type, file.filename)
