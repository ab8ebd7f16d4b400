"""A PDF as a model gets it: each page's text, and a picture of each page that has none."""

import hashlib
import re
import sys
from collections.abc import Sequence
from typing import Self, TypeVar

import anyio.to_thread

from actors.front.models.loaded import LoadedModel
from runtime.errors import Fault, RequestError
from runtime.media.errors import Unusable
from runtime.request.media import Media, Piece
from runtime.request.tasks import DrawPages, Page, ReadPdf, Task

_T = TypeVar("_T")
_PAGE_BYTES = 64
_MOST_PICTURE_BYTES = 128 << 20
_NOT_LETTERS = re.compile(r"[\W\d]")
UNSEEN = "the model cannot see, and this page is a scan or a drawing"


class Pdf:
    """The workers read and draw it once, and what is wrong with it is found once too. Its methods raise Unusable."""

    def __init__(self, data: bytes, key: tuple[str, str, bytes], model: LoadedModel) -> None:
        self._data = data
        self._key = key
        self._workers = model.workers
        self._settings = model.settings.media

    @classmethod
    async def of(cls, data: bytes, model: LoadedModel, tenant: str, salt: str) -> Self:
        """Those who share no cache share no PDFs, since a quick answer would show that another had sent it."""
        digest = await anyio.to_thread.run_sync(hashlib.sha256, data)
        return cls(data, (tenant, salt, digest.digest()), model)

    async def pages(self) -> list[Page]:
        task = ReadPdf(self._data, self._settings.max_pdf_pages)
        key = ReadPdf, self._key, task.max_pages
        return _usable(await self._workers.results.once(key, lambda: self._run(task), _size))

    async def pictures(self, pages: Sequence[Page]) -> list[bytes]:
        """Return one for each pictorial page."""
        indices = tuple(index for index, page in enumerate(pages) if page.pictorial)
        if len(indices) > (most := self._settings.max_media):
            raise Unusable(
                f"has {len(indices)} pages without text; a maximum of {most} PDF pages can be pictures (--max-media)"
            )
        return _usable(await self._workers.results.once((DrawPages, self._key), lambda: self._draw(indices), _size))

    async def _draw(self, indices: tuple[int, ...]) -> list[bytes] | Unusable:
        """A task draws only a few pages, so each page has the workers' budget to itself, as any picture has."""
        pictures: list[bytes] = []
        while len(pictures) < len(indices):
            drawn = await self._run(DrawPages(self._data, indices[len(pictures) :]))
            if isinstance(drawn, Unusable):
                return drawn
            pictures += drawn
            if _size(pictures) > _MOST_PICTURE_BYTES:
                return Unusable(f"has pages that take over {_MOST_PICTURE_BYTES >> 20} MiB as pictures; send fewer")
        return pictures

    async def _run(self, task: Task[_T]) -> _T | Unusable:
        """Return a fault of the file's, so that it is remembered. One that is past the budget would be so again."""
        try:
            return await self._workers.run(task)
        except RequestError as error:
            if error.fault is not Fault.INVALID:
                raise
            return Unusable(error.message if error.param else f"cannot be used: {error.message}")


def is_scan(pages: Sequence[Page]) -> bool:
    """Whether most of the document could only be read from pictures.

    A stamp, such as a scanner's name or a page's number, has the same words on every page. Slides with a picture
    behind each title do not.
    """
    stamps = [_NOT_LETTERS.sub("", page.text) for page in pages if page.pictorial]
    unread = len(stamps) if len(set(filter(None, stamps))) <= 1 else stamps.count("")
    return unread > sum(page.pictorial or bool(page.text) for page in pages) / 2


def pieces(pages: Sequence[Page], pictures: Sequence[bytes], part: str) -> list[Piece]:
    """Without `pictures`, a note stands for each."""
    result: list[Piece] = []
    remaining = iter(pictures)
    for number, page in enumerate(pages, 1):
        result += f"[Page {number} of {len(pages)}]", page.text
        if page.pictorial:
            result.append(Media("image", next(remaining), part) if pictures else f"[image omitted: {UNSEEN}]")
    return result


def _usable(result: _T | Unusable) -> _T:
    """Raises a copy: the one that is remembered would keep its traceback, and with that the request."""
    if isinstance(result, Unusable):
        raise Unusable(*result.args)
    return result


def _size(result: list[Page] | list[bytes] | Unusable) -> int:
    if isinstance(result, Unusable):
        return 0
    return sum(_PAGE_BYTES + sys.getsizeof(each.text if isinstance(each, Page) else each) for each in result)
