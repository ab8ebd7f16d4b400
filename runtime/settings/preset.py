"""llama-server's preset files: INI, with a section for each model and `[*]` for all.

configparser would read them otherwise: it joins indented lines, splits at a colon, and wants a space before a comment.
"""

import re

from runtime.errors import StartupError
from runtime.settings.foreign import Foreign
from runtime.settings.layers import Layer, is_off, suggestion
from runtime.settings.table import BY_SPELLING, BY_VARIABLE, MODEL_SECTIONS, Option
from runtime.settings.values import read_text

_ALL = "*"
_COMMENT = r"\s*(?:[;#].*)?"
_HEADER = re.compile(rf"\[\s*(?P<name>[^]\s][^]]*)]{_COMMENT}")
_KEY = re.compile(r"-{0,2}([A-Za-z_][\w.-]*)")
_QUOTED = re.compile(rf"""(["'])(.*?)\1{_COMMENT}""")
_KEYS = {spelling.lstrip("-"): spelling for spelling in BY_SPELLING}


def read_preset(path: str) -> tuple[Layer, dict[str, Layer]]:
    """The settings for all models, and each model's. As in llama-server, paths start from the working directory."""
    layers = {name: _layer(f"{path} [{name}]", values) for name, values in _sections(path).items()}
    return layers.pop(_ALL, Layer(path)), layers


def _sections(path: str) -> dict[str, dict[str, str]]:
    sections: dict[str, dict[str, str]] = {}
    section = None
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        left, equals, right = map(str.strip, line.partition("="))
        if not line or line[0] in ";#":
            continue
        if header := _HEADER.fullmatch(line):
            if (name := header["name"].strip()) in sections:
                raise StartupError(f"{path}, line {number}: there is already a section [{name}]")
            section = sections[name] = {}
        elif not (equals and (key := _KEY.fullmatch(left))):
            # Not quoted: the line may hold a token.
            raise StartupError(f"{path}, line {number}: expected [NAME] or KEY = VALUE")
        elif key[1] == "version":
            continue
        elif section is None:
            raise StartupError(f"{path}, line {number}: {key[1]} is in no section; put it under [*] or a model's name")
        else:
            quoted = _QUOTED.fullmatch(right)
            section[key[1]] = quoted[2] if quoted else re.split("[;#]", right)[0].strip()
    return sections


def _layer(origin: str, values: dict[str, str]) -> Layer:
    layer = Layer(origin)
    for key, value in values.items():
        spelling = _KEYS.get(key.replace("_", "-"), "")
        entry: Option | Foreign | None = BY_SPELLING.get(spelling) or BY_VARIABLE.get(key)
        if entry is None:
            raise StartupError(f"{origin}: unknown key {key}{suggestion(key, [*_KEYS, *BY_VARIABLE])}")
        if isinstance(entry, Option) and entry.section not in MODEL_SECTIONS:
            layer.warnings.append(
                f"{origin}: {key} has no effect here, since it is the whole server's; give it as a flag"
            )
        else:
            layer.give(entry, value, f"{origin}: {key}", negated=is_off(entry, spelling))
    return layer
