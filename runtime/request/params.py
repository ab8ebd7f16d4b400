"""Every parameter that reaches the engine. Dialects, flags, /slots, /props and the docs derive their fields here."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

RANDOM_SEED = 0xFFFFFFFF
INT32_MAX = 2**31 - 1
FLOAT32_MAX = 3.4e38
# Far more overflows half-precision cells, and a cell that is not finite spoils every sequence in the pool.
MAX_ADAPTER_SCALE = 10
# A token may be compared with this many before it.
MAX_PATTERN_SIZE = 4096

SamplerName = Literal[
    "penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature", "infill", "adaptive_p"
]
ReasoningFormat = Literal["none", "deepseek", "deepseek-legacy"]
Word = Annotated[str, Meta(min_length=1, max_length=1024)]


def _int(description: str, least: int = 0, most: int = INT32_MAX) -> Meta:
    return Meta(description=description, ge=least, le=most)


def _float(description: str, least: float = 0, most: float = FLOAT32_MAX) -> Meta:
    return Meta(description=description, ge=least, le=most)


def _any(description: str, longest: int | None = None) -> Meta:
    return Meta(description=description, max_length=longest)


class Bias(Struct, frozen=True):
    """A shift of one token's logit, or of every token of a text. Minus infinity bans it."""

    token: Annotated[int, Meta(ge=0, le=INT32_MAX)] | str
    bias: Annotated[float, Meta(le=FLOAT32_MAX)]


class AdapterScale(Struct, frozen=True):
    id: Annotated[int, Meta(ge=0, le=INT32_MAX)]
    scale: Annotated[float, Meta(ge=-MAX_ADAPTER_SCALE, le=MAX_ADAPTER_SCALE)]


class RepetitionDetection(Struct, frozen=True, forbid_unknown_fields=True):
    """vLLM's rule for a loop: a pattern of so many tokens stands `min_count` times in a row."""

    max_pattern_size: Annotated[int, Meta(ge=0, le=MAX_PATTERN_SIZE)] = 0
    min_pattern_size: Annotated[int, Meta(ge=0)] = 0
    min_count: Annotated[int, Meta(ge=0, le=INT32_MAX)] = 0

    def __post_init__(self) -> None:
        if self.min_pattern_size > self.max_pattern_size or (self.max_pattern_size and self.min_count < 2):
            raise ValueError("the sizes are in the wrong order, or the count is too low")


class SamplingParams(Struct, frozen=True, kw_only=True):
    """A field's `Meta` holds its range and its description. `runtime.request.reading` builds one from JSON."""

    seed: Annotated[int, _int("Seed of this request's sampler; -1 picks a random one", 0, RANDOM_SEED)] = RANDOM_SEED
    temperature: Annotated[float, _float("Randomness of the text; 0 is greedy")] = 0.8
    dynatemp_range: Annotated[float, _float("How far the temperature may move with the entropy; 0 is off")] = 0.0
    dynatemp_exponent: Annotated[float, _float("Exponent that maps entropy to dynamic temperature")] = 1.0
    top_k: Annotated[int, _int("Keep this many of the likeliest tokens; 0 or -1 is off")] = 40
    top_p: Annotated[float, _float("Keep the likeliest tokens up to this total probability; 1 is off", 0, 1)] = 0.95
    min_p: Annotated[float, _float("Drop tokens below this share of the best one's probability; 0 is off", 0, 1)] = 0.05
    typical_p: Annotated[float, _float("Total probability kept by locally typical sampling; 1 is off", 0, 1)] = 1.0
    top_n_sigma: Annotated[
        float, _float("Keep tokens within this many standard deviations of the best logit; 0 or less is off", -1)
    ] = -1.0
    xtc_probability: Annotated[float, _float("Chance that XTC removes the likeliest tokens; 0 is off", 0, 1)] = 0.0
    xtc_threshold: Annotated[float, _float("Probability above which XTC may remove a token", 0, 1)] = 0.1
    repeat_last_n: Annotated[int, _int("Recent tokens that the three penalties look at; 0 is off, -1 is all", -1)] = 64
    repeat_penalty: Annotated[float, _float("Divisor of a repeated token's logit; 1 is off", 0.001)] = 1.0
    presence_penalty: Annotated[float, _float("Taken off the logit of a token that has occurred", -2, 2)] = 0.0
    frequency_penalty: Annotated[float, _float("Taken off a token's logit for each time it occurred", -2, 2)] = 0.0
    dry_multiplier: Annotated[float, _float("Strength of the DRY penalty on repeated sequences; 0 is off")] = 0.0
    dry_base: Annotated[float, _float("Factor by which the DRY penalty grows with each repeated token", 1)] = 1.75
    dry_allowed_length: Annotated[int, _int("Longest repetition that DRY leaves alone")] = 2
    dry_penalty_last_n: Annotated[int, _int("Recent tokens that DRY looks at; 0 is off, -1 is all", -1)] = 64
    dry_sequence_breakers: Annotated[tuple[str, ...], _any("Texts that end a repetition for DRY", 64)] = (
        "\n", ":", '"', "*",
    )  # fmt: skip
    mirostat: Annotated[int, _int("Mirostat version, used in place of `samplers`; 0 is off", 0, 2)] = 0
    mirostat_tau: Annotated[float, _float("Mirostat's target entropy")] = 5.0
    mirostat_eta: Annotated[float, _float("Mirostat's learning rate")] = 0.1
    adaptive_target: Annotated[float, _float("Probability that adaptive-p aims at; negative is off", -1, 1)] = -1.0
    adaptive_decay: Annotated[float, _float("Weight of the past in adaptive-p's average", 0, 0.99)] = 0.9
    min_keep: Annotated[int, _int("Fewest tokens that a sampler may leave")] = 0
    samplers: Annotated[
        tuple[SamplerName, ...], _any("The samplers to apply, in order; infill sees the 256 likeliest tokens", 32)
    ] = (
        "penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature",
    )  # fmt: skip
    logit_bias: Annotated[tuple[Bias, ...], _any("Shifts of tokens' logits; false bans a token", 2**18)] = ()
    ignore_eos: Annotated[bool, _any("Never generate a token that ends the reply")] = False
    lora: Annotated[tuple[AdapterScale, ...], _any("The adapters to use, each as `id` and `scale`", 1024)] = ()

    n_predict: Annotated[int, _int("Most tokens to generate; -1 is no limit, and 0 only fills the cache", -1)] = -1
    n_cmpl: Annotated[int, _int("Choices to generate for each prompt", 1)] = 1
    n_keep: Annotated[int, _int("Tokens at the prompt's start that a context shift keeps; -1 is all", -1)] = 0
    n_discard: Annotated[int, _int("Tokens that a context shift drops; 0 is half of those not kept")] = 0
    n_indent: Annotated[int, _int("Stop at a line indented by less than this many characters; 0 is off")] = 0
    t_max_predict_ms: Annotated[
        int, _int("Stop at the first line break after this many milliseconds of generation; 0 or -1 is off", -1)
    ] = -1
    repetition_detection: Annotated[
        bool | RepetitionDetection, _any("End a reply that loops, or close its reasoning if the loop is there")
    ] = True
    stop: Annotated[tuple[Word, ...], _any("Texts that end the answer and are left out of it")] = ()
    grammar: Annotated[str, _any("A GBNF grammar that the answer must follow")] = ""
    json_schema: Annotated[dict[str, Any] | None, _any("A JSON schema that the answer must follow")] = None
    reasoning_format: Annotated[
        ReasoningFormat, _any("Where reasoning goes: the content with none, and otherwise a field of its own")
    ] = "deepseek"
    reasoning_budget_tokens: Annotated[int, _int("Most tokens of reasoning; -1 is no limit", -1)] = -1
    reasoning_budget_message: Annotated[str, _any("Text that ends reasoning whose budget has run out", 4096)] = ""
    reasoning_control: Annotated[bool, _any("Let `/v1/chat/completions/control` end the reasoning")] = False

    n_probs: Annotated[int, _int("Report this many of the likeliest tokens at each position", 0, 1024)] = 0
    post_sampling_probs: Annotated[bool, _any("Report probabilities after the samplers, not before")] = False
    timings_per_token: Annotated[bool, _any("Put `timings` into every streamed event")] = False
    return_progress: Annotated[bool, _any("Stream `prompt_progress` while the prompt is evaluated")] = False
    return_tokens: Annotated[bool, _any("Return the generated token ids in a native reply")] = False
    cache_prompt: Annotated[bool, _any("Reuse a cached prefix of the prompt")] = True


class RequestPlacement(Struct, frozen=True, kw_only=True):
    """Where and when a request runs, whose cache it may use, and what may speed it up."""

    id_slot: Annotated[int, _int("The slot to run in; -1 is any, and a number past the last wraps", -1)] = -1
    prompt_cache_key: Annotated[str, _any("Names a conversation, as a hint for choosing its slot", 1024)] = ""
    prompt_cache_retention: Annotated[str, _any("Anything but in_memory asks to have the prompt kept longer", 64)] = ""
    cache_salt: Annotated[str, _any("Only requests with the same salt share cached tokens", 1024)] = ""
    priority: Annotated[int, _int("Among its key's requests, a lower number runs first", -INT32_MAX)] = 0
    service_tier: Annotated[str, _any("With flex, the request runs after all of its key's others", 64)] = ""
    generate: Annotated[bool, _any("With false, the prompt is only evaluated into the cache")] = True
    prediction: Annotated[str, _any("Text that the reply will probably repeat, to draft from")] = ""

    @property
    def retain(self) -> bool:
        return self.prompt_cache_retention not in ("", "in_memory", "in-memory")

    @property
    def urgency(self) -> int:
        """`priority` and `service_tier`, as one number."""
        return self.priority + (self.service_tier == "flex") * 2**32
