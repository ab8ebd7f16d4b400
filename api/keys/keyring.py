"""The keys that are in force."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from runtime.errors import StartupError
from runtime.settings.keys import Key, digest_of, unnamed_key
from runtime.settings.layers import suggestion
from runtime.settings.schema import Settings


class Keyring:
    """False while there are no keys, and anyone may use the server."""

    def __init__(self, settings: Settings, aliases: Mapping[str, str]) -> None:
        self._aliases = aliases
        self._keys: dict[str, tuple[int, Key]] = {}
        self.load(settings)

    def __len__(self) -> int:
        return len(self._keys)

    def named(self) -> list[Key]:
        return [key for _, key in self._keys.values() if key.name]

    def load(self, settings: Settings) -> None:
        """Put these keys in force, or raise StartupError and change nothing."""
        keys = {key.digest: key for key in map(unnamed_key, settings.http.api_key)}
        for key in settings.keys:
            if key.digest in keys:
                raise StartupError(f"the key of [keys.{key.name}] is also in --api-key or the key file; remove one")
            keys[key.digest] = replace(key, models=key.models and tuple(self._own_names(key, key.models)))
        if self._keys and not keys:
            raise StartupError("no key is left, which would open the server to anyone; restart it if that is meant")
        self._keys = {digest: (place, key) for place, (digest, key) in enumerate(keys.items())}

    def find(self, secrets: Iterable[bytes]) -> Key | None:
        """Of several valid ones, the first in the settings. Looking up a digest takes no time that tells of a key."""
        found = [self._keys[digest] for digest in map(digest_of, secrets) if digest in self._keys]
        return min(found, key=lambda entry: entry[0])[1] if found else None

    def renewed(self, key: Key) -> Key | None:
        """The key as it stands now, or None if it would no longer be let in."""
        if not self._keys:
            return key
        return self._keys[key.digest][1] if key.digest in self._keys else None

    def _own_names(self, key: Key, models: Iterable[str]) -> Iterable[str]:
        names = self._aliases
        for model in models:
            if model not in names:
                hint = suggestion(model, names) or f"; it has: {', '.join(names)}"
                raise StartupError(f"[keys.{key.name}] names the model {model}, which this server does not have{hint}")
            yield names[model]
