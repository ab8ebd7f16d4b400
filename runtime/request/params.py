"""Every parameter that reaches the engine. Dialects, flags, /slots, /props and the docs derive their fields here."""

from typing import Any, Literal

from msgspec import Struct

RANDOM_SEED = 0xFFFFFFFF

SamplerName = Literal[
    "penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature", "infill", "adaptive_p"
]
ReasoningFormat = Literal["none", "deepseek", "deepseek-legacy"]


class Bias(Struct, frozen=True):
    """A shift of one token's logit, or of every token of a text. Minus infinity bans it."""

    token: int | str
    bias: float


class SamplingParams(Struct, frozen=True, kw_only=True):
    seed: int = RANDOM_SEED
    temperature: float = 0.8
    dynatemp_range: float = 0.0
    dynatemp_exponent: float = 1.0
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    typical_p: float = 1.0
    top_n_sigma: float = -1.0
    xtc_probability: float = 0.0
    xtc_threshold: float = 0.1
    repeat_last_n: int = 64
    repeat_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    dry_multiplier: float = 0.0
    dry_base: float = 1.75
    dry_allowed_length: int = 2
    dry_penalty_last_n: int = 64
    dry_sequence_breakers: tuple[str, ...] = ("\n", ":", '"', "*")
    mirostat: int = 0
    mirostat_tau: float = 5.0
    mirostat_eta: float = 0.1
    adaptive_target: float = -1.0
    adaptive_decay: float = 0.9
    min_keep: int = 0
    samplers: tuple[SamplerName, ...] = (
        "penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature",
    )  # fmt: skip
    logit_bias: tuple[Bias, ...] = ()
    ignore_eos: bool = False

    n_predict: int = -1
    n_cmpl: int = 1
    n_keep: int = 0
    n_discard: int = 0
    n_indent: int = 0
    t_max_predict_ms: int = -1
    stop: tuple[str, ...] = ()
    grammar: str = ""
    json_schema: dict[str, Any] | None = None
    reasoning_format: ReasoningFormat = "deepseek"
    reasoning_budget_tokens: int = -1
    reasoning_budget_message: str = ""

    n_probs: int = 0
    post_sampling_probs: bool = False
    timings_per_token: bool = False
    return_progress: bool = False
    return_tokens: bool = False
    cache_prompt: bool = True


class Placement(Struct, frozen=True, kw_only=True):
    """Where a request runs, and whose cache it may use."""

    id_slot: int = -1
    prompt_cache_key: str = ""
    cache_salt: str = ""
