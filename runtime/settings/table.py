"""The table of options, read off the settings' structs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args, get_origin

from msgspec import NODEFAULT, Meta, Struct, structs

from runtime.request.params import SamplingParams
from runtime.settings.adapters import AdapterSettings
from runtime.settings.bundles import BUNDLES
from runtime.settings.engine import EngineSettings
from runtime.settings.flag import Flag
from runtime.settings.foreign import FOREIGN, ForeignFlag
from runtime.settings.indirect import INDIRECT
from runtime.settings.media import MediaSettings
from runtime.settings.responses import ResponseSettings
from runtime.settings.router import LoadingSettings, RouterSettings
from runtime.settings.sampling import SAMPLING_FLAGS
from runtime.settings.schema import (
    ChatSettings,
    HttpSettings,
    Limits,
    LogSettings,
    Settings,
    SourceSettings,
    SupervisionSettings,
)
from runtime.settings.values import PATH, SWITCH, ValueKind, one_of

MODEL_SECTIONS: dict[type[Struct], str] = {
    SourceSettings: "Model",
    EngineSettings: "Engine",
    ChatSettings: "Chat",
    MediaSettings: "Pictures and audio",
    AdapterSettings: "Adapters",
    LoadingSettings: "Loading and unloading",
    SamplingParams: "Defaults for requests",
}
SECTIONS: dict[type[Struct], str] = {
    Settings: "General",
    **MODEL_SECTIONS,
    HttpSettings: "HTTP",
    ResponseSettings: "Stored responses",
    Limits: "Limits",
    SupervisionSettings: "Supervision",
    RouterSettings: "Several models",
    LogSettings: "Log",
}


@dataclass(frozen=True, eq=False)
class Option:
    name: str
    section: type[Struct]
    flag: Flag
    kind: ValueKind
    default: Any
    sets: Callable[[Any], dict[str, Any]]
    """The fields that a value sets."""

    @property
    def spelling(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def spellings(self) -> list[str]:
        names = self.flag.names.split()
        return [*(n for n in names if n[1] != "-"), self.spelling, *(n for n in names if n[1] == "-")]

    @property
    def off_spellings(self) -> list[str]:
        if self.kind is not SWITCH:
            return []
        return [*self.flag.off.split(), *(f"--no-{name[2:]}" for name in self.spellings if name[1] == "-")]

    @property
    def variables(self) -> list[str]:
        theirs = [name[1:] if name[0] == "$" else f"LLAMA_ARG_{name}" for name in self.flag.env.split()]
        return theirs or [f"SLOTWISE_{self.name.upper().replace('.', '_')}"]


def _kind_of(annotation: Any) -> ValueKind:
    for member in (annotation, *get_args(annotation)):
        if get_origin(member) is Literal:
            return one_of(*get_args(member))
    assert annotation is bool, f"a setting of type {annotation} must name its kind"
    return SWITCH


def _flag_of(name: str, metadata: list[Any]) -> Flag | None:
    for entry in metadata:
        if isinstance(entry, Flag):
            return entry
        if isinstance(entry, Meta) and (flag := SAMPLING_FLAGS.get(name)):
            return replace(flag, help=flag.help or f"{entry.description}.")
    return None


def _setter(name: str) -> Callable[[Any], dict[str, Any]]:
    return lambda value: {name: value}


def _options(section: type[Struct]) -> Iterator[Option]:
    for field in structs.fields(section):
        annotation, *metadata = get_args(field.type) or (field.type,)
        if flag := _flag_of(field.name, metadata):
            default = None if field.default is NODEFAULT else field.default
            yield Option(field.name, section, flag, flag.kind or _kind_of(annotation), default, _setter(field.name))
        for other in INDIRECT:
            if other.beside == field.name:
                yield Option(other.name, section, other.flag, other.flag.kind or SWITCH, None, other.sets)
    for name, flags in BUNDLES.items() if section is SourceSettings else ():
        yield Option(name, section, Flag(f"Short for {flags}."), SWITCH, None, lambda _: {})


CONFIG = Option("config", Settings, Flag("A TOML file of these settings."), PATH, None, lambda _: {})
OPTIONS = (CONFIG, *(option for section in SECTIONS for option in _options(section)))
BY_NAME = {option.name: option for option in OPTIONS}

BY_SPELLING: dict[str, Option | ForeignFlag] = {
    **{spelling: foreign for foreign in FOREIGN for spelling in foreign.spellings},
    **{spelling: option for option in OPTIONS for spelling in option.spellings + option.off_spellings},
}
BY_VARIABLE: dict[str, Option | ForeignFlag] = {
    **{variable: foreign for foreign in FOREIGN for variable in foreign.variables},
    **{variable: option for option in OPTIONS for variable in option.variables},
}
