"""Adding, changing and removing a `[keys.NAME]` table in the text of a config file. All other lines stay as they are.

Each edit is checked by parsing its result, so a file whose layout misleads it is refused and never damaged.
"""

import contextlib
import json
import re
import tomllib
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

from runtime.errors import StartupError
from runtime.settings.key_tables import setting_name

Table = Mapping[str, object]


def with_key(text: str, name: str, table: Table, now: datetime) -> str:
    """Append a key. If one of that name was removed, say `since` when this one holds it, or it would be a rotation."""
    lines = _lines(text)
    kept = [line for line in lines if not line.startswith(_removal_note(name))]
    if kept != lines:
        table = {**table, "since": now}
    before = "".join(kept).rstrip("\n")
    added = "".join([f"{_header(name)}\n", *_setting_lines(table)])
    return _checked(text, f"{before}\n\n{added}" if before else added, name, table)


def with_settings(text: str, name: str, changes: Table, *, dropped: tuple[str, ...] = ()) -> str:
    """Give a key these settings, in place of any that it has by those names or by the `dropped` ones."""
    replaced = {*changes, *dropped}
    lines = _lines(text)
    start, end = _extent(lines, name)
    kept = [line for line in lines[start + 1 : end] if not replaced & set(map(setting_name, _parsed(line)))]
    old = tomllib.loads(text)["keys"][name]
    table = {given: value for given, value in old.items() if setting_name(given) not in replaced} | dict(changes)
    edited = [*lines[: start + 1], *_setting_lines(changes), *kept, *lines[end:]]
    return _checked(text, "".join(edited), name, table)


def without_key(text: str, name: str, today: date) -> str:
    lines = _lines(text)
    start, end = _extent(lines, name)
    lines[start:end] = [f"{_removal_note(name)} on {today}. `slotwise keys add` reads this line.\n"]
    return _checked(text, "".join(lines), name, None)


def _lines(text: str) -> list[str]:
    """Split a text at line feeds only. `splitlines` would also split at characters that TOML takes for text."""
    return [f"{line}\n" for line in text.removesuffix("\n").split("\n")]


def _header(name: str) -> str:
    return f"[keys.{name if re.fullmatch(r'[A-Za-z0-9_-]+', name) else _value(name)}]"


def _removal_note(name: str) -> str:
    return f"# {_header(name)} was removed"


def _setting_lines(table: Table) -> list[str]:
    return [f"{setting} = {_value(value)}\n" for setting, value in table.items()]


def _value(value: object) -> str:
    """Write a value as TOML, which spells strings, numbers, booleans and lists as JSON does."""
    return value.isoformat() if isinstance(value, date) else json.dumps(value, ensure_ascii=False)


def _parsed(line: str) -> dict[str, Any]:
    """Parse one line by itself. The result is empty for a comment, or for a part of a longer value."""
    with contextlib.suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(line)
    return {}


def _extent(lines: list[str], name: str) -> tuple[int, int]:
    """Return where a key's table starts and ends. Comments after its last setting belong to what follows."""
    headers = [at for at, line in enumerate(lines) if line.lstrip().startswith("[") and _parsed(line)]
    start = next((at for at in headers if _parsed(lines[at]) == {"keys": {name: {}}}), None)
    if start is None:
        raise _unusual_layout(name)
    end = next((at for at in headers if at > start), len(lines))
    while lines[end - 1].strip()[:1] in ("", "#"):
        end -= 1
    return start, end


def _checked(before: str, after: str, name: str, table: Table | None) -> str:
    """Return `after`, if it differs from `before` only in that the key has this table, or none."""
    expected = tomllib.loads(before)
    keys = expected.setdefault("keys", {})
    if table is None:
        del keys[name]
    else:
        keys[name] = table
    if {"keys": {}} | _parsed(after) != expected:
        raise _unusual_layout(name)
    return after


def _unusual_layout(name: str) -> StartupError:
    return StartupError(f"nothing was changed: write each key as a table of its own, as in {_header(name)}")
