"""The config file's tables `[keys.NAME]`, `[key-defaults]` and `[guest]`. No message here quotes a secret."""

import ipaddress
import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, NamedTuple

from runtime.errors import StartupError
from runtime.settings.keys import GUEST, Key, digest_of, named_owner
from runtime.settings.layers import read_value, suggestion
from runtime.settings.table import BY_SPELLING
from runtime.settings.values import NAME, SWITCH, ValueKind, listed, real, whole

# A name becomes part of a folder's name, a metric's label and a log line.
_KEY_NAME = re.compile(r"\w([\w .@+-]{0,46}\w)?")
_LIGHTEST, _HEAVIEST = 0.001, 1000
_MOST_PER_DAY = 10**15


def _secret(raw: object) -> str:
    # TOML reads 0x10 and 1_000 as numbers, whose digits are no longer what was typed.
    if not isinstance(raw, str):
        raise ValueError
    return digest_of(NAME.read(raw).encode())


def _digest(raw: object) -> str:
    """Read a SHA-256 digest as sha256sum prints it, with or without the dash that stands for its input."""
    found = re.fullmatch(r"([0-9a-f]{64})(\s+\*?-)?", NAME.read(raw).lower())
    if not found or found[1] in (digest_of(b""), digest_of(b"\n")):
        raise ValueError
    return found[1]


def _weight(raw: object) -> float:
    weight: float = real(_LIGHTEST).read(raw)
    if weight > _HEAVIEST:
        raise ValueError
    return weight


def _moment(raw: object) -> datetime:
    """Read a time, which must have a zone. Without one it could be the operator's or the server's."""
    moment = datetime.fromisoformat(str(raw).strip())
    if moment.tzinfo is None:
        raise ValueError
    return moment.astimezone(UTC)


def _expiry(raw: object) -> datetime:
    """A key that is given a day is valid until that day's end."""
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text := str(raw).strip()):
            return datetime.combine(date.fromisoformat(text), time(), UTC) + timedelta(days=1)
        return _moment(raw)
    except OverflowError:
        raise ValueError from None


def _network(raw: object) -> str:
    return str(ipaddress.ip_network(NAME.read(raw)))


def _limit(kind: ValueKind) -> ValueKind:
    return kind.or_words({"unlimited": 0}, shown='"unlimited"')


_SECRETS = {
    "key": ValueKind("", "one line of text in quotes", _secret),
    "key-sha256": ValueKind("", "the 64 hexadecimal digits of a SHA-256 digest, of a key that is not empty", _digest),
}
# What [key-defaults] takes.
LIMITS = {
    "weight": ValueKind("", f"a number from {_LIGHTEST} to {_HEAVIEST}", _weight),
    "tokens-per-minute": _limit(whole(1)),
    "tokens-per-day": _limit(whole(1, _MOST_PER_DAY)),
    "max-running": _limit(whole(1)),
    "max-tokens": _limit(whole(1)),
    "models": listed(NAME).or_words({"*": None}, shown='"*" for all'),
}
_A_TIME = "a time with its zone, such as 2027-03-31T18:00:00Z"
EXPIRY = ValueKind("", f"a day such as 2027-03-31, or {_A_TIME}", _expiry).or_words({"never": None})
_SHARED = LIMITS | {"cache-group": NAME, "expires": EXPIRY}
KEY_SETTINGS = _SECRETS | _SHARED | {"admin": SWITCH, "since": ValueKind("", _A_TIME, _moment)}
_NETWORK = ValueKind("", "an address or a network, such as 192.168.1.0/24", _network)
_GUEST_SETTINGS = {"networks": listed(_NETWORK)} | _SHARED


class KeyTables(NamedTuple):
    """`keys` are the named keys, and then the guest if there is one. They have taken the `defaults` already."""

    keys: tuple[Key, ...] = ()
    defaults: Key = Key()


def take_keys(document: dict[str, Any], path: str) -> KeyTables:
    """Take the tables about keys out of a config file."""
    spellings = [name for name in ("key-defaults", "key_defaults") if name in document]
    defaults = _read_table(document.pop(spellings[0]), LIMITS, f"{path} [key-defaults]") if spellings else {}
    keys = _named_keys(document.pop("keys"), defaults, path) if "keys" in document else ()
    if "guest" in document:
        keys += (_guest(document.pop("guest"), defaults, f"{path} [guest]"),)
    return KeyTables(keys, Key(**_fields(defaults)))


def _named_keys(tables: object, defaults: dict[str, Any], path: str) -> tuple[Key, ...]:
    # An empty [keys] must not pass for a server that was meant to be open.
    if not isinstance(tables, dict) or not tables or not all(isinstance(table, dict) for table in tables.values()):
        raise StartupError(f'{path}: write each key as a table [keys.NAME], with key = "..." in it')
    keys = tuple(_named_key(name, table, defaults, f"{path} [keys.{name}]") for name, table in tables.items())
    names: dict[str, Key] = {}
    digests: dict[str, Key] = {}
    for key in keys:
        # Some file systems would give them one folder for their saved slots.
        if (other := names.setdefault(key.name.casefold(), key)) is not key:
            raise StartupError(f"{path}: the names of [keys.{other.name}] and [keys.{key.name}] differ only in case")
        if (other := digests.setdefault(key.digest, key)) is not key:
            raise StartupError(f"{path}: [keys.{other.name}] and [keys.{key.name}] have the same key")
    return keys


def _named_key(name: str, table: dict[str, Any], defaults: dict[str, Any], origin: str) -> Key:
    if not _KEY_NAME.fullmatch(name):
        rule = "up to 48 letters and digits, with spaces or . @ + - _ between them"
        raise StartupError(f"{origin}: a key's name is {rule}")
    for given, raw in table.items():
        if isinstance(raw, dict):
            raise StartupError(f'{origin}: a name with a dot needs quotes, as in [keys."{name}.{given}"]')
    values = _read_table(table, KEY_SETTINGS, origin)
    digests = [values.pop(setting) for setting in _SECRETS if setting in values]
    if len(digests) != 1:
        raise StartupError(f"{origin}: give key or key-sha256" + (", not both" if digests else ""))
    return _key(name, digests[0], defaults | values)


def _guest(table: object, defaults: dict[str, Any], origin: str) -> Key:
    values = _read_table(table, _GUEST_SETTINGS, origin)
    if not values.get("networks"):
        raise StartupError(f'{origin}: say where guests may call from, as in networks = ["127.0.0.1", "::1"]')
    # No secret has this for its digest.
    return _key(GUEST, GUEST, defaults | values)


def _key(name: str, digest: str, values: dict[str, Any]) -> Key:
    fields = _fields(values)
    fields.setdefault("admin", False)
    owner, group = named_owner(name), fields.pop("cache_group", None)
    return Key(name=name, digest=digest, owner=owner, tenant=f"group:{group}" if group else owner, **fields)


def _fields(values: dict[str, Any]) -> dict[str, Any]:
    return {setting.replace("-", "_"): value for setting, value in values.items()}


def _read_table(table: object, kinds: Mapping[str, ValueKind], origin: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise StartupError(f"{origin}: write it as a table, which takes {', '.join(kinds)}")
    values: dict[str, Any] = {}
    for given, raw in table.items():
        setting = setting_name(given)
        if setting not in kinds:
            raise StartupError(f"{origin}: {_unknown(given, kinds)}")
        if setting in values:
            raise StartupError(f"{origin}: {given} is set twice, under two spellings")
        values[setting] = read_value(kinds[setting], raw, f"{origin}: {given}", secret=setting in _SECRETS)
    return values


def setting_name(given: str) -> str:
    return given.lower().replace("_", "-")


def _unknown(given: str, kinds: Mapping[str, ValueKind]) -> str:
    setting, known = setting_name(given), f"the table takes {', '.join(kinds)}"
    if setting in KEY_SETTINGS:
        return f"{given} is for a [keys.NAME] table; {known}"
    if f"--{setting}" in BY_SPELLING:
        return f"{given} is the server's, and goes above the first table; {known}"
    return f"unknown setting {given}{suggestion(setting, kinds) or f'; {known}'}"
