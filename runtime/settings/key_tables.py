"""The config file's `[keys.NAME]` tables. No message here quotes a secret."""

import re
from typing import Any

from runtime.errors import StartupError
from runtime.settings.keys import Key, digest_of, named_owner
from runtime.settings.layers import read_value, suggestion
from runtime.settings.table import BY_SPELLING
from runtime.settings.values import NAME, SWITCH, ValueKind, listed, real, whole

# A name becomes part of a folder's name, a metric's label and a log line.
_KEY_NAME = re.compile(r"\w([\w .@+-]{0,46}\w)?")
_LIGHTEST, _HEAVIEST = 0.001, 1000


def _secret(raw: object) -> str:
    # TOML reads 0x10 and 1_000 as numbers, whose digits are no longer what was typed.
    if not isinstance(raw, str):
        raise ValueError
    return digest_of(NAME.read(raw).encode())


def _digest(raw: object) -> str:
    """As sha256sum prints it, with or without the dash that stands for its input."""
    found = re.fullmatch(r"([0-9a-f]{64})(\s+\*?-)?", NAME.read(raw).lower())
    if not found or found[1] in (digest_of(b""), digest_of(b"\n")):
        raise ValueError
    return found[1]


def _weight(raw: object) -> float:
    weight: float = real(_LIGHTEST).read(raw)
    if weight > _HEAVIEST:
        raise ValueError
    return weight


_SECRETS = {
    "key": ValueKind("", "one line of text in quotes", _secret),
    "key-sha256": ValueKind("", "the 64 hexadecimal digits of a SHA-256 digest, of a key that is not empty", _digest),
}
_SETTINGS = _SECRETS | {
    "weight": ValueKind("", f"a number from {_LIGHTEST} to {_HEAVIEST}", _weight),
    "tokens-per-minute": whole(1),
    "max-running": whole(1),
    "max-tokens": whole(1),
    "models": listed(NAME),
    "cache-group": NAME,
    "admin": SWITCH,
}


def read_keys(tables: object, path: str) -> tuple[Key, ...]:
    # An empty [keys] must not pass for a server that was meant to be open.
    if not isinstance(tables, dict) or not tables or not all(isinstance(table, dict) for table in tables.values()):
        raise StartupError(f'{path}: write each key as a table [keys.NAME], with key = "..." in it')
    keys = tuple(_key(name, table, f"{path} [keys.{name}]") for name, table in tables.items())
    names: dict[str, Key] = {}
    digests: dict[str, Key] = {}
    for key in keys:
        # Some file systems would give them one folder for their saved slots.
        if (other := names.setdefault(key.name.casefold(), key)) is not key:
            raise StartupError(f"{path}: the names of [keys.{other.name}] and [keys.{key.name}] differ only in case")
        if (other := digests.setdefault(key.digest, key)) is not key:
            raise StartupError(f"{path}: [keys.{other.name}] and [keys.{key.name}] have the same key")
    return keys


def _key(name: str, table: dict[str, Any], origin: str) -> Key:
    if not _KEY_NAME.fullmatch(name):
        rule = "up to 48 letters and digits, with spaces or . @ + - _ between them"
        raise StartupError(f"{origin}: a key's name is {rule}")
    values: dict[str, Any] = {}
    for given, raw in table.items():
        setting = given.lower().replace("_", "-")
        if setting not in _SETTINGS:
            raise StartupError(f"{origin}: {_unknown(name, given, setting, raw)}")
        if setting in values:
            raise StartupError(f"{origin}: {given} is set twice, under two spellings")
        values[setting] = read_value(_SETTINGS[setting], raw, f"{origin}: {given}", secret=setting in _SECRETS)
    digests = [values.pop(setting) for setting in _SECRETS if setting in values]
    if len(digests) != 1:
        raise StartupError(f"{origin}: give key or key-sha256" + (", not both" if digests else ""))
    owner, group = named_owner(name), values.pop("cache-group", None)
    fields = {setting.replace("-", "_"): value for setting, value in values.items()}
    fields.setdefault("admin", False)
    return Key(name=name, digest=digests[0], owner=owner, tenant=f"group:{group}" if group else owner, **fields)


def _unknown(name: str, given: str, setting: str, raw: object) -> str:
    if isinstance(raw, dict):
        return f'a name with a dot needs quotes, as in [keys."{name}.{given}"]'
    known = f"a key takes {', '.join(_SETTINGS)}"
    if f"--{setting}" in BY_SPELLING:
        return f"{given} is the server's, and goes above the first table; {known}"
    return f"unknown setting {given}{suggestion(setting, _SETTINGS) or f'; {known}'}"
