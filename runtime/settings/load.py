"""Lay flags over the environment over the config file, and build the settings."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import platformdirs
from msgspec import Struct, structs

from runtime.errors import RequestError, StartupError
from runtime.settings.adapters import AdapterSettings
from runtime.settings.bundles import BUNDLES
from runtime.settings.engine import EngineSettings
from runtime.settings.file import read_config
from runtime.settings.key_tables import KeyTables
from runtime.settings.keys import Key
from runtime.settings.layers import Layer, joined, read_environment, read_flags, read_sampling
from runtime.settings.media import MediaSettings
from runtime.settings.preset import read_preset
from runtime.settings.responses import ResponseSettings
from runtime.settings.router import LoadingSettings, RouterSettings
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
from runtime.settings.server_folder import own_folder
from runtime.settings.table import BY_NAME, CONFIG, Option

S = TypeVar("S", bound=Struct)
Chosen = dict[Option, tuple[Any, Layer]]

# Within a group, a higher layer's choice replaces a lower one's, and one layer may make only one.
_RIVALS = [
    [BY_NAME[name] for name in group]
    for group in (
        ("model", "hf_repo"),
        ("model", "hf_file"),
        ("model_url", "hf_repo"),
        ("model_draft", "hf_repo_draft"),
        ("chat_template", "chat_template_file"),
        ("grammar", "grammar_file", "json_schema", "json_schema_file"),
    )
]
_IDENTITY = ("model", "model_url", "hf_repo", "hf_file", "alias")
_SHOWN_LENGTH = 200
_KEY_FILE = BY_NAME["api_key_file"]
_NO_COMMENT = "a line of the key file has the form `A #B`, and all of it is the key; write a comment as `A # B`"


@dataclass(frozen=True)
class LoadedSettings:
    settings: Settings
    origins: dict[str, dict[str, Any]]
    """For each source, the settings that it moved from their defaults, fit for a log."""
    warnings: list[str]
    again: Callable[[], "LoadedSettings"]
    """Load from the same flags and environment, reading anew every file that they name."""


def load(flags: Layer, environment: Mapping[str, str]) -> LoadedSettings:
    env = read_environment(environment)
    path = flags.values.get(CONFIG) or env.values.get(CONFIG)
    top, tables, key_tables = read_config(path) if path else (Layer(""), {}, KeyTables())
    preset = _fields(_choose([top, env, flags])).get("models_preset")
    shared, presets = read_preset(preset) if preset else (Layer(""), {})

    def choose(model: str) -> Chosen:
        """As in llama-server, a preset beats the environment."""
        return _choose([top, tables.get(model, Layer("")), env, shared, presets.get(model, Layer("")), flags])

    chosen, chosen_by_model = choose(""), {name: choose(name) for name in tables | presets}
    values = _fields(chosen)
    named = values.keys() & {"model", "model_url", "hf_repo", "hf_file"}
    if not (named or chosen_by_model or "models_dir" in values) and values.keys() & RouterSettings.__struct_fields__:
        values.setdefault("models_cache", True)
    if chosen_by_model or preset or "models_dir" in values or values.get("models_cache"):
        _refuse_single_model(chosen)
    elif not named:
        values["hf_repo"] = DEFAULT_REPO
    data_dir = os.path.realpath(values.get("data_dir") or platformdirs.user_data_dir("slotwise", appauthor=False))
    config = os.path.abspath(path) if path else ""
    http = _build(HttpSettings, values)
    if key_tables.defaults != Key() and not (key_tables.keys or http.api_key):
        raise StartupError(f"{path}: [key-defaults] limits keys and the guest, and the server has neither")
    settings = Settings(
        cache_dir=values.get("cache_dir") or platformdirs.user_cache_dir("slotwise", appauthor=False),
        data_dir=data_dir,
        server_dir=data_dir if "data_dir" in values else own_folder(data_dir, config, http, flags.arguments),
        config=config,
        keys=key_tables.keys,
        key_defaults=key_tables.defaults,
        model=_model(values),
        models={name: _model(_fields(own)) for name, own in chosen_by_model.items()},
        http=http,
        responses=_build(ResponseSettings, values),
        limits=_build(Limits, values),
        supervision=_build(SupervisionSettings, values),
        router=_build(RouterSettings, values),
        cache_list=values.get("cache_list", False),
        log=_build(LogSettings, values),
    )
    warnings = [
        warning
        for layer in (top, *tables.values(), shared, *presets.values(), env, flags)
        for warning in layer.warnings
    ]
    if _KEY_FILE in chosen and any(re.search(r"\s#\S", line) for line in chosen[_KEY_FILE][0]):
        warnings.append(_NO_COMMENT)
    origins = _origins([chosen, *chosen_by_model.values()])
    return LoadedSettings(settings, origins, warnings, lambda: load(read_flags(flags.arguments)[0], environment))


def _choose(layers: Sequence[Layer]) -> Chosen:
    """Each option's value from the last layer that gives it, in the order in which they apply."""
    chosen: Chosen = {}
    for layer in (part for whole in layers for part in (*_bundles(whole), whole)):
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


def _bundles(layer: Layer) -> Iterator[Layer]:
    for option, given in layer.values.items():
        if given and option.name in BUNDLES:
            yield Layer(option.spelling, values=read_flags(BUNDLES[option.name].split())[0].values)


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
        loading=_build(LoadingSettings, values),
        sampling=sampling,
        sampling_given=frozenset(given),
    )


def _refuse_single_model(chosen: Chosen) -> None:
    for option, (_, layer) in chosen.items():
        if option.name in _IDENTITY:
            raise StartupError(
                f"{layer.origin}: {option.spelling} is for a server of one model; with several, give it for one of them"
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
