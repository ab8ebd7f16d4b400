"""The secret under which compaction items are encrypted. It is made on first use, and never changes."""

import secrets
from pathlib import Path
from typing import Annotated, Literal

import anyio
import anyio.to_thread
import filelock
import msgspec
import structlog

from runtime.cache import files
from runtime.errors import Fault, RequestError
from runtime.settings.keys import named_owner
from runtime.settings.schema import Settings

FILE_NAME = "compaction-secret.json"
_SECRET_BYTES = 32
_log = structlog.get_logger()


class _SecretFile(msgspec.Struct):
    secret: Annotated[bytes, msgspec.Meta(min_length=_SECRET_BYTES, max_length=_SECRET_BYTES)]
    version: Literal[1] = 1


class CompactionSecrets:
    """A key's name means one person only on one server, so named keys use the secret in that server's own folder.

    Other callers use the one that all of the user's servers share. Their agents' saved work then outlives a new port.
    """

    def __init__(self, settings: Settings) -> None:
        self._own = Path(settings.server_dir, FILE_NAME)
        self._shared = Path(settings.data_dir, FILE_NAME)
        self._timeout = settings.responses.store_timeout
        self._known: dict[Path, bytes] = {}

    async def for_owner(self, owner: str) -> bytes:
        path = self._own if owner.startswith(named_owner("")) else self._shared
        if path in self._known:
            return self._known[path]
        try:
            with anyio.fail_after(self._timeout):
                self._known[path] = await anyio.to_thread.run_sync(_read_or_make, path, abandon_on_cancel=True)
        except (OSError, msgspec.DecodeError) as error:
            cause = _cause(error)
            _log.warning("cannot use the secret for compaction; see --data-dir", file=str(path), cause=cause)
            message = f"The server cannot use {FILE_NAME} in its data folder: {cause}"
            raise RequestError(message, fault=Fault.UNAVAILABLE) from error
        return self._known[path]


def _cause(error: OSError | msgspec.DecodeError) -> str:
    if isinstance(error, OSError):
        return error.strerror or "the disk does not answer"
    return f"it is damaged ({error}); restore it from a backup, or remove it and lose the earlier compaction items"


def _read_or_make(path: Path) -> bytes:
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock"), mode=0o600):
            # Another server may have made it meanwhile.
            if not path.exists():
                made = _SecretFile(secrets.token_bytes(_SECRET_BYTES))
                files.write(path, [memoryview(msgspec.json.encode(made))], durable=True)
    return msgspec.json.decode(path.read_bytes(), type=_SecretFile).secret
