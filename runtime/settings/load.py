"""Lay flags over the environment over the config file, and build the settings."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import platformdirs
from msgspec import Struct, structs

from runtime.errors import RequestError, StartupError
from runtime.settings.adapters import AdapterSettings
from runtime.settings.engine import EngineSettings
from runtime.settings.file import read_config
from runtime.settings.layers import Layer, joined, read_environment, read_flags, read_sampling
from runtime.settings.media import MediaSettings
from runtime.settings.responses import ResponseSettings
from runtime.settings.sampling import SAMPLING_FLAGS
from runtime.settings.schema import (
    DEFAULT_REPO,
    ChatSettings,
    HttpSettings,
    Limits,
    LogSettings,
    ModelSettings,
    Settings,
    SourceSettings,
    SupervisionSettings,
)
from runtime.settings.table import BY_NAME, CONFIG, Option

S = TypeVar("S", bound=Struct)
Chosen = dict[Option, tuple[Any, Layer]]

# Within a group, a higher layer's choice replaces a lower one's, and one layer may make only one.
_RIVALS = [
    [BY_NAME[name] for name in group]
    for group in (
        ("model", "hf_repo"),
        ("model", "hf_file"),
        ("chat_template", "chat_template_file"),
        ("grammar", "grammar_file", "json_schema", "json_schema_file"),
    )
]
_IDENTITY = ("model", "hf_repo", "hf_file", "alias")
_SHOWN_LENGTH = 200
_KEY_FILE = BY_NAME["api_key_file"]
_TWO_READINGS = (
    "a line of the key file has the form `A #B`, which may be one key, or the key A and a comment; both are accepted. "
    "Write a comment as `A # B`, and put a key that holds ` #` in a [keys.NAME] table"
)


@dataclass(frozen=True)
class Loaded:
    settings: Settings
    origins: dict[str, dict[str, Any]]
    """For each source, the settings that it moved from their defaults, fit for a log."""
    warnings: list[str]
    again: Callable[[], "Loaded"]
    """Load from the same flags and environment, reading anew every file that they name."""


def load(flags: Layer, environment: Mapping[str, str]) -> Loaded:
    above = [read_environment(environment), flags]
    path = flags.values.get(CONFIG) or above[0].values.get(CONFIG)
    top, tables, keys = read_config(path) if path else (Layer(""), {}, ())
    chosen = _choose([top, *above])
    values = _fields(chosen)
    if tables or "models_dir" in values:
        _refuse_single_model(chosen)
    elif not values.keys() & {"model", "hf_repo", "hf_file"}:
        values["hf_repo"] = DEFAULT_REPO
    chosen_by_model = {name: _choose([top, table, *above]) for name, table in tables.items()}
    settings = Settings(
        cache_dir=values.get("cache_dir") or platformdirs.user_cache_dir("slotwise", appauthor=False),
        data_dir=values.get("data_dir") or platformdirs.user_data_dir("slotwise", appauthor=False),
        keys=keys,
        model=_model(values),
        models={name: _model(_fields(own)) for name, own in chosen_by_model.items()},
        http=_build(HttpSettings, values),
        responses=_build(ResponseSettings, values),
        limits=_build(Limits, values),
        supervision=_build(SupervisionSettings, values),
        log=_build(LogSettings, values),
    )
    warnings = [warning for layer in (top, *tables.values(), *above) for warning in layer.warnings]
    if _KEY_FILE in chosen and any(re.search(r"\s#\S", line) for line in chosen[_KEY_FILE][0]):
        warnings.append(_TWO_READINGS)
    origins = _origins([chosen, *chosen_by_model.values()])
    return Loaded(settings, origins, warnings, lambda: load(read_flags(flags.arguments)[0], environment))


def _choose(layers: Sequence[Layer]) -> Chosen:
    """Each option's value from the last layer that gives it, in the order in which they apply."""
    chosen: Chosen = {}
    for layer in layers:
        for group in _RIVALS:
            given = [option.spelling for option in group if option in layer.values]
            if len(given) > 1:
                raise StartupError(f"{layer.origin}: give {given[0]} or {given[1]}, not both")
            if given:
                chosen = {option: entry for option, entry in chosen.items() if option not in group}
        for option, value in layer.values.items():
            chosen.pop(option, None)
            chosen[option] = value, layer
    return chosen


def _fields(chosen: Chosen) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for option, (given, _) in chosen.items():
        for name, value in option.sets(given).items():
            values[name] = joined(values[name], value) if name in values and BY_NAME[name].flag.repeats else value
    return values


def _build(section: type[S], values: Mapping[str, Any]) -> S:
    return section(**{field.name: values[field.name] for field in structs.fields(section) if field.name in values})


def _model(values: Mapping[str, Any]) -> ModelSettings:
    if "hf_file" in values and "hf_repo" not in values:
        raise StartupError(f"--hf-file {values['hf_file']} needs its repository: give --hf-repo too")
    if (folder := values.get("media_path")) and not os.path.isdir(folder):
        raise StartupError(f"--media-path {folder} is not a folder")
    given = {name: value for name, value in values.items() if name in SAMPLING_FLAGS}
    try:
        sampling = read_sampling(given)
    except RequestError as error:
        raise StartupError(f"the defaults for requests do not go together: {error.message}") from None
    return ModelSettings(
        source=_build(SourceSettings, values),
        engine=_build(EngineSettings, values),
        chat=_build(ChatSettings, values),
        media=_build(MediaSettings, values),
        adapters=_build(AdapterSettings, values),
        sampling=sampling,
        sampling_given=frozenset(given),
    )


def _refuse_single_model(chosen: Chosen) -> None:
    for option, (_, layer) in chosen.items():
        if option.name in _IDENTITY:
            raise StartupError(
                f"{layer.origin}: {option.spelling} is for a server of one model; with several, put it in [models.NAME]"
            )


def _origins(choices: Sequence[Chosen]) -> dict[str, dict[str, Any]]:
    origins: dict[str, dict[str, Any]] = {}
    for chosen in choices:
        for option, (value, layer) in chosen.items():
            if value != option.default:
                origins.setdefault(layer.origin, {})[option.name] = _shown(option, value)
    return origins


def _shown(option: Option, value: Any) -> Any:
    if any(BY_NAME[name].flag.secret for name in option.sets(value)):
        return "(hidden)"
    if isinstance(value, bool | int) or value is None:
        return value
    text = ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    return text if len(text) <= _SHOWN_LENGTH else f"({len(text)} characters)"
