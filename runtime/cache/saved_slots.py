"""The files of saved slots, which are users' data. Everything here blocks, and raises RequestError."""

import contextlib
from pathlib import Path

import numpy as np

from runtime.cache import files
from runtime.cache.entry import PrefixKey, SavedSlot
from runtime.cache.files import BadFile, Provenance
from runtime.errors import Fault, RequestError
from runtime.settings.keys import KEY_FOLDER


def tokens_only(key: PrefixKey, provenance: Provenance) -> tuple[SavedSlot, Provenance]:
    """Return a saved slot with no state, for a conversation whose cells are lost.

    Its layout matches no engine's, so restoring it evaluates the tokens again.
    """
    return SavedSlot(key, np.empty(0, np.uint8)), Provenance(provenance.model, "")


def write(path: Path, entry: SavedSlot, provenance: Provenance) -> int:
    """Return the file's size."""
    pieces = files.encode(entry, provenance)
    try:
        if not len(entry.key) and path.exists() and not _is_empty(path):
            raise RequestError(f"The slot is empty, so {path.name} was left as it is", param="filename")
        # A named key's files have a folder of their own, directly inside --slot-save-path.
        if path.parent.name.startswith(KEY_FOLDER):
            path.parent.mkdir(mode=0o700, exist_ok=True)
        files.remove_unfinished(path.parent)
        files.write(path, pieces, durable=True)
    except OSError as error:
        raise RequestError(f"cannot save the slot: {error.strerror}", fault=Fault.INTERNAL) from error
    return sum(piece.nbytes for piece in pieces)


def read(path: Path, model: str, n_ctx: int) -> tuple[SavedSlot, Provenance, int]:
    """Return the saved slot, what made it, and the file's size."""
    try:
        with path.open("rb") as file:
            entry, provenance = files.read(file)
            size = file.tell()
        if provenance.model != model:
            raise BadFile("was saved from another model")
        if len(entry.key) > n_ctx:
            raise BadFile(f"holds {len(entry.key)} tokens, and the context has room for {n_ctx}")
    except BadFile as error:
        raise RequestError(f"Unable to restore slot: {path.name} {error}") from error
    except OSError as error:
        raise RequestError(f"Unable to restore slot: {path.name}: {error.strerror}") from error
    return entry, provenance, size


def _is_empty(path: Path) -> bool:
    with contextlib.suppress(BadFile), path.open("rb") as file:
        return not files.read_header(file).tokens
    return not path.stat().st_size
