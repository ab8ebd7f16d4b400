"""The config file: TOML whose keys are the flags' long names, and tables for further models and for API keys."""

import os
import re
import tomllib
from typing import Any

from runtime.errors import StartupError
from runtime.settings.key_tables import KeyTables, take_keys
from runtime.settings.layers import Layer, is_off, suggestion
from runtime.settings.table import BY_SPELLING, CONFIG, MODEL_SECTIONS, Option
from runtime.settings.values import read_text

FORMAT_VERSION = 1

_KEYS = {name[2:]: entry for name, entry in BY_SPELLING.items() if name.startswith("--") and entry is not CONFIG}
_SYNTAX_HINTS = {
    r'"[A-Za-z]:\\': "put a Windows path in 'single quotes'",
    r"=\s*\d+[A-Za-z]+\s": 'put a value with a unit in quotes, as in "8k"',
    "[\u00a0\u201c\u201d]": "it holds a no-break space or a curly quote",
}


def read_config(path: str) -> tuple[Layer, dict[str, Layer], KeyTables]:
    """The top level, each model's table, and the tables about keys."""
    document = _parse(path)
    version = document.pop("version", FORMAT_VERSION)
    if str(version) != str(FORMAT_VERSION):
        raise StartupError(f"{path} has version {version!r}, and this slotwise reads version {FORMAT_VERSION}")
    tables = document.pop("models", {})
    if not isinstance(tables, dict) or not all(name and isinstance(table, dict) for name, table in tables.items()):
        raise StartupError(f"{path}: write each model as a table [models.NAME]")
    models = {name: _layer(table, path, model=name) for name, table in tables.items()}
    keys = take_keys(document, path)
    return _layer(document, path, model=None), models, keys


def _parse(path: str) -> dict[str, Any]:
    text = read_text(path)
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hints = "".join(f"; {hint}" for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, text))
        raise StartupError(f"{path} is not valid TOML: {error}{hints}") from None
    # A file that failed to be written would otherwise start the default model with no API key.
    if not document:
        raise StartupError(f"{path} is empty")
    return document


def _layer(table: dict[str, Any], path: str, model: str | None) -> Layer:
    layer = Layer(path if model is None else f"{path} [models.{model}]", folder=os.path.dirname(path))
    for key, value in table.items():
        name = key.lower().replace("_", "-")
        entry = _KEYS.get(name)
        if entry is None:
            raise StartupError(f"{layer.origin}: unknown key {key}{_hint(name, value, model)}")
        if entry in layer.values:
            raise StartupError(f"{layer.origin}: {key} is set twice, under two spellings")
        if model is not None and isinstance(entry, Option) and entry.section not in MODEL_SECTIONS:
            raise StartupError(f"{layer.origin}: {key} is the whole server's; move it above the first table")
        layer.give(entry, value, f"{layer.origin}: {key}", negated=is_off(entry, f"--{name}"))
    return layer


def _hint(name: str, value: object, model: str | None) -> str:
    if not isinstance(value, dict):
        short = BY_SPELLING.get(f"-{name}")
        if isinstance(short, Option):
            return f"; did you mean {short.spelling[2:]}?"
        return suggestion(name, [*_KEYS, "version"])
    if model is None:
        return "; the only tables are [models.NAME], [keys.NAME], [key-defaults] and [guest]"
    return f'; a name with a dot needs quotes, as in [models."{model}.{name}"]'
