"""What slotwise keeps in its cache folder about models: its conversions, and where each pulled name led."""

import hashlib
import os
import re
import uuid
from pathlib import Path

from runtime.models.selection import DESCRIPTIONS, parts

DEFAULT_QUANT = "Q8_0"
# Raise it when the converter's output changes, so that earlier conversions are not found again.
CONVERTER_VERSION = 1


class ModelStore:
    def __init__(self, cache_dir: Path) -> None:
        self.folder = cache_dir.absolute() / "models"

    def conversion(self, checkpoint: Path, name: str, quant: str | None) -> Path:
        """Where the conversion of a checkpoint folder belongs. A change to any of its files gives another path."""
        files = sorted(file for pattern in (*DESCRIPTIONS, "*.safetensors") for file in checkpoint.glob(pattern))
        stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return self.folder / _file_name(f"{name}-{(quant or DEFAULT_QUANT).upper()}", stamps, ".gguf")

    def download(self, url: str) -> Path:
        """Return the path for a download. It is apart from the conversions, which would take a projector for theirs."""
        name = url.partition("?")[0].rpartition("/")[2].removesuffix(".gguf")
        # The parts of a split model are found by how their names end.
        split = re.search(r"-\d{5}-of-\d{5}$", name)
        ending = split[0] if split else ""
        return self.folder / "downloads" / _file_name(name.removesuffix(ending), url, f"{ending}.gguf")

    def recall(self, name: str) -> Path | None:
        """The GGUF that `name` was last pulled to, if all of it is still there."""
        try:
            path = os.fsdecode(self._record(name).read_bytes())
        except OSError:
            return None
        return Path(path) if all(map(os.path.isfile, parts(path))) else None

    def remember(self, name: str, path: Path) -> None:
        write_atomically(self._record(name), os.fsencode(path))

    def _record(self, name: str) -> Path:
        return self.folder / "pulled" / _file_name(name, name, ".path")


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _file_name(label: str, identity: object, suffix: str) -> str:
    digest = hashlib.sha256(ascii((CONVERTER_VERSION, identity)).encode()).hexdigest()[:12]
    readable = re.sub(r"[^\w.-]+", "-", label, flags=re.ASCII)[-120:]
    return f"{readable}-{digest}{suffix}"
