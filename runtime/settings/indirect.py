"""Flags that are another way to set fields that have flags of their own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from runtime.settings.flag import Flag
from runtime.settings.keys import read_key_file
from runtime.settings.values import JSON_OBJECT, NAME, TEXT, ValueKind, choice, file_of, whole


class Indirect(NamedTuple):
    name: str
    beside: str
    """The field next to which the help lists it."""
    flag: Flag
    sets: Callable[[Any], dict[str, Any]]


_KEY_FILE = file_of(ValueKind("", "at least one key", read_key_file))
_LETTER = choice(
    {"e": "penalties", "d": "dry", "s": "top_n_sigma", "k": "top_k", "y": "typ_p", "p": "top_p", "m": "min_p"}
    | {"x": "xtc", "t": "temperature", "i": "infill", "a": "adaptive_p"}
)
_LETTERS = replace(
    _LETTER,
    placeholder="LETTERS",
    takes=f"letters that are each {_LETTER.takes}",
    read=lambda raw: tuple(map(_LETTER.read, TEXT.read(raw))),
)
_LOAD_MODE = choice({mode: mode.split("+") for mode in ("auto", "none", "mmap", "mlock", "mmap+mlock")})
_DROP_REASONING = ("clear_thinking", "truncate_history_thinking", "drop_thinking")
_LEVELS = ("error", "error", "warning", "info", "info", "debug")

INDIRECT = (
    Indirect(
        "load_mode",
        "mlock",
        Flag("--mmap and --mlock in one.", _LOAD_MODE, names="-lm", env="LOAD_MODE"),
        lambda modes: {"mmap": "mmap" in modes or "auto" in modes, "mlock": "mlock" in modes},
    ),
    Indirect(
        "reasoning_effort",
        "reasoning",
        Flag("The template's reasoning_effort, such as low or high.", NAME, env="REASONING_EFFORT"),
        lambda effort: {} if effort == "default" else {"chat_template_kwargs": {"reasoning_effort": effort}},
    ),
    Indirect(
        "reasoning_preserve",
        "reasoning",
        Flag("Ask the template to keep earlier turns' reasoning. Unset, it decides.", env="REASONING_PRESERVE"),
        lambda keep: {"chat_template_kwargs": {"preserve_thinking": keep} | dict.fromkeys(_DROP_REASONING, not keep)},
    ),
    Indirect(
        "sampler_seq",
        "samplers",
        Flag("The same, by letters, as in edskypmxt.", _LETTERS, names="--sampling-seq"),
        lambda samplers: {"samplers": samplers},
    ),
    Indirect("grammar_file", "grammar", Flag("The same, from a file.", file_of(TEXT)), lambda text: {"grammar": text}),
    Indirect(
        "json_schema_file",
        "json_schema",
        Flag("The same, from a file.", file_of(JSON_OBJECT), names="-jf"),
        lambda schema: {"json_schema": schema},
    ),
    Indirect(
        "api_key_file",
        "api_key",
        Flag("More keys, one a line; # starts a comment.", _KEY_FILE, env="API_KEY_FILE"),
        lambda keys: {"api_key": keys},
    ),
    Indirect(
        "verbose",
        "log_level",
        Flag("The debug level.", names="-v --log-verbose"),
        lambda on: {"log_level": "debug" if on else "info"},
    ),
    Indirect(
        "verbosity",
        "log_level",
        Flag(
            "1 is error, 2 warning, 3 and 4 info, 5 debug.",
            whole(0),
            names="-lv --log-verbosity",
            env="LOG_VERBOSITY",
        ),
        lambda level: {"log_level": _LEVELS[min(level, len(_LEVELS) - 1)]},
    ),
    Indirect(
        "log_jsonl",
        "log_format",
        Flag("The json format.", env="LOG_JSONL"),
        lambda on: {"log_format": "json" if on else "text"},
    ),
)
