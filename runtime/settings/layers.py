"""What the flags say, and what the environment says, each read into a layer of checked values."""

import difflib
import functools
import os
import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from runtime.errors import RequestError, StartupError
from runtime.request.params import SamplingParams
from runtime.request.reading import read_params
from runtime.settings.adapters import ScaledFiles
from runtime.settings.foreign import ALWAYS, ForeignFlag
from runtime.settings.table import BY_SPELLING, BY_VARIABLE, Option
from runtime.settings.values import SWITCH, ValueKind

_NUMBER = re.compile(r"[-+]?[\d.]+")


@dataclass
class Layer:
    """The options that one source gives. Relative paths start from `folder`."""

    origin: str
    folder: str = ""
    values: dict[Option, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    arguments: Sequence[str] = ()
    """The command line that it was read from, if it was."""

    def give(self, entry: Option | ForeignFlag, raw: object, label: str, *, negated: bool = False) -> None:
        """Take one value. `label` is how the operator named it; `negated` says that name was a switch's "no" form."""
        if isinstance(entry, ForeignFlag):
            self._pass_over(entry, raw, label, negated)
            return
        if entry.kind.is_path and isinstance(raw, str) and raw and not raw.startswith("~"):
            raw = os.path.join(self.folder, raw)
        kind = entry.kind
        if isinstance(kind, ScaledFiles):
            kind = replace(kind, read=functools.partial(kind.read, folder=self.folder))
        value = read_value(kind, raw, label, secret=entry.flag.secret)
        if entry.section is SamplingParams:
            _check_parameters(entry.sets(value), label)
        if negated:
            value = not value
        self.values[entry] = joined(self.values[entry], value) if entry.flag.repeats and entry in self.values else value

    def _pass_over(self, entry: ForeignFlag, raw: object, label: str, negated: bool) -> None:
        if not entry.takes_value and read_value(SWITCH, raw, label) == negated:
            # Turned off, a switch means its opposite: LLAMA_ARG_JINJA=false is --no-jinja.
            opposite = _opposite(entry)
            if opposite is None:
                return
            entry, label = opposite, f"{label}={raw}"
        if entry.refused:
            raise StartupError(f"{label} is not supported: {entry.reason}")
        if entry.reason != ALWAYS:
            self.warnings.append(f"{label} has no effect: {entry.reason}")


def joined(earlier: Any, later: Any) -> Any:
    return earlier | later if isinstance(earlier, dict) else earlier + later


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    nearest = difflib.get_close_matches(word, known, n=1, cutoff=cutoff)
    return f"; did you mean {nearest[0]}?" if nearest else ""


def is_off(entry: Option | ForeignFlag, spelling: str) -> bool:
    return isinstance(entry, Option) and spelling in entry.off_spellings


def _opposite(entry: ForeignFlag) -> ForeignFlag | None:
    for name in entry.spellings:
        other = BY_SPELLING.get(name.replace("--no-", "--") if name.startswith("--no-") else f"--no-{name[2:]}")
        if isinstance(other, ForeignFlag):
            return other
    return None


def read_value(kind: ValueKind, raw: object, label: str, *, secret: bool = False) -> Any:
    try:
        return kind.read(raw)
    except ValueError:
        shown = repr(raw) if kind.is_path else reprlib.repr(raw)
        raise StartupError(f"{label} takes {kind.takes}" + ("" if secret else f", not {shown}")) from None
    except StartupError as error:
        raise StartupError(f"{label}: {error}") from None


def read_sampling(values: Mapping[str, Any]) -> SamplingParams:
    """Defaults pass the same checks as a request's parameters."""
    body = {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}
    return read_params(body, SamplingParams())


def _check_parameters(values: Mapping[str, Any], label: str) -> None:
    try:
        read_sampling(values)
    except RequestError as error:
        raise StartupError(f"{label}: {error.message}") from None


def _is_switch(entry: Option | ForeignFlag) -> bool:
    return entry.kind is SWITCH if isinstance(entry, Option) else not entry.takes_value


def _is_flag(word: str) -> bool:
    return word.partition("=")[0] in BY_SPELLING


def read_flags(arguments: Sequence[str]) -> tuple[Layer, list[str]]:
    """The flags' layer, and the words that belong to no flag."""
    layer, others, words = Layer("flags", arguments=arguments), [], list(reversed(arguments))
    while words:
        word = words.pop()
        if not word.startswith("-"):
            others.append(word)
            continue
        name, equals, value = word.partition("=")
        name = name.replace("_", "-")
        entry = BY_SPELLING.get(name)
        if entry is None:
            raise StartupError(f"unknown flag {name}{suggestion(name, BY_SPELLING)}")
        value = value if equals else _next_value(entry, name, words)
        if isinstance(entry, Option) and entry.flag.joins_number and words and _NUMBER.fullmatch(words[-1]):
            value += entry.flag.joins_number + words.pop()
        layer.give(entry, value, name, negated=is_off(entry, name))
    return layer, others


def _next_value(entry: Option | ForeignFlag, name: str, words: list[str]) -> str:
    if _is_switch(entry):
        return "true"
    if words and not _is_flag(words[-1]):
        return words.pop()
    if isinstance(entry, Option) and entry.flag.bare is not None:
        return entry.flag.bare
    raise StartupError(f"{name} needs a value")


def read_environment(environment: Mapping[str, str]) -> Layer:
    layer = Layer("environment")
    # A compose file passes on an unset variable as an empty one.
    for variable, value in sorted((variable, value) for variable, value in environment.items() if value):
        switch = BY_VARIABLE.get(variable.replace("LLAMA_ARG_NO_", "LLAMA_ARG_"))
        if variable in BY_VARIABLE:
            layer.give(BY_VARIABLE[variable], value, variable)
        elif switch is not None and _is_switch(switch):
            layer.give(switch, value, variable, negated=True)
        elif variable.startswith(("LLAMA_ARG_", "SLOTWISE_")) and (hint := _variable_hint(variable)) is not None:
            layer.warnings.append(f"unknown variable {variable}{hint}")
    return layer


def _variable_hint(variable: str) -> str | None:
    """None for the variables that Kubernetes sets when a service is called slotwise."""
    if variable.startswith(("SLOTWISE_SERVICE_", "SLOTWISE_PORT")):
        return None
    stem = variable.removeprefix("LLAMA_ARG_").removeprefix("SLOTWISE_")
    entry = BY_SPELLING.get("--" + stem.lower().replace("_", "-"))
    if entry is not None and entry.variables:
        return f"; did you mean {entry.variables[0]}?"
    return suggestion(variable, BY_VARIABLE, cutoff=0.8)
