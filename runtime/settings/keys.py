"""API keys: who each one is, and what it may do."""

import hashlib
import re
from datetime import UTC, datetime

from msgspec import Struct

# Starts the name of the folder for a key's saved slots. No saved slot's own name can start with a dot.
KEY_FOLDER = ".key-"
# Stands between a name and the number of its holder, from the second holder on. No name in a config file has one.
HOLDER_MARK = "#"
# The name of those who send no key. No name in a config file has brackets, so no key can inherit what guests stored.
GUEST = "(guest)"


class Key(Struct, frozen=True, kw_only=True):
    """The default is the caller of a server that has no keys.

    Only `name` may be shown, and only the guest and a key from a `[keys.NAME]` table have one. `owner` says whose a
    request or a stored thing is, and is the same after a restart. Keys of one `tenant` share cached prompts. Both may
    be the secret's `digest`. `models` holds the models' own names, and None allows all. A limit of 0 is none.
    """

    name: str = ""
    digest: str = ""
    owner: str = ""
    tenant: str = ""
    admin: bool = True
    models: tuple[str, ...] | None = None
    weight: float = 1.0
    tokens_per_minute: int = 0
    tokens_per_day: int = 0
    max_running: int = 0
    max_tokens: int = 0
    expires: datetime | None = None
    since: datetime | None = None  # when a name that had been removed was given to this holder
    networks: tuple[str, ...] = ()  # where guests may call from

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires <= datetime.now(UTC)

    @property
    def table_name(self) -> str:
        """The name in the config file, whichever holder of it this is."""
        return self.name.partition(HOLDER_MARK)[0]

    def may_use(self, model: str) -> bool:
        return self.models is None or model in self.models

    def may_see(self, name: str) -> bool:
        """Whether it may look at, and cancel, the requests of the key of that name."""
        return self.admin or name == self.name


def digest_of(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()


def named_owner(name: str) -> str:
    """By name, so that a key's secret can be replaced without losing what it stored."""
    return f"key:{name}"


def read_key_file(text: str) -> tuple[str, ...]:
    """One key a line. A `#` starts a comment at the start of a line, or with white space on both sides.

    Any other `#` is part of the key. Cutting a key short there would let in whoever guesses its beginning.
    """
    lines = [line for line in map(str.strip, text.split("\n")) if line and not line.startswith("#")]
    # Taking an empty file for "no keys" would leave the server open.
    if not lines:
        raise ValueError
    return tuple(dict.fromkeys(re.split(r"\s+#+(?:\s|$)", line)[0] for line in lines))
