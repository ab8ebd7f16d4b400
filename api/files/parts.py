"""A file that arrives in parts, each in a request of its own.

The plan for it and its parts are stored as files are, under ids that no list shows. So they belong to their key, count
against its quota, expire, and outlive a restart. A part has its upload's id as its purpose.
"""

import contextlib
import hashlib
import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from api.files.records import Selection, StoredFile, new_file_id
from api.files.store import FileStore, NewFile
from runtime.errors import Fault, RequestError
from runtime.settings.schema import Limits

_UPLOAD = "upload_"
_PART = "part_"
_LIFETIME = 3600
_ALL = -1


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """The file that an upload is to become. Its id is chosen first, so that completing twice gives one file."""

    filename: str
    content_type: str
    purpose: str
    size: int
    lifetime: float | None
    file_id: str = msgspec.field(default_factory=new_file_id)


class PartedUpload(NamedTuple):
    """`record` is the stored plan."""

    store: FileStore
    record: StoredFile
    plan: Plan

    async def begin_part(self, limits: Limits) -> NewFile:
        return await self.store.begin_upload(self.record.owner, max_size=limits.max_file_size, quota=limits.file_quota)

    async def finish_part(self, part: NewFile) -> StoredFile:
        assert self.record.expires
        lifetime = self.record.expires - time.time()
        return await part.finish(id=new_file_id(_PART), purpose=self.record.id, lifetime=lifetime)

    async def complete(self, part_ids: Sequence[str], md5: str | None, limits: Limits) -> StoredFile:
        """Join these parts. If that is refused, the upload stays as it was."""
        plan, parts = self.plan, {part.id: part for part in await self._parts()}
        if unknown := [id for id in part_ids if id not in parts]:
            raise RequestError(f"The upload has no part `{unknown[0][:64]}`", param="part_ids")
        if (size := sum(parts[id].size for id in part_ids)) != plan.size:
            raise RequestError(f"The parts have {size} bytes, and the upload announced {plan.size}", param="part_ids")
        # The parts are about to go, so they leave their room to the file.
        quota = limits.file_quota + sum(each.counted for each in (self.record, *parts.values()))
        digest = hashlib.md5(usedforsecurity=False)
        with contextlib.closing(await self.store.begin_upload(self.record.owner, max_size=size, quota=quota)) as new:
            for id in part_ids:
                with contextlib.ExitStack() as opened:
                    async for chunk in await self.store.stream(parts[id], opened):
                        digest.update(chunk if md5 else b"")
                        await new.write(chunk)
            if md5 and md5.lower() != digest.hexdigest():
                raise RequestError(f"The parts have the MD5 {digest.hexdigest()}, and not the one given", param="md5")
            file = await new.finish(
                id=plan.file_id,
                filename=plan.filename,
                content_type=plan.content_type,
                purpose=plan.purpose,
                lifetime=plan.lifetime,
            )
        await self.remove()
        return file

    async def remove(self) -> None:
        await self.store.delete(self.record, *await self._parts())

    async def _parts(self) -> list[StoredFile]:
        return await self.store.select(self.record.owner, Selection(limit=_ALL, purpose=self.record.id, prefix=_PART))


async def begin(store: FileStore, owner: str, plan: Plan, limits: Limits) -> PartedUpload:
    """A file that would not fit is refused now, before it is sent."""
    new = await store.begin_upload(owner, max_size=limits.max_file_size, quota=limits.file_quota)
    with contextlib.closing(new):
        new.check_room(plan.size)
        await new.write(msgspec.json.encode(plan))
        record = await new.finish(id=new_file_id(_UPLOAD), purpose=plan.purpose, lifetime=_LIFETIME)
    return PartedUpload(store, record, plan)


async def find(store: FileStore, owner: str, id: str) -> PartedUpload:
    if not (record := await store.find(owner, id, _UPLOAD)):
        raise RequestError(f"No pending upload has the id `{id[:64]}`", param="upload_id", fault=Fault.NOT_FOUND)
    return PartedUpload(store, record, msgspec.json.decode(await store.read(record), type=Plan))
