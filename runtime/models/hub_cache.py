"""The cache of hub downloads that slotwise shares with `hf` and llama-server.

Each repository has a folder. In it, `snapshots/COMMIT` links to the files that were downloaded of that commit, and
`refs/main` names the current one. llama-server sees no other snapshot, and `hf cache prune` deletes the others.
"""

import hashlib
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from runtime.models.partial_files import remove_if_abandoned
from runtime.models.store import write_atomically

# In llama-server's order. `hf` has the same, without the first.
_FOLDER_VARIABLES = {
    "LLAMA_CACHE": "",
    "HF_HUB_CACHE": "",
    "HUGGINGFACE_HUB_CACHE": "",
    "HF_HOME": "hub",
    "XDG_CACHE_HOME": "huggingface/hub",
}


def hub_cache_folder(environment: Mapping[str, str]) -> Path:
    folders = (Path(environment[name], rest) for name, rest in _FOLDER_VARIABLES.items() if environment.get(name))
    return Path(os.path.expandvars(os.path.expanduser(next(folders, "~/.cache/huggingface/hub")))).absolute()


@dataclass(frozen=True)
class HubSnapshot:
    folder: Path
    files: frozenset[str]


class CachedRepo:
    def __init__(self, repo: str) -> None:
        self.cache = hub_cache_folder(os.environ)
        folder = self.cache / f"models--{repo.replace('/', '--')}"
        self._blobs = folder / "blobs"
        self._locks = self.cache / ".locks" / folder.name
        self._snapshots = folder / "snapshots"
        self._main = folder / "refs" / "main"
        self._listing = folder / "slotwise-listing.json"

    def snapshots(self) -> list[HubSnapshot]:
        """The current one first, then the others from the newest.

        huggingface_hub's own scan hides a whole repository for one broken link, or for the ref that llama-server
        leaves when a download fails.
        """
        current = self._current()
        folders = sorted(self._snapshots.glob("*/"), key=lambda f: (f.name != current, -f.stat().st_mtime_ns))
        return [
            HubSnapshot(folder, frozenset(f.relative_to(folder).as_posix() for f in folder.rglob("*") if f.is_file()))
            for folder in folders
        ]

    def snapshot_folder(self, commit: str) -> Path:
        return self._snapshots / commit

    def remove(self, files: Collection[Path]) -> None:
        """Remove these links, and the content of each unless another link leads to it."""
        blobs = {file.resolve() for file in files}
        for file in files:
            file.unlink(missing_ok=True)
        for blob in blobs - {link.resolve() for link in self._snapshots.rglob("*")}:
            if blob.is_relative_to(self.cache.resolve()):
                blob.unlink(missing_ok=True)

    def blob(self, etag: str) -> Path:
        return self._blobs / etag

    def lock(self, etag: str) -> Path:
        """The file that slotwise and huggingface_hub lock while they download this content."""
        return self._locks / f"{etag}.lock"

    def unfinished(self, name: str, etag: str) -> Path:
        """Where a file's download is kept until it is whole. `hf cache prune` removes it, by its suffix."""
        return self._blobs / f"{etag}-{hashlib.sha256(name.encode()).hexdigest()[:16]}.incomplete"

    def remove_unfinished(self, name: str, keep: Path | None = None) -> None:
        """Remove what has been downloaded of any version of a file, unless its download is running."""
        for file in self._blobs.glob(self.unfinished(name, "*").name):
            if file != keep:
                remove_if_abandoned(file, self.lock(file.name.partition("-")[0]))

    def remove_abandoned_downloads(self) -> None:
        """huggingface_hub names each attempt ETAG.RANDOM.incomplete, and never reads or removes a killed one."""
        for file in self._blobs.glob("*.*.incomplete"):
            etag = file.name.rsplit(".", 2)[0]
            remove_if_abandoned(file, self.lock(etag))

    def snapshot_of(self, file: Path) -> HubSnapshot | None:
        return next((snapshot for snapshot in self.snapshots() if file.is_relative_to(snapshot.folder)), None)

    def listing(self) -> list[str]:
        """All files that the hub had at the last pull, downloaded or not. Empty if slotwise made none."""
        try:
            return msgspec.json.decode(self._listing.read_bytes(), type=list[str])
        except (OSError, msgspec.DecodeError):
            return []

    def record_pull(self, commit: str, listing: Collection[str]) -> None:
        if self._current() != commit:
            write_atomically(self._main, commit.encode())
        if self.listing() != list(listing):
            write_atomically(self._listing, msgspec.json.encode(list(listing)))

    def _current(self) -> str | None:
        try:
            return self._main.read_text(errors="replace").strip()
        except OSError:
            return None
