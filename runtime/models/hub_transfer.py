"""Downloading one file from the hub, so that a download which was interrupted goes on where it stopped.

huggingface_hub discards an unfinished file. Its transfers can begin at any byte, though, and it only links a file whose
content is in the cache already. So the content of weights is put there first.
"""

import hashlib
import os
import re
from pathlib import Path
from typing import Any, BinaryIO

import huggingface_hub
from huggingface_hub import HfFileMetadata
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import WeakFileLock, build_hf_headers, tqdm  # type: ignore[attr-defined]
from huggingface_hub.utils._runtime import is_xet_available
from huggingface_hub.utils._xet import get_xet_session

from runtime.models.hub_cache import CachedRepo
from runtime.models.partial_files import removed_if_disk_fills

_WEIGHTS = (".gguf", ".safetensors")
_SHA256 = re.compile("[0-9a-f]{64}")


def download_file(hub: huggingface_hub.HfApi, repo: str, commit: str | None, name: str, progress: Any = None) -> Path:
    """Return the file's place in the cache. `progress` is a class like `tqdm`."""
    cached = CachedRepo(repo)
    where: dict[str, Any] = {"revision": commit, "cache_dir": cached.cache}
    if name.lower().endswith(_WEIGHTS) and not hub.hf_hub_download(repo, name, **where, dry_run=True).is_cached:
        url = huggingface_hub.hf_hub_url(repo, name, revision=commit, endpoint=hub.endpoint)
        file = hub.get_hf_file_metadata(url=url)
        # The hub names a large file by its hash. Without that, nothing would show that the two parts fit together.
        if file.etag and file.size and _SHA256.fullmatch(file.etag):
            _Transfer(name, url, file, build_hf_headers(token=hub.token), progress).into(cached, file.etag)
    return Path(hub.hf_hub_download(repo, name, **where, tqdm_class=progress))


class _Transfer:
    def __init__(self, name: str, url: str, file: HfFileMetadata, headers: dict[str, str], progress: Any) -> None:
        self._name = name
        self._url = url
        self._file = file
        self._headers = headers
        self._progress = progress

    def into(self, cached: CachedRepo, sha256: str) -> None:
        blob, unfinished, lock = cached.blob(sha256), cached.unfinished(self._name, sha256), cached.lock(sha256)
        for folder in blob.parent, lock.parent:
            folder.mkdir(parents=True, exist_ok=True)
        with WeakFileLock(lock):
            if blob.exists():
                return
            cached.remove_unfinished(self._name, keep=unfinished)
            with removed_if_disk_fills(unfinished), unfinished.open("a+b") as part:
                was_begun = part.tell() > 0
                self._finish(part)
                # A power cut can spoil a part, and where locks do not work another process can write into it.
                if part.tell() != self._file.size or (was_begun and _sha256_of(part) != sha256):
                    unfinished.unlink()
                    raise OSError(f"the unfinished download of {self._name} was damaged; try again")
                part.flush()
                os.fsync(part.fileno())
            unfinished.replace(blob)

    def _finish(self, part: BinaryIO) -> None:
        start, size = part.tell(), self._file.size or 0
        if start >= size:
            return
        if not (self._file.xet_file_data and is_xet_available()):
            shown = {"displayed_filename": self._name, "tqdm_class": self._progress}
            http_get(self._url, part, resume_size=start, headers=self._headers, expected_size=size, **shown)
            return
        # Not every platform has it.
        import hf_xet

        xet = self._file.xet_file_data
        # The library's session obeys HF_HUB_DISABLE_TELEMETRY, which one of our own would not.
        session = get_xet_session()  # type: ignore[no-untyped-call]
        source = session.new_download_stream_group(
            token_refresh_url=xet.refresh_route, token_refresh_headers=self._headers
        )
        bar = self._progress or tqdm
        with bar(desc=self._name, total=size, initial=start, unit="B", unit_scale=True, disable=None) as progress:
            for chunk in source.download_stream(hf_xet.XetFileInfo(xet.file_hash, size), start=start):
                part.write(chunk)
                progress.update(len(chunk))


def _sha256_of(file: Any) -> str:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()
