"""Download a GGUF that the operator has named by its URL. One that was interrupted goes on if its server allows."""

import contextlib
import fcntl
import glob
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import httpx2
import xxhash
from huggingface_hub import constants

from runtime.errors import StartupError
from runtime.models.orders import Download
from runtime.models.partial_files import remove_if_abandoned, removed_if_disk_fills

_SILENCE_TIMEOUT = 30
# Sends the request with these further headers.
_Get = Callable[[dict[str, str]], httpx2.Response]


def download(order: Download) -> Path:
    """The file appears only once it is whole. Errors do not quote the URL, which may hold a signature."""
    path = Path(order.path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # The token is for the hub alone. httpx drops it when a redirect leads elsewhere.
    on_hub = order.token and order.url.startswith(f"{constants.ENDPOINT}/")
    headers = {"Authorization": f"Bearer {order.token}"} if on_hub else {}

    def get(further: dict[str, str]) -> httpx2.Response:
        all_headers = headers | further | {"Accept-Encoding": "identity"}
        request = httpx2.stream("GET", order.url, headers=all_headers, follow_redirects=True, timeout=_SILENCE_TIMEOUT)
        if not (reply := replies.enter_context(request)).is_success:
            raise StartupError(f"its server answered HTTP {reply.status_code}")
        return reply

    try:
        with contextlib.ExitStack() as replies:
            _save(get, path)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise StartupError(str(error) or type(error).__name__) from error
    return path


def _save(get: _Get, path: Path) -> None:
    reply = get({})
    version = _version(reply)
    draft = path.with_name(f"{path.name}.{version or uuid.uuid4().hex}.tmp")
    for earlier in path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 32}.tmp"):
        if earlier != draft:
            remove_if_abandoned(earlier, lock=earlier)
    try:
        with removed_if_disk_fills(draft), draft.open("a+b") as file:
            # Some file systems have no locks.
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
            if path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat()):
                # The download that held the lock has finished it.
                return
            file.writelines(_rest(get, reply, file).iter_bytes())
            file.flush()
            if problem := _problem(file, reply if version else None):
                draft.unlink()
                raise StartupError(problem)
            os.fsync(file.fileno())
            draft.replace(path)
    finally:
        if not version:
            draft.unlink(missing_ok=True)


def _version(reply: httpx2.Response) -> str | None:
    """Return a name for exactly this content, or None if a later request could not ask for the rest of it."""
    etag, size = reply.headers.get("ETag", ""), reply.headers.get("Content-Length", "")
    if not etag.startswith('"') or not size.isdecimal() or "Content-Encoding" in reply.headers:
        return None
    # An ETag tells only one address's contents apart. The query is left out, since a signature changes.
    first = (*reply.history, reply)[0]
    return xxhash.xxh3_128_hexdigest(f"{first.url.copy_with(query=None)} {etag} {size}".encode())


def _rest(get: _Get, whole: httpx2.Response, file: BinaryIO) -> httpx2.Response:
    """Return the reply whose body follows what the file holds."""
    if not (held := file.seek(0, os.SEEK_END)):
        return whole
    whole.close()
    # The last byte is asked for even if it is there, since a range cannot be empty.
    start = min(held, int(whole.headers["Content-Length"]) - 1)
    reply = get({"Range": f"bytes={start}-", "If-Range": whole.headers["ETag"]})
    if reply.headers.get("ETag") != whole.headers["ETag"]:
        # Some servers give a range no ETag, and every later attempt would end here too.
        file.truncate(0)
        raise StartupError("it changed on its server just now; try again")
    file.truncate(start if reply.status_code == 206 else 0)
    return reply


def _problem(file: BinaryIO, whole: httpx2.Response | None) -> str | None:
    if whole and os.fstat(file.fileno()).st_size != int(whole.headers["Content-Length"]):
        return "its unfinished download was damaged; try again"
    if os.pread(file.fileno(), 4, 0) != b"GGUF":
        return "it is not a GGUF file; on Hugging Face, use the link with /resolve/, not /blob/"
    return None
