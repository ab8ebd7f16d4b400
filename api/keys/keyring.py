"""The keys that are in force."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec.structs import replace

from api.keys.holders import HolderFile
from runtime.errors import StartupError
from runtime.settings.keys import GUEST, Key, digest_of, named_owner
from runtime.settings.layers import suggestion
from runtime.settings.schema import Settings


class Keyring:
    """False while there are no keys, and anyone may use the server."""

    def __init__(self, settings: Settings, aliases: Mapping[str, str]) -> None:
        self._holders = HolderFile(settings.server_dir, settings.config)
        self._keys: dict[str, tuple[int, Key]] = {}
        self._owners: dict[str, Key] = {}
        self._watchers: dict[Callable[[], None], tuple[Key, str]] = {}
        self.enforce(self.read(settings, aliases))

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def guest(self) -> Key | None:
        """The identity of those who send no key, if the server has one."""
        return self.of_owner(named_owner(GUEST))

    def all(self) -> list[Key]:
        return [key for _, key in self._keys.values()]

    def named(self) -> list[Key]:
        return [key for key in self.all() if key.name]

    def names_ever(self) -> set[str]:
        """The names that this server's keys have had. The empty name stands for callers who have none."""
        unnamed = not self._keys or len(self.named()) < len(self._keys)
        return set(self._holders.holders.secrets) | ({""} if unnamed else set())

    def read(self, settings: Settings, aliases: Mapping[str, str]) -> list[Key]:
        """Check the keys of `settings`, and record their holders, which blocks. Raises StartupError."""
        defaults = _checked(settings.key_defaults, "[key-defaults]", settings, aliases)
        digests = [digest_of(os.fsencode(secret)) for secret in settings.http.api_key]
        # Saved slots hold the tenant of a key without a name, which must therefore stay its digest.
        unnamed = {digest: replace(defaults, digest=digest, owner=digest, tenant=digest) for digest in digests}
        named = []
        for key in settings.keys:
            if key.digest in unnamed:
                raise StartupError(f"the key of [keys.{key.name}] is also in --api-key or the key file; remove one")
            table = "[guest]" if key.name == GUEST else f"[keys.{key.name}]"
            named.append(_checked(key, table, settings, aliases))
        if self._keys and not (unnamed or named):
            raise StartupError("no key is left, which would open the server to anyone; restart it if that is meant")
        return [*unnamed.values(), *self._holders.assign(named)]

    def enforce(self, keys: list[Key]) -> None:
        """Put these keys in force, and end the work that they no longer allow."""
        self._keys = {key.digest: (place, key) for place, key in enumerate(keys)}
        self._owners = {key.owner: key for key in keys}
        for revoked, (key, model) in list(self._watchers.items()):
            if not self.allows(key, model):
                revoked()

    def find(self, secrets: Iterable[bytes]) -> Key | None:
        """Return the key with one of these secrets, even if it has expired.

        Of several, it is the first valid one in the settings. Looking up a digest takes no time that tells of a key.
        """
        found = [self._keys[digest] for digest in map(digest_of, secrets) if digest in self._keys]
        return min(found, key=lambda entry: (entry[1].expired, entry[0]))[1] if found else None

    def renewed(self, key: Key) -> Key | None:
        """The key as it stands now, or None if it would no longer be let in."""
        if not self._keys:
            return key
        return _unless_expired(self._keys[key.digest][1]) if key.digest in self._keys else None

    def of_owner(self, owner: str) -> Key | None:
        """The key that stored something as `owner`, as it stands now, or None if it would no longer be let in."""
        if not self._keys:
            return None if owner else Key()
        return _unless_expired(self._owners[owner]) if owner in self._owners else None

    def has_removed(self, owner: str) -> bool:
        """Whether the server has keys, and none of them is that owner's. One that has expired may yet be renewed."""
        return bool(self._keys) and owner not in self._owners

    def allows(self, key: Key, model: str) -> bool:
        """Whether work that `key` began on a model may go on. It may after a rotation of the key's secret."""
        current = self.renewed(key) or self.of_owner(key.owner)
        return current is not None and current.may_use(model)

    @contextlib.contextmanager
    def watch(self, key: Key, model: str, revoked: Callable[[], None]) -> Iterator[None]:
        """Call `revoked` if, during the block, the key loses its right to the model."""
        self._watchers[revoked] = key, model
        try:
            yield
        finally:
            del self._watchers[revoked]


def _checked(key: Key, table: str, settings: Settings, aliases: Mapping[str, str]) -> Key:
    """Return the key with its models under their own names. Raises StartupError for a limit that cannot be kept."""
    if key.tokens_per_day and not settings.http.usage:
        raise StartupError("tokens-per-day needs the usage counts to outlast a restart; remove --no-usage")
    for model in key.models or ():
        if model not in aliases:
            hint = suggestion(model, aliases) or f"; it has: {', '.join(aliases)}"
            raise StartupError(f"{table} names the model {model}, which this server does not have{hint}")
    return replace(key, models=key.models and tuple(aliases[model] for model in key.models))


def _unless_expired(key: Key) -> Key | None:
    return None if key.expired else key
