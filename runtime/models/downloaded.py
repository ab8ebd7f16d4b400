"""The models that admins have had the server download, and their removal."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from runtime.models.hub_cache import CachedRepo
from runtime.models.selection import is_projector, models_among
from runtime.models.store import write_atomically


class Downloaded(Struct, frozen=True, kw_only=True):
    """`files` are in the repository's `snapshot`, the model's first part first.

    `fetched` are those that a server downloaded. The rest were in the cache before, and are somebody else's.
    """

    version: Literal[1] = 1
    name: str
    repo: str
    snapshot: str
    files: tuple[str, ...]
    fetched: tuple[str, ...]

    @property
    def path(self) -> Path:
        return Path(self.snapshot, self.files[0])

    @property
    def whole(self) -> bool:
        """Whether all of its files are there, including any projector."""
        return all(Path(self.snapshot, file).is_file() for file in self.files)


class DownloadRecords:
    """One server's records. It writes them to its own folder, so that no other server offers or deletes its models.

    Records directly in `data_dir` do not say which server wrote them, so they are every server's.
    """

    def __init__(self, data_dir: str, server_dir: str) -> None:
        self._own = Path(server_dir, "downloads")
        self._shared = Path(data_dir, "downloads")

    def all(self) -> dict[str, Downloaded]:
        return {record.name: record for record in _read([self._shared, self._own])}

    def of_other_servers(self) -> list[Downloaded]:
        """The servers that have a folder beside this one's. They keep their files in the same cache."""
        if self._own == self._shared:
            return []
        servers = self._own.parent.parent
        return _read(folder for folder in servers.glob("*/downloads") if folder != self._own)

    def write(self, record: Downloaded) -> None:
        write_atomically(self._own / _file_name(record.name), msgspec.json.encode(record))

    def delete(self, record: Downloaded) -> None:
        """Delete a download's files, except for those that another download lists.

        A projector also stays while the repository has another model.
        """
        others = [other for other in self.all().values() if other.name != record.name] + self.of_other_servers()
        kept = {file for other in others if other.snapshot == record.snapshot for file in other.files}
        cached = CachedRepo(record.repo)
        if any(set(models_among(snapshot.files)) - set(record.files) for snapshot in cached.snapshots()):
            kept |= set(filter(is_projector, record.files))
        unwanted = [file for file in record.fetched if file not in kept]
        cached.remove([Path(record.snapshot, file) for file in unwanted])
        for file in unwanted:
            cached.remove_unfinished(file)
        cached.remove_abandoned_downloads()
        for folder in self._shared, self._own:
            (folder / _file_name(record.name)).unlink(missing_ok=True)


def _read(folders: Iterable[Path]) -> list[Downloaded]:
    """Read the records in these folders, skipping any that cannot be read, such as those of a later release."""
    records = []
    for folder in folders:
        for path in sorted(folder.glob("*.json")):
            try:
                records.append(msgspec.json.decode(path.read_bytes(), type=Downloaded))
            except (OSError, msgspec.DecodeError):
                continue
    return records


def _file_name(name: str) -> str:
    return f"{hashlib.sha256(name.encode()).hexdigest()[:24]}.json"
