"""The kinds of value that settings take. Each reads the text of a flag or variable, and a TOML value alike."""

import math
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from runtime.errors import StartupError

INT32_MAX = 2**31 - 1
# A socket option holds milliseconds in 32 bits.
MAX_SECONDS = 2_000_000
MAX_FILE_SIZE = 4 << 20

Units = Mapping[str, float]
COUNT: Units = {"k": 2**10, "m": 2**20}
BYTES: Units = {f"{prefix}{tail}": 1024**power for power, prefix in enumerate("kmg", 1) for tail in ("", "b", "ib")}
MEBIBYTES: Units = {f"{prefix}{tail}": 1024**power for power, prefix in enumerate("mgt") for tail in ("", "b", "ib")}
SECONDS: Units = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}
MILLISECONDS: Units = {"ms": 1, "s": 1000}

TRUTH = dict.fromkeys(("true", "on", "yes", "enabled", "1"), True) | dict.fromkeys(
    ("false", "off", "no", "disabled", "0"), False
)


@dataclass(frozen=True)
class ValueKind:
    """`read` raises ValueError for anything but what `takes` describes."""

    placeholder: str
    takes: str
    read: Callable[[Any], Any]
    is_path: bool = False

    def or_words(self, words: Mapping[str, Any], *, shown: str = "") -> "ValueKind":
        """This kind, with some spellings that stand for a value. `shown` names those worth advertising."""

        def read(raw: object) -> Any:
            return words[_word(raw)] if _word(raw) in words else self.read(raw)

        return replace(self, read=read, takes=f"{self.takes}, or {shown}" if shown else self.takes)


def _word(raw: object) -> str:
    return str(raw).strip().lower()


def _quantity(raw: object, low: float, high: float, units: Units) -> float:
    digits = _word(raw).rstrip("abcdefghijklmnopqrstuvwxyz")
    unit = _word(raw)[len(digits) :]
    if unit and unit not in units:
        raise ValueError
    value = float(digits) * units.get(unit, 1)
    if not (math.isfinite(value) and low <= value <= high):
        raise ValueError
    return value


def whole(low: int, high: int = INT32_MAX, units: Units = COUNT, placeholder: str = "N") -> ValueKind:
    def read(raw: object) -> int:
        value = _quantity(raw, low, high, units)
        if value != int(value):
            raise ValueError
        return int(value)

    return ValueKind(placeholder, f"a whole number from {low} to {high}", read)


def real(low: float = -math.inf, high: float = math.inf) -> ValueKind:
    if high < math.inf:
        takes = f"a number from {low} to {high}"
    else:
        takes = "a number" if low == -math.inf else f"a number of at least {low}"
    return ValueKind("X", takes, lambda raw: _quantity(raw, low, high, {}))


def seconds(low: float = 0.001) -> ValueKind:
    return ValueKind(
        "SECONDS", f"seconds from {low} to {MAX_SECONDS}", lambda raw: _quantity(raw, low, MAX_SECONDS, SECONDS)
    )


def choice(meanings: Mapping[str, Any]) -> ValueKind:
    def read(raw: object) -> Any:
        if _word(raw) not in meanings:
            raise ValueError
        return meanings[_word(raw)]

    return ValueKind("NAME", f"one of {', '.join(meanings)}", read)


def one_of(*names: str) -> ValueKind:
    return choice({name: name for name in names})


def listed(item: ValueKind, separators: str = ",") -> ValueKind:
    """A TOML array, or text with separators. Text must hold something: an unset shell variable is a mistake."""

    def read(raw: object) -> tuple[Any, ...]:
        if isinstance(raw, list):
            return tuple(item.read(entry) for entry in raw)
        entries = [entry.strip() for entry in re.split(f"[{separators}]", _text(raw)) if entry.strip()]
        if not entries:
            raise ValueError
        return tuple(item.read(entry) for entry in entries)

    return ValueKind(f"{item.placeholder}{separators[0]}...", f"a list in which each entry is {item.takes}", read)


def file_of(content: ValueKind) -> ValueKind:
    """The name of a file whose text is the value."""
    return ValueKind(
        "FILE", f"a file that holds {content.takes}", lambda raw: content.read(read_text(_path(raw))), True
    )


def read_text(path: str) -> str:
    """Return the text of a small UTF-8 file, without any byte-order mark, and with `\\n` for each line break."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_SIZE + 1)
    except OSError as error:
        raise StartupError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_SIZE:
        raise StartupError(f"cannot read {path}: it is larger than {MAX_FILE_SIZE >> 20} MiB")
    if b"\0" in data:
        raise StartupError(f"cannot read {path}: {_utf16_advice(path)}")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise StartupError(f"cannot read {path}: line {line} is not UTF-8; save it as UTF-8 in an editor") from None
    return re.sub(r"\r\n?", "\n", text)


def _utf16_advice(path: str) -> str:
    """Say how to convert a UTF-16 file. The command keeps its owner and mode, which matter if it holds keys."""
    file, copy = shlex.quote(path), shlex.quote(f"{path}.utf16")
    return (
        "it must be UTF-8 text, but it holds zero bytes, as UTF-16 does. Save it as UTF-8 in an editor, or convert it "
        f"with: cp -p {file} {copy} && iconv -f UTF-16 -t UTF-8 {copy} > {file}"
    )


def _text(raw: object) -> str:
    if isinstance(raw, bool) or not isinstance(raw, str | int | float):
        raise ValueError
    # Bytes that are not UTF-8 arrive as lone surrogates, which could not be sent to the engine.
    return str(raw).encode().decode()


def _name(raw: object) -> str:
    name = _text(raw).strip()
    if not name or any(char < " " for char in name):
        raise ValueError
    return name


def _path(raw: object) -> str:
    try:
        return str(Path(_name(raw)).expanduser())
    except RuntimeError:
        raise ValueError from None


def _json_object(raw: object) -> dict[str, Any]:
    try:
        value = msgspec.json.decode(raw if isinstance(raw, str) else msgspec.json.encode(raw), type=dict[str, Any])
        # The engine receives it as msgpack, whose integers have 64 bits.
        msgspec.msgpack.encode(value)
    except (msgspec.DecodeError, OverflowError, RecursionError):
        raise ValueError from None
    return value


def _origin(raw: object) -> str:
    origin = _name(raw).lower().rstrip("/")
    if not re.fullmatch(r"\*|null|[a-z][a-z0-9+.-]*://[^/\s]+", origin):
        raise ValueError
    return origin


SWITCH = replace(choice(TRUTH), placeholder="", takes="true or false")
TEXT = ValueKind("TEXT", "text", _text)
NAME = ValueKind("NAME", "a name", _name)
PATH = ValueKind("PATH", "a path", _path, is_path=True)
ORIGIN = ValueKind("ORIGIN", "* or an origin such as https://chat.example.com", _origin)
JSON_OBJECT = ValueKind("JSON", "a JSON object", _json_object)
ON_OFF_AUTO = one_of("on", "off", "auto").or_words(
    {word: "on" if truth else "off" for word, truth in TRUTH.items()} | {"-1": "auto"}
)
