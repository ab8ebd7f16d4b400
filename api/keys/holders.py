"""Who holds each key's name. A name that is removed and later given to a new secret has a new holder.

A new holder inherits nothing, because it goes by a name of its own, such as `intern#2`. The record is users' data:
without it, a name's present holder would be taken for its first.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import filelock
import msgspec
import structlog
from msgspec.structs import replace

from runtime.cache import files
from runtime.errors import StartupError
from runtime.settings.keys import HOLDER_MARK, Key, named_owner

FILE_NAME = "key-holders.json"
_LOCK_SECONDS = 5
_log = structlog.get_logger()


class Holders(msgspec.Struct, frozen=True, kw_only=True):
    """A name's holders are numbered from 1.

    `secrets` gives, for each name, the holder of every secret that it has had, by the secret's digest. It also lists
    each `since` that the name has had, by which a new holder is known even if no server saw the name removed.
    `in_force` gives, for each config file, the holder of each name that it had when it was last read.
    """

    version: Literal[1] = 1
    secrets: dict[str, dict[str, int]] = {}
    in_force: dict[str, dict[str, int]] = {}


def assign_holders(known: Holders, config: str, keys: Sequence[Key]) -> Holders:
    """Return the record as it stands once `keys` are the named keys of that config file."""
    secrets = dict(known.secrets)
    before = known.in_force.get(config, {})
    now = {}
    for key in keys:
        earlier = secrets.get(key.name, {})
        since = f"since {key.since.isoformat()}" if key.since else ""
        if key.digest in earlier:
            holder = earlier[key.digest]
        elif key.name in before and (not since or since in earlier):
            # The name stayed and its secret changed, which is a rotation.
            holder = before[key.name]
        else:
            holder = max(earlier.values(), default=0) + 1
        secrets[key.name] = earlier | {key.digest: holder} | ({since: holder} if since else {})
        now[key.name] = holder
    if not (now or before):
        return known
    return Holders(secrets=secrets, in_force=known.in_force | {config: now})


def held_by(key: Key, holder: int) -> Key:
    if holder == 1:
        return key
    name = f"{key.name}{HOLDER_MARK}{holder}"
    in_cache_group = key.tenant != key.owner
    return replace(key, name=name, owner=named_owner(name), tenant=key.tenant if in_cache_group else named_owner(name))


class HolderFile:
    """The record in a server's data folder, which other servers may share. Its calls block."""

    def __init__(self, folder: str, config: str) -> None:
        self.holders = Holders()
        self._path = Path(folder, FILE_NAME)
        self._config = config
        self._unwritten = False

    def assign(self, keys: Sequence[Key]) -> list[Key]:
        """Note that these named keys are now in force, and return them under their holders' names."""
        if not self._config:
            return list(keys)
        # A write that failed has left the file behind what this server knows.
        known = self.holders if self._unwritten else self._read()
        self.holders = assign_holders(known, self._config, keys)
        if self.holders != known or self._unwritten:
            self._write(known, keys)
        in_force = self.holders.in_force.get(self._config, {})
        return [held_by(key, in_force[key.name]) for key in keys]

    def _read(self) -> Holders:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=Holders)
        except (FileNotFoundError, NotADirectoryError):
            return Holders()
        except (OSError, msgspec.DecodeError) as error:
            cause = getattr(error, "strerror", error)
            raise StartupError(f"cannot read {self._path}, which says whose the stored data is: {cause}") from error

    def _write(self, known: Holders, keys: Sequence[Key]) -> None:
        """A full disk must not keep a key from being revoked, so a failure is only logged."""
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with filelock.FileLock(self._path.with_suffix(".lock"), timeout=_LOCK_SECONDS, mode=0o600):
                # Another server may have written since this one read.
                latest = self._read()
                if self._unwritten:
                    latest = Holders(secrets=latest.secrets | known.secrets, in_force=latest.in_force | known.in_force)
                self.holders = assign_holders(latest, self._config, keys)
                files.write(self._path, [memoryview(msgspec.json.encode(self.holders))], durable=True)
        except OSError as error:
            self._unwritten = True
            _log.error(
                "cannot record who holds each key; send SIGHUP once the folder can be written",
                file=str(self._path),
                cause=error.strerror or str(error),
            )
        else:
            self._unwritten = False
