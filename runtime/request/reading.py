"""Parameters from JSON. Every route's `SamplingParams` is built, validated and normalised here, and only here."""

import difflib
import reprlib
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import inspect, structs

from runtime.errors import RequestError
from runtime.request.params import (
    FLOAT32_MAX,
    INT32_MAX,
    MAX_ADAPTER_SCALE,
    MAX_PATTERN_SIZE,
    RequestPlacement,
    SamplingParams,
)
from runtime.request.spellings import ALIASES, FORMS, NEUTRAL, NO_EFFECT, SWITCHES, UNSUPPORTED, probs_asked, whole

FIELDS = {field.name: field.type for group in (SamplingParams, RequestPlacement) for field in structs.fields(group)}
KNOWN_KEYS = frozenset({*FIELDS, *ALIASES, *UNSUPPORTED, *NO_EFFECT, "cache_control", "prompt_cache_options"})
_PARAMETER_KEYS = frozenset({*FIELDS, *ALIASES})
# The order in which keys are read. Of those for one field, the last wins.
_RANKS = {key: rank for rank, key in enumerate([*UNSUPPORTED, *reversed(ALIASES), *FIELDS])}

# Clients send these for "no opinion", so they leave the operator's setting in force.
_NO_OPINION: dict[str, Any] = {"n_predict": -1, "reasoning_budget_tokens": -1, "stop": (), "grammar": "", "lora": ()}
_TAKES = {
    "seed": "an integer of 0 or more, or -1",
    "top_k": "an integer of -1 or more",
    "stop": "a string of 1 to 1024 characters, or a list of them",
    "logit_bias": "an object, or a list of pairs, of a token id or a text and a number or false",
    "prediction": "a string, or an object whose `content` is a string or a list of text parts",
    "repetition_detection": (
        f"true, false, or an object with a `max_pattern_size` of up to {MAX_PATTERN_SIZE}, a `min_pattern_size` of up "
        "to that, and a `min_count` of 2 or more"
    ),
    "lora": f"a list of objects with an `id`, and a `scale` from -{MAX_ADAPTER_SCALE} to {MAX_ADAPTER_SCALE}",
}


def read_params(
    body: Mapping[str, Any], defaults: SamplingParams, implied: Mapping[str, Any] | None = None
) -> SamplingParams:
    """Return the parameters of a request.

    From the strongest to the weakest, a value comes from `extra_params`, the body's top level, what the dialect's own
    fields imply, or the defaults.
    """
    values = _read(defaults, body, implied or {})
    if values.get("json_schema") == {}:
        # Front ends send both fields empty where neither is in use. Alone, the empty schema means any object.
        values["json_schema"] = None if "grammar" in values else {"type": "object"}
    if values.get("json_schema") and values.get("grammar"):
        raise RequestError("Give either a `grammar` or a JSON schema, not both", param="grammar")
    if len(set(samplers := values.get("samplers") or ())) < len(samplers):
        raise RequestError("`samplers` takes each sampler at most once", param="samplers")
    values = {name: value for name, value in values.items() if value not in (None, _NO_OPINION.get(name))}
    if values.keys() & {"grammar", "json_schema"}:
        values = {"grammar": "", "json_schema": None} | values
    return structs.replace(defaults, **values)


def read_placement(body: Mapping[str, Any], conversation_key: str = "") -> RequestPlacement:
    implied = {"prompt_cache_key": conversation_key, "prompt_cache_retention": "5m" if _marks_cache(body) else None}
    placement = RequestPlacement(**_read(RequestPlacement(), body, implied))
    return structs.replace(placement, generate=False) if _asks_to_prewarm(body) else placement


def _asks_to_prewarm(body: Mapping[str, Any]) -> bool:
    """OpenAI's `prompt_cache_options.prewarm`, which wins over `generate`."""
    options = _extra_params(body).get("prompt_cache_options", body.get("prompt_cache_options"))
    if options is None:
        return False
    if not isinstance(options, dict):
        raise RequestError("`prompt_cache_options` takes an object", param="prompt_cache_options")
    if not isinstance(prewarm := options.get("prewarm"), bool | None):
        param = "prompt_cache_options.prewarm"
        raise RequestError(f"`{param}` takes true or false, not {_shown(prewarm)}", param=param)
    return bool(prewarm)


def _marks_cache(value: Any, depth: int = 3) -> bool:
    """Whether Anthropic's `cache_control` stands on the request, a tool, a message or a block of content."""
    if isinstance(value, list):
        return any(_marks_cache(item, depth) for item in value if isinstance(item, dict))
    if not isinstance(value, dict) or not depth:
        return False
    inner = (value[name] for name in ("system", "tools", "messages", "content") if name in value)
    return bool(value.get("cache_control")) or any(_marks_cache(part, depth - 1) for part in inner)


def describe(name: str) -> str:
    """What a field takes, in words."""
    return _TAKES.get(name) or _in_words(inspect.type_info(FIELDS[name]))


def _read(
    defaults: SamplingParams | RequestPlacement, body: Mapping[str, Any], implied: Mapping[str, Any]
) -> dict[str, Any]:
    given = _named(implied) | _named(body) | _named(_extra_params(body))

    def is_switched_off(name: str) -> bool:
        switch = SWITCHES.get(name)
        return bool(switch and not (given[switch][1] if switch in given else getattr(defaults, switch)))

    values = {}
    for name in filter(given.__contains__, defaults.__struct_fields__):
        try:
            values[name] = _value(name, *given[name])
        except RequestError:
            # A number that is out of range is let pass if its sampler is off, since it then has no effect.
            if not (is_switched_off(name) and type(given[name][1]) in (int, float)):
                raise
    return values


def _extra_params(body: Mapping[str, Any]) -> Mapping[str, Any]:
    if (extra := body.get("extra_params")) is None:
        return {}
    if not isinstance(extra, dict):
        raise RequestError("`extra_params` takes an object", param="extra_params")
    for key in extra:
        if key not in KNOWN_KEYS:
            (nearest,) = difflib.get_close_matches(key[:64], [*FIELDS, *ALIASES], n=1, cutoff=0)
            message = f"`extra_params` has no parameter `{key[:64]}`; did you mean `{nearest}`?"
            raise RequestError(message, param=f"extra_params.{key[:64]}")
    return extra


def _named(layer: Mapping[str, Any]) -> dict[str, tuple[str, Any]]:
    """Return the parameters that `layer` sets, by their own names, each with the client's key and value."""
    if not layer:
        return {}
    for key in sorted(layer.keys() & UNSUPPORTED.keys(), key=_RANKS.__getitem__):
        if layer[key] and layer[key] != NEUTRAL.get(key):
            raise RequestError(f"`{key}` is not supported: {UNSUPPORTED[key]}", param=key)
    keys = sorted(layer.keys() & _PARAMETER_KEYS, key=_RANKS.__getitem__)
    found = {ALIASES.get(key, key): (key, layer[key]) for key in keys if layer[key] is not None}
    if "n_probs" in found and layer.get("n_probs") is None:
        key, _ = found.pop("n_probs")
        if (count := probs_asked(layer)) is not None:
            found["n_probs"] = key, count or 1
    return found


def _value(name: str, key: str, given: Any) -> Any:
    value = whole(given) if isinstance(given, float) and abs(given) < 2**64 else given
    try:
        return msgspec.convert(FORMS[name](value) if name in FORMS else value, FIELDS[name])
    except msgspec.ValidationError:
        raise RequestError(f"`{key}` takes {describe(name)}, not {_shown(given)}", param=key) from None


def _shown(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else reprlib.repr(value)


def _in_words(kind: inspect.Type) -> str:
    match kind:
        case inspect.Metadata(type=inner) | inspect.UnionType(types=(inner, inspect.NoneType())):
            return _in_words(inner)
        case inspect.IntType(ge=least, le=most) | inspect.FloatType(ge=least, le=most):
            noun = "an integer" if isinstance(kind, inspect.IntType) else "a number"
            if most == FLOAT32_MAX:
                return f"{noun} of {least} or more"
            return f"{noun} from {least} to {'2^31-1' if most == INT32_MAX else most}"
        case inspect.BoolType():
            return "true or false"
        case inspect.StrType(max_length=longest):
            return f"a string of up to {longest} characters" if longest else "a string"
        case inspect.LiteralType(values=values):
            return "one of " + ", ".join(map(str, values))
        case inspect.VarTupleType(item_type=item, max_length=longest):
            return f"a list of up to {longest} items, each {_in_words(item)}"
    return "an object"
