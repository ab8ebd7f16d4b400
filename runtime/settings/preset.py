"""llama-server's preset files: INI, with a section for each model and `[*]` for all.

configparser would read them otherwise: it joins indented lines, splits at a colon, and keeps a comment in the value.
"""

import re
from typing import NamedTuple

from runtime.errors import StartupError
from runtime.settings.foreign import ForeignFlag
from runtime.settings.layers import Layer, is_off, suggestion
from runtime.settings.preset_values import COMMENT, value_of, without_comment
from runtime.settings.table import BY_SPELLING, BY_VARIABLE, MODEL_SECTIONS, Option
from runtime.settings.values import read_text

_ALL = "*"
_HEADER = re.compile(rf"\[\s*(?P<name>[^]\s][^]]*)]{COMMENT}")
_KEY = re.compile(r"-{0,2}([A-Za-z_][\w.-]*)")
_KEYS = {spelling.lstrip("-"): spelling for spelling in BY_SPELLING}
# To pass over one of these would leave a server open that its operator believes to be protected.
_PROTECTIONS = ("api_key", "api_key_file", "ssl_cert_file", "ssl_key_file")


class _Line(NamedTuple):
    """`text` is what follows the `=`, with any comment."""

    number: int
    key: str
    text: str


def read_preset(path: str) -> tuple[Layer, dict[str, Layer]]:
    """The settings for all models, and each model's. As in llama-server, paths start from the working directory."""
    layers = {name: _layer(f"{path} [{name}]", lines) for name, lines in _sections(path).items()}
    if not layers:
        return Layer(path, warnings=[f"{path} has no section, so it offers no model and sets nothing"]), {}
    return layers.pop(_ALL, Layer(path)), layers


def _sections(path: str) -> dict[str, list[_Line]]:
    sections: dict[str, list[_Line]] = {}
    section = None
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        left, equals, right = map(str.strip, line.partition("="))
        if not line or line[0] in ";#":
            continue
        if header := _HEADER.fullmatch(line):
            if (name := header["name"].strip()) in sections:
                raise StartupError(f"{path}, line {number}: there is already a section [{name}]")
            section = sections[name] = []
        elif not (equals and (key := _KEY.fullmatch(left))):
            # Not quoted: the line may hold a token.
            raise StartupError(f"{path}, line {number}: expected [NAME] or KEY = VALUE")
        elif key[1].lower() == "version":
            continue
        elif section is None:
            raise StartupError(f"{path}, line {number}: {key[1]} is in no section; put it under [*] or a model's name")
        else:
            section.append(_Line(number, key[1], right))
    return sections


def _layer(origin: str, lines: list[_Line]) -> Layer:
    """As on the command line, the values of a repeatable setting add up, and otherwise the last wins."""
    layer = Layer(origin)
    for number, key, text in lines:
        label = f"{origin}: {key}"
        spelling = _spelling(key)
        entry: Option | ForeignFlag | None = BY_SPELLING.get(spelling) or BY_VARIABLE.get(key)
        if entry is None:
            raise StartupError(f"{origin}: unknown key {key}{suggestion(key, [*_KEYS, *BY_VARIABLE])}")
        if isinstance(entry, ForeignFlag):
            layer.give(entry, without_comment(text).strip("\"'"), label)
        elif entry.name in _PROTECTIONS:
            raise StartupError(
                f"{label} protects nothing in a preset, since it is the whole server's; give it as a flag"
            )
        elif entry.section not in MODEL_SECTIONS:
            layer.warnings.append(f"{label} has no effect here, since it is the whole server's; give it as a flag")
        else:
            if entry in layer.values and not entry.flag.repeats:
                layer.warnings.append(f"{label} is set again in line {number}, which replaces the earlier value")
            value = value_of(entry, text, f"{label}, in line {number}")
            layer.give(entry, value, label, negated=is_off(entry, spelling))
    return layer


def _spelling(key: str) -> str:
    """The flag that a key stands for, or "". A long name may be in any case, but `C` and `c` are two flags."""
    name = key.replace("_", "-")
    long = f"--{name.lower()}"
    return _KEYS.get(name) or (long if long in BY_SPELLING else "")
