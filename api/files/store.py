"""Stored files as the event loop uses them. No content is held in memory, and a disk that hangs holds up only files."""

import contextlib
import os
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path
from typing import BinaryIO

import anyio

from api.files.disk_store import DiskStore
from api.files.folder import INDEX_NAME, FileFolder, check_quota, flush_to_disk
from api.files.records import FILE_PREFIX, Selection, StoredFile
from runtime.errors import Fault, RequestError

_CHUNK_BYTES = 256 << 10
_EXPIRY_SECONDS = 60
_TIDY_SECONDS = 3600


class FileStore(DiskStore[FileFolder]):
    contents = "files"
    index_name = INDEX_NAME
    abandons_work = True

    def __init__(self, folder: str, *, has_neighbours: bool = False) -> None:
        super().__init__(folder, has_neighbours=has_neighbours)
        # The bytes of each owner's uploads that have not ended.
        self.arriving: Counter[str] = Counter()

    async def find(self, owner: str, id: str, prefix: str = FILE_PREFIX) -> StoredFile | None:
        """Another owner's file, or one that has expired, is not found."""
        return await self.look(lambda folder: folder.find(owner, id)) if id.startswith(prefix) else None

    async def get(self, owner: str, id: str, param: str | None = None) -> StoredFile:
        if file := await self.find(owner, id):
            return file
        raise _not_found(id, param)

    async def select(self, owner: str, selection: Selection) -> list[StoredFile]:
        return await self.look(lambda folder: folder.select(owner, selection)) or []

    async def used(self, owner: str) -> int:
        """Return the bytes that count against the owner's quota."""
        return await self.look(lambda folder: folder.used(owner)) or 0

    async def sizes(self) -> dict[str, int]:
        """Return the bytes of each owner that has any files."""
        return await self.look(FileFolder.sizes) or {}

    def path_of(self, file: StoredFile) -> Path:
        """Its content never changes, but may be deleted at any moment. To keep it, open it or link to it."""
        assert self._index
        return self._index.path_of(file)

    async def read(self, file: StoredFile) -> bytes:
        return await self.in_thread(lambda: self._whole(file))

    async def stream(self, file: StoredFile, holds: contextlib.ExitStack) -> AsyncIterator[bytes]:
        """Return the content in chunks. It can be read to its end until `holds` is closed, even if it is deleted."""
        content = holds.enter_context(await self.in_thread(lambda: self._open(file)))

        async def chunks() -> AsyncIterator[bytes]:
            while chunk := await self.in_thread(lambda: content.read(_CHUNK_BYTES)):
                yield chunk

        return chunks()

    async def begin_upload(self, owner: str, *, max_size: int, quota: int) -> "NewFile":
        """The caller closes what this returns, whether or not it has been finished."""
        if not quota:
            raise RequestError("The server takes no uploads, since its --file-quota is 0", param="file")
        used = await self.used(owner)
        content = await self.change(FileFolder.begin_upload)
        return NewFile(self, owner, content, max_size=max_size, quota=quota, used=used)

    async def add(
        self,
        source: Path,
        *,
        id: str,
        owner: str,
        filename: str,
        content_type: str,
        purpose: str,
        lifetime: float | None = None,
        quota: int | None = None,
    ) -> StoredFile:
        """Store the file at `source`, which the caller then removes, and never changes.

        `id` is from `new_file_id`. Adding one again changes nothing, so this can be repeated after a crash.
        """
        await self.in_thread(lambda: flush_to_disk(source))
        created = time.time()
        file = StoredFile(
            id=id,
            owner=owner,
            filename=filename,
            content_type=content_type,
            purpose=purpose,
            size=await self.in_thread(lambda: source.stat().st_size),
            created=created,
            expires=None if lifetime is None else created + lifetime,
        )
        await self.change(lambda folder: folder.add(file, source, quota))
        return file

    async def delete(self, *files: StoredFile) -> None:
        await self.change(lambda folder: folder.delete(files))

    async def delete_all(self, owner: str) -> None:
        await self.look(lambda folder: folder.delete_all(owner))

    async def sweep(self) -> None:
        """Keep removing what has expired, and what a crash has left."""
        while True:
            with contextlib.suppress(RequestError):
                await self.look(FileFolder.remove_leftovers)
                await self._sweep_neighbours(_sweep_neighbour)
            for _ in range(_TIDY_SECONDS // _EXPIRY_SECONDS):
                with contextlib.suppress(RequestError):
                    await self.look(FileFolder.remove_expired)
                await anyio.sleep(_EXPIRY_SECONDS)

    def _open_index(self, folder: Path) -> FileFolder:
        return FileFolder(folder)

    def _open(self, file: StoredFile) -> BinaryIO:
        try:
            return self.path_of(file).open("rb")
        except FileNotFoundError:
            raise _not_found(file.id, None) from None

    def _whole(self, file: StoredFile) -> bytes:
        with self._open(file) as content:
            return content.read()


class NewFile:
    """An upload on its way to the disk. Its bytes count against the quota as they come, with the owner's others."""

    def __init__(self, store: FileStore, owner: str, content: BinaryIO, *, max_size: int, quota: int, used: int):
        self._store = store
        self._owner = owner
        self._content = content
        self._max_size = max_size
        self._quota = quota
        self._used = used
        self._size = 0

    def check_room(self, count: int) -> None:
        """Raises RequestError unless this many more bytes fit."""
        if self._size + count > self._max_size:
            raise RequestError(f"The file is over {self._max_size} bytes; raise --max-file-size", param="file")
        check_quota(self._used + self._store.arriving[self._owner] + count, self._quota)

    async def write(self, data: bytes) -> None:
        self.check_room(len(data))
        self._size += len(data)
        self._store.arriving[self._owner] += len(data)
        await self._store.in_thread(lambda: self._content.write(data))

    async def finish(
        self, *, id: str, purpose: str, lifetime: float | None, filename: str = "", content_type: str = ""
    ) -> StoredFile:
        await self._store.in_thread(self._content.flush)
        return await self._store.add(
            Path(self._content.name),
            id=id,
            owner=self._owner,
            filename=filename,
            content_type=content_type,
            purpose=purpose,
            lifetime=lifetime,
            quota=self._quota,
        )

    def close(self) -> None:
        """This may not wait, since it runs while a request is being cancelled, and removing a large file is slow."""
        self._store.arriving[self._owner] -= self._size
        threading.Thread(target=self._remove, daemon=True).start()

    def _remove(self) -> None:
        with contextlib.suppress(OSError), self._content:
            os.unlink(self._content.name)


def _sweep_neighbour(folder: FileFolder, _: Path) -> None:
    folder.remove_expired()
    folder.remove_leftovers()


def _not_found(id: str, param: str | None) -> RequestError:
    return RequestError(f"No file has the id `{id[:64]}`", param=param, fault=Fault.NOT_FOUND)
