"""llama-server's flags for the defaults of request parameters. Their ranges and help are the parameters' own."""

import math
import re
from dataclasses import replace

from runtime.settings.flag import Flag
from runtime.settings.values import JSON_OBJECT, NAME, SWITCH, TEXT, ValueKind, listed, real, whole

_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "'": "'", '"': '"', "\\": "\\"}


def _texts(raw: object) -> tuple[str, ...]:
    """One text, in which a shell user writes a line break as \\n, or a TOML array, which has escapes of its own."""
    if isinstance(raw, list):
        return tuple(TEXT.read(entry) for entry in raw)
    if raw == "":
        # Scripts pass -r "$STOP" whether or not they have one.
        return ()
    return (re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), TEXT.read(raw)),)


def _bias(raw: object) -> list[float | bool]:
    parts = re.fullmatch(r"(\d+)([+-].+)", TEXT.read(raw))
    if parts is None:
        raise ValueError
    bias = float(parts[2])
    return [int(parts[1]), False if bias == -math.inf else bias]


_WHOLE = replace(whole(-(2**53), 2**53), takes="a whole number")
_REAL = real()
_TEXTS = ValueKind("TEXT", "text", _texts)

SAMPLING_FLAGS = {
    "seed": Flag("", _WHOLE, names="-s"),
    "temperature": Flag("", _REAL, names="--temp", env="TEMPERATURE"),
    "dynatemp_range": Flag("", _REAL),
    "dynatemp_exponent": Flag("", _REAL, names="--dynatemp-exp"),
    "top_k": Flag("", _WHOLE, env="TOP_K"),
    "top_p": Flag("", _REAL, env="TOP_P"),
    "min_p": Flag("", _REAL, env="MIN_P"),
    "typical_p": Flag("", _REAL, names="--typical"),
    "top_n_sigma": Flag("", _REAL, names="--top-nsigma"),
    "xtc_probability": Flag("", _REAL),
    "xtc_threshold": Flag("", _REAL),
    "repeat_last_n": Flag("", _WHOLE),
    "repeat_penalty": Flag("", _REAL, env="REPEAT_PENALTY"),
    "presence_penalty": Flag("", _REAL, env="PRESENCE_PENALTY"),
    "frequency_penalty": Flag("", _REAL, env="FREQUENCY_PENALTY"),
    "dry_multiplier": Flag("", _REAL),
    "dry_base": Flag("", _REAL),
    "dry_allowed_length": Flag("", _WHOLE),
    "dry_penalty_last_n": Flag("", _WHOLE),
    "dry_sequence_breakers": Flag("", _TEXTS.or_words({"none": ()}), names="--dry-sequence-breaker", repeats=True),
    "mirostat": Flag("", _WHOLE),
    "mirostat_tau": Flag("", _REAL, names="--mirostat-ent"),
    "mirostat_eta": Flag("", _REAL, names="--mirostat-lr"),
    "adaptive_target": Flag("", _REAL),
    "adaptive_decay": Flag("", _REAL),
    "samplers": Flag("", listed(NAME, ";,")),
    "logit_bias": Flag(
        "Shift a token's logit, as in 15043+1; 15043-inf bans it.",
        listed(ValueKind("ID+X", "a token id and a signed number, as in 15043+1", _bias)),
        names="-l",
        repeats=True,
    ),
    "ignore_eos": Flag(""),
    "repetition_detection": Flag("", SWITCH),
    "n_predict": Flag("", _WHOLE, names="-n --predict", env="N_PREDICT"),
    "n_keep": Flag("", _WHOLE, names="--keep"),
    "stop": Flag("", _TEXTS, names="-r --reverse-prompt", repeats=True),
    "grammar": Flag("", TEXT),
    "json_schema": Flag("", JSON_OBJECT, names="-j"),
    "reasoning_format": Flag("", NAME.or_words({"auto": "deepseek"}), env="THINK"),
    "reasoning_budget_tokens": Flag("", _WHOLE, names="--reasoning-budget", env="THINK_BUDGET"),
    "reasoning_budget_message": Flag("", TEXT, env="THINK_BUDGET_MESSAGE"),
    "cache_prompt": Flag("", env="CACHE_PROMPT"),
}
