"""The store of files, in the states that a crash, a second server or a bad disk leaves it in."""

import contextlib
import errno
import os

import anyio
import pytest

from api.files import parts
from api.files.folder import FileFolder
from api.files.records import Selection, new_file_id
from api.files.store import FileStore
from runtime.errors import Fault, RequestError
from runtime.settings.schema import Limits

LABELS = {"filename": "a", "content_type": "text/plain", "purpose": "batch_output"}


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").write_bytes(b"results")
    return tmp_path / "source"


@pytest.fixture
def data(tmp_path):
    return tmp_path / "servers" / "one"


async def add(store, source, id=None, **options):
    return await store.add(source, id=id or new_file_id(), owner="ada", **LABELS, **options)


async def listed(store):
    return [file.id for file in await store.select("ada", Selection(limit=100))]


async def test_looking_creates_nothing(data):
    store = FileStore(str(data))
    assert (await store.find("ada", "x"), await listed(store), await store.used("ada")) == (None, [], 0)
    assert not data.exists()


@pytest.mark.parametrize("links", [True, False])
async def test_adding_a_file_again_changes_nothing(data, source, monkeypatch, links):
    def refuse(*_):
        raise OSError(errno.EPERM, "no hard links")

    if not links:
        monkeypatch.setattr(os, "link", refuse)
    store = FileStore(str(data))
    file = await add(store, source)
    await add(FileStore(str(data)), source, file.id)
    source.unlink()
    assert (await listed(store), await store.get("ada", file.id), await store.read(file)) == (
        [file.id],
        file,
        b"results",
    )


async def test_uploads_count_together_against_the_quota(data):
    store = FileStore(str(data))
    first, second = [await store.begin_upload("ada", max_size=9000, quota=10_000) for _ in range(2)]
    with contextlib.closing(second):
        with contextlib.closing(first):
            await first.write(bytes(6000))
            with pytest.raises(RequestError, match="--file-quota"):
                await second.write(bytes(6000))
        await second.write(bytes(6000))
        with pytest.raises(RequestError, match="--max-file-size"):
            await second.write(bytes(3001))


async def test_two_servers_cannot_pass_the_quota_together(data):
    uploads = [await FileStore(str(data)).begin_upload("ada", max_size=9000, quota=10_000) for _ in range(2)]
    for upload in uploads:
        await upload.write(bytes(6000))
    await uploads[0].finish(id=new_file_id(), **LABELS, lifetime=None)
    with pytest.raises(RequestError, match="--file-quota"):
        await uploads[1].finish(id=new_file_id(), **LABELS, lifetime=None)
    for upload in uploads:
        upload.close()


async def test_parts_leave_their_room_to_the_file_that_they_become(data):
    limits = Limits(file_quota=30_000)
    plan = parts.Plan(**LABELS, size=20_000, lifetime=None)
    upload = await parts.begin(FileStore(str(data)), "ada", plan, limits)
    with contextlib.closing(await upload.begin_part(limits)) as new:
        await new.write(bytes(20_000))
        part = await upload.finish_part(new)
    restarted = FileStore(str(data))
    await (await parts.find(restarted, "ada", upload.record.id)).complete([part.id], None, limits)
    assert await restarted.used("ada") == 20_000


async def test_leftovers_go_and_another_servers_upload_stays(data, source):
    store = FileStore(str(data))
    kept, half_deleted = await add(store, source), await add(store, source)
    store.path_of(half_deleted).unlink()
    for leftover in (data / "files" / new_file_id(), data / "files/incoming/cut"):
        leftover.write_bytes(b"left over")
    with contextlib.closing(await store.begin_upload("ada", max_size=100, quota=1 << 20)) as upload:
        await upload.write(b"arriving")
        with contextlib.closing(FileFolder(data)) as other:
            other.remove_leftovers()
        arrived = await upload.finish(id=new_file_id(), **LABELS, lifetime=None)
        assert {path.read_bytes() for path in (data / "files").rglob("*") if path.is_file()} == {
            b"results",
            b"arriving",
        }
    assert await listed(store) == [arrived.id, kept.id]


async def test_files_expire_in_the_folder_of_a_server_that_never_starts_again(data, source):
    stopped = FileStore(str(data))
    kept, expired = await add(stopped, source, lifetime=3600), await add(stopped, source, lifetime=-1)
    with anyio.fail_after(60):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(FileStore(str(data.with_name("two")), has_neighbours=True).sweep)
            while stopped.path_of(expired).exists():  # noqa: ASYNC110
                await anyio.sleep(0.01)
            tasks.cancel_scope.cancel()
    assert await stopped.read(kept) == b"results"


async def test_a_disk_that_fails_is_named(source):
    with pytest.raises(RequestError, match="store of files: Not a directory") as raised:
        await add(FileStore(str(source / "data")), source)
    assert raised.value.fault is Fault.UNAVAILABLE
