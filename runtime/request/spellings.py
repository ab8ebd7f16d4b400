"""The other names and forms in which clients send parameters."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, get_args

import msgspec

from runtime.request.params import RANDOM_SEED, SamplerName

# A field's own name wins over its aliases, and an earlier alias over a later one.
ALIASES = {
    "max_completion_tokens": "n_predict",
    "max_output_tokens": "n_predict",
    "max_tokens": "n_predict",
    "n": "n_cmpl",
    "slot_id": "id_slot",
    "stop_sequences": "stop",
    "repetition_penalty": "repeat_penalty",
    "mirostat_mode": "mirostat",
    "thinking_budget_tokens": "reasoning_budget_tokens",
    "top_logprobs": "n_probs",
    "logprobs": "n_probs",
}

# Known elsewhere, and unable to change an answer here.
NO_EFFECT = frozenset(
    """
    backend_sampling client_metadata context_management grammar_triggers inference_geo max_tool_calls
    metadata n_cache_reuse safety_identifier
    speculative.n_max speculative.n_min speculative.p_min speculative.type speed store t_max_prompt_ms
    truncation verbosity web_search_options
    """.split()  # noqa: SIM905
)

_RESPONSES_ONLY = "it is a field of /v1/responses, at the top level"
_TEXT_ONLY = "replies are only text"
_OWN_TAGS = "the reasoning tags come from the chat template"
_CONSTRAIN = "use `json_schema` or `grammar`"
# These would change the answer, so each is refused, with this advice, unless it is empty or has its neutral value.
UNSUPPORTED = {
    "best_of": "use `n` and choose among the replies",
    "grammar_lazy": "a grammar applies to the whole answer; use `tools` for calls",
    "preserved_tokens": "`return_tokens` gives every generated token",
    "reasoning_budget_start_tag": _OWN_TAGS,
    "reasoning_budget_end_tag": _OWN_TAGS,
    "reasoning_budget_end_tags": _OWN_TAGS,
    "previous_response_id": _RESPONSES_ONLY,
    "conversation": _RESPONSES_ONLY,
    "background": _RESPONSES_ONLY,
    "container": "slotwise runs no code for a client",
    "compaction": "ask the model for a summary",
    "mcp_servers": "send the servers' tools in `tools`",
    "functions": "use `tools`",
    "function_call": "use `tool_choice`",
    "modalities": _TEXT_ONLY,
    "audio": _TEXT_ONLY,
    "image_data": "send pictures as `multimodal_data` in the `prompt`",
    "guided_json": _CONSTRAIN,
    "guided_regex": _CONSTRAIN,
    "guided_choice": _CONSTRAIN,
    "guided_grammar": _CONSTRAIN,
    "structured_outputs": _CONSTRAIN,
    "stop_token_ids": "use `stop`",
    "min_tokens": "use `ignore_eos` with `n_predict`",
    "prompt_logprobs": "use `echo` with `logprobs` on /v1/completions",
}
NEUTRAL: dict[str, Any] = {"best_of": 1, "modalities": ["text"]}

# Front ends save these whether or not their sampler is on, and often as 0. Each is checked only while its switch is on.
SWITCHES = {
    **dict.fromkeys(("dry_base", "dry_allowed_length", "dry_penalty_last_n"), "dry_multiplier"),
    **dict.fromkeys(("mirostat_tau", "mirostat_eta"), "mirostat"),
    "dynatemp_exponent": "dynatemp_range",
    "xtc_threshold": "xtc_probability",
}

# llama.cpp has dropped tail-free sampling, which was off by default and is still in saved orders of samplers.
_RETIRED_SAMPLERS = ("f", "tfs", "tfsz")
_SAMPLER_LETTERS = {
    "e": "penalties", "d": "dry", "s": "top_n_sigma", "k": "top_k", "y": "typ_p", "p": "top_p", "m": "min_p",
    "x": "xtc", "t": "temperature", "i": "infill", "a": "adaptive_p",
}  # fmt: skip
_SAMPLER_NAMES = {name.replace("_", ""): name for name in get_args(SamplerName)} | {
    "nucleus": "top_p", "temp": "temperature", "typ": "typ_p", "typical": "typ_p", "typicalp": "typ_p",
}  # fmt: skip


def probs_asked(given: Mapping[str, Any]) -> Any:
    """How many alternatives `logprobs` and `top_logprobs` ask for. 0 is the chosen token alone, and None nothing."""
    logprobs, top = given.get("logprobs"), given.get("top_logprobs")
    if logprobs is True:
        return top or 0
    return top or (None if logprobs is False else logprobs)


def whole(value: Any) -> Any:
    """Turn 50.0 into 50, since many languages have only one number type."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _seed(value: Any) -> Any:
    if value == -1:
        return RANDOM_SEED
    # OpenAI's seeds have 64 bits. The remainder is never the one that means random.
    return value % RANDOM_SEED if isinstance(value, int) and RANDOM_SEED < value < 2**64 else value


def _samplers(value: Any) -> Any:
    if isinstance(value, str):
        letters = re.fullmatch("[a-z]*", value) and value not in _SAMPLER_NAMES
        value = [_SAMPLER_LETTERS.get(letter, letter) for letter in value] if letters else re.split("[;,]", value)
    if not isinstance(value, list):
        return value
    spelled = ((name, re.sub(r"[-_\s]", "", str(name).lower())) for name in value)
    return [_SAMPLER_NAMES.get(plain, name) for name, plain in spelled if plain not in _RETIRED_SAMPLERS]


def _breakers(value: Any) -> Any:
    """Read DRY's breakers. Some front ends send the list as a string of JSON, as it was typed into a text field."""
    try:
        return msgspec.json.decode(value.strip() or "[]") if isinstance(value, str) else value
    except (msgspec.DecodeError, RecursionError):
        return value


def _stop(value: Any) -> Any:
    """An empty string is a text field that nobody filled in."""
    value = [value] if isinstance(value, str) else value
    return [text for text in value if text != ""] if isinstance(value, list) else value


def _bias(entry: Any) -> Any:
    match entry:
        case [token, bias] | {"token": token, "bias": bias}:
            # Null is how a ban reads in `generation_settings`, since JSON has no infinity.
            return {"token": whole(token), "bias": -math.inf if bias is False or bias is None else bias}
    return entry


def _logit_bias(value: Any) -> Any:
    if isinstance(value, dict):
        value = [(int(key) if key.isdecimal() and len(key) < 20 else key, bias) for key, bias in value.items()]
    return [_bias(entry) for entry in value] if isinstance(value, list) else value


def _prediction(value: Any) -> Any:
    match value:
        case {"content": str(text)}:
            return text
        case {"content": list(parts)} if all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in parts):
            return "".join(part["text"] for part in parts)
    return "" if value == {} else value


# Each turns a field's other forms into its own, and leaves what it does not know for validation to refuse.
FORMS: dict[str, Callable[[Any], Any]] = {
    "seed": _seed,
    "top_k": lambda value: 0 if value == -1 else value,
    # llama-server's -2 was "until the context is full", which is where every reply ends here.
    "n_predict": lambda value: -1 if value == -2 else value,
    "dry_sequence_breakers": _breakers,
    "stop": _stop,
    "samplers": _samplers,
    "logit_bias": _logit_bias,
    "prediction": _prediction,
    "lora": lambda value: value or (),
    "reasoning_format": lambda value: "deepseek" if value == "auto" else value,
}
