"""API keys: who each one is, and what it may do."""

from msgspec import Struct

# Starts the name of the folder for a key's saved slots. No saved slot's own name can start with a dot.
KEY_FOLDER = ".key-"


class Key(Struct, frozen=True, kw_only=True):
    """The default is the caller of a server that has no keys.

    Only `name` may be shown, and only a key from a `[keys.NAME]` table has one. `owner` says whose a request or a
    stored thing is, and is the same after a restart. Keys of one `tenant` share cached prompts. Both may be a digest of
    the secret. `models` holds the models' own names, and None allows all.
    """

    name: str = ""
    owner: str = ""
    tenant: str = ""
    admin: bool = True
    models: tuple[str, ...] | None = None

    def may_use(self, model: str) -> bool:
        return self.models is None or model in self.models
