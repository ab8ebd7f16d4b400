"""The settings of a model's engine."""

from dataclasses import replace
from typing import Annotated, Literal, get_args

from msgspec import structs

from runtime.settings.flag import Flag
from runtime.settings.overrides import OVERRIDES, Overrides
from runtime.settings.placement import ALL_LAYERS, PlacementSettings
from runtime.settings.values import (
    MEBIBYTES,
    MILLISECONDS,
    ON_OFF_AUTO,
    PATH,
    listed,
    one_of,
    real,
    seconds,
    whole,
)

KvType = Literal["f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"]
SpecType = Literal["auto", "draft-dspark", "draft-dflash", "draft-eagle3", "draft-mtp", "draft-simple", "ngram", "none"]

_AUTO = {"-1": None, "auto": None}
_THREADS = whole(1, 512).or_words(_AUTO | {"0": None}, shown="-1")
_FREQUENCY = real(0).or_words({"0": None, "0.0": None})
_NGRAM_TYPES = ("ngram-simple", "ngram-map-k", "ngram-map-k4v", "ngram-mod", "ngram-cache")
_ONE_SPEC_TYPE = one_of(*get_args(SpecType))
_SPEC_SYNONYMS = dict.fromkeys(_NGRAM_TYPES, "ngram")
_SPEC_SYNONYMS |= dict.fromkeys(("draft-dflash2", "draft-lilicorr"), "draft-dflash")
_SPEC_TYPES = listed(_ONE_SPEC_TYPE.or_words(_SPEC_SYNONYMS))
# Each drafter comes with lookups, and only one runs. So of several types the first in SpecType counts.
_SPEC_TYPE = replace(
    _ONE_SPEC_TYPE, read=lambda raw: min(_SPEC_TYPES.read(raw), key=get_args(SpecType).index, default="none")
)


class EngineSettings(PlacementSettings, frozen=True, kw_only=True):
    """What the engine process needs. None lets it choose."""

    ctx_size: Annotated[
        int | None,
        Flag(
            "Tokens in the KV pool, which all slots share. 0 is the model's length; unset, it fits the free memory.",
            whole(0),
            names="-c",
            env="CTX_SIZE",
        ),
    ] = None
    parallel: Annotated[
        int | None,
        Flag(
            "Slots: requests that run at once. Unset or -1, the engine chooses.",
            whole(1, 256).or_words(_AUTO, shown="-1"),
            names="-np",
            env="N_PARALLEL",
        ),
    ] = None
    threads: Annotated[
        int | None, Flag("CPU threads. Unset or -1, the engine chooses.", _THREADS, names="-t", env="THREADS")
    ] = None
    threads_batch: Annotated[int | None, Flag("CPU threads for prompts and batches.", _THREADS, names="-tb")] = None
    batch_size: Annotated[int, Flag("Most tokens in one step.", whole(1), names="-b", env="BATCH")] = 2048
    ubatch_size: Annotated[int, Flag("Most tokens computed at once.", whole(1), names="-ub", env="UBATCH")] = 512
    flash_attn: Annotated[
        Literal["on", "off", "auto"], Flag("Flash attention.", ON_OFF_AUTO, names="-fa", env="FLASH_ATTN", bare="on")
    ] = "auto"
    cache_type_k: Annotated[KvType, Flag("The type of cached keys.", names="-ctk", env="CACHE_TYPE_K")] = "f16"
    cache_type_v: Annotated[KvType, Flag("The type of cached values.", names="-ctv", env="CACHE_TYPE_V")] = "f16"
    kv_unified: Annotated[
        bool,
        Flag("One KV pool for all slots; off, each has a fixed part.", names="-kvu", off="-no-kvu", env="KV_UNIFIED"),
    ] = True
    swa_full: Annotated[bool, Flag("Keep tokens that have left a sliding window.", env="SWA_FULL")] = False
    rope_scaling: Annotated[
        Literal["none", "linear", "yarn"] | None,
        Flag("RoPE scaling. Unset, this and the RoPE and YaRN values are the model's.", env="ROPE_SCALING_TYPE"),
    ] = None
    rope_scale: Annotated[float | None, Flag("Stretch the context X times.", real(0.001), env="ROPE_SCALE")] = None
    rope_freq_base: Annotated[float | None, Flag("RoPE's base frequency.", _FREQUENCY, env="ROPE_FREQ_BASE")] = None
    rope_freq_scale: Annotated[float | None, Flag("RoPE's frequency scale.", _FREQUENCY, env="ROPE_FREQ_SCALE")] = None
    yarn_orig_ctx: Annotated[int | None, Flag("YaRN's original context size.", whole(0), env="YARN_ORIG_CTX")] = None
    yarn_ext_factor: Annotated[float | None, Flag("YaRN's extrapolation mix.", real(-1), env="YARN_EXT_FACTOR")] = None
    yarn_attn_factor: Annotated[float | None, Flag("YaRN's attention scale.", real(-1), env="YARN_ATTN_FACTOR")] = None
    yarn_beta_fast: Annotated[float | None, Flag("YaRN's low correction.", real(-1), env="YARN_BETA_FAST")] = None
    yarn_beta_slow: Annotated[float | None, Flag("YaRN's high correction.", real(-1), env="YARN_BETA_SLOW")] = None
    override_kv: Annotated[Overrides, Flag("Values in place of the GGUF's metadata.", OVERRIDES, repeats=True)] = {}  # noqa: RUF012
    check_tensors: Annotated[bool, Flag("Refuse a model whose weights hold infinities or NaNs.")] = False
    context_shift: Annotated[
        bool, Flag("When a reply fills the context, drop old tokens and go on.", env="CONTEXT_SHIFT")
    ] = False
    max_reply_tokens: Annotated[
        int, Flag("The most tokens in a reply, whatever its request asks for. 0 is no limit.", whole(0))
    ] = 0
    max_reply_time: Annotated[
        float | None, Flag("The longest that a reply may spend generating. Unset, there is no limit.", seconds())
    ] = None
    next_turn: Annotated[
        bool, Flag("While idle, evaluate a reply as the chat template will write it in the next prompt.")
    ] = True
    cache_ram: Annotated[
        int | None,
        Flag(
            "RAM for prompts that have left the pool. 0 is off and -1 is no limit. Unset, half of what the model "
            "leaves free.",
            whole(-1, units=MEBIBYTES, placeholder="MIB"),
            names="-cram",
            env="CACHE_RAM",
        ),
    ] = None
    cache_disk: Annotated[
        int | None,
        Flag(
            "Disk for each model's cached prompts. 0 is off. Unset, a quarter of what is free.",
            whole(0, units=MEBIBYTES, placeholder="MIB"),
        ),
    ] = None
    cache_disk_writes: Annotated[
        int | None,
        Flag(
            "The most that the disk cache writes in an hour, to spare an SSD. -1 is no limit. Unset, it follows the "
            "disk's size.",
            whole(-1, units=MEBIBYTES, placeholder="MIB"),
        ),
    ] = None
    disk_timeout: Annotated[
        float, Flag("How long the disk may make no progress before the server goes on without it.", seconds())
    ] = 5.0
    ctx_checkpoints: Annotated[
        int,
        Flag(
            "Checkpoints per conversation, from which hybrid and sliding-window models resume.",
            whole(0),
            names="-ctxcp --swa-checkpoints",
            env="CTX_CHECKPOINTS",
        ),
    ] = 128
    slot_save_path: Annotated[str | None, Flag("The folder for saved slots.", PATH, env="SLOT_SAVE_PATH")] = None
    pause_target: Annotated[
        int,
        Flag(
            "The longest that a prompt should pause other streams. On a slow model it may be up to eight decodes.",
            whole(1, units=MILLISECONDS, placeholder="MS"),
        ),
    ] = 300
    spec_type: Annotated[
        SpecType,
        Flag(
            "Where drafts come from. ngram and draft-simple are lookups and any --model-draft. Any other draft-* "
            "insists on that kind of drafter. auto adds the repository's drafter or the model's head if it fits. "
            "llama-server's other types are taken.",
            _SPEC_TYPE,
            env="SPEC_TYPE",
        ),
    ] = "auto"
    draft_history: Annotated[
        int,
        Flag(
            "RAM for earlier prompts and replies to draft from. 0 is off.",
            whole(0, 8192, units=MEBIBYTES, placeholder="MIB"),
        ),
    ] = 32
    draft_max: Annotated[
        int,
        Flag(
            "Most tokens in one draft.",
            whole(0, 1024),
            names="--spec-draft-n-max --draft --draft-n",
            env="SPEC_DRAFT_N_MAX DRAFT_MAX",
        ),
    ] = 63
    model_draft: Annotated[
        str | None,
        Flag(
            "A GGUF that drafts: a small model, a prediction head, EAGLE-3 or one of the DFlash family.",
            PATH,
            names="-md --spec-draft-model",
            env="SPEC_DRAFT_MODEL MODEL_DRAFT",
        ),
    ] = None
    # No flag sets this: it says that `model_draft` was not asked for, but came with the model.
    draft_was_found: bool = False
    cache_type_k_draft: Annotated[
        KvType,
        Flag("--cache-type-k for the draft model.", names="-ctkd --spec-draft-type-k", env="SPEC_DRAFT_CACHE_TYPE_K"),
    ] = "f16"
    cache_type_v_draft: Annotated[
        KvType,
        Flag("--cache-type-v for the draft model.", names="-ctvd --spec-draft-type-v", env="SPEC_DRAFT_CACHE_TYPE_V"),
    ] = "f16"
    backend_sampling: Annotated[
        bool, Flag("Sample on the device, which spares copying the logits.", names="-bs", env="BACKEND_SAMPLING")
    ] = False
    embeddings: Annotated[bool, Flag("Serve embeddings.", names="--embedding", env="EMBEDDINGS")] = False
    reranking: Annotated[bool, Flag("Serve reranking.", names="--rerank", env="RERANKING")] = False
    pooling: Annotated[
        Literal["none", "mean", "cls", "last", "rank"] | None,
        Flag("How embeddings are pooled. Unset, as the model says.", env="POOLING"),
    ] = None
    embd_normalize: Annotated[
        int,
        Flag("How embeddings are scaled: -1 not at all, 0 to 16-bit integers, or else by that p-norm.", whole(-1, 64)),
    ] = 2

    @property
    def embeds(self) -> bool:
        return self.embeddings or self.reranking

    @property
    def guesses(self) -> bool:
        """Whether a drafter runs."""
        return self.spec_type == "draft-mtp" or (bool(self.model_draft) and self.spec_type != "none")

    @property
    def asks_for_drafter(self) -> bool:
        """Whether the choice of a drafter, or of none, is the operator's."""
        return self.spec_type != "auto" or (bool(self.model_draft) and not self.draft_was_found)

    @property
    def lacks_drafter(self) -> bool:
        """Whether --spec-type names a kind of drafter that is a file of its own, and there is none."""
        return self.spec_type not in ("auto", "draft-mtp", "ngram", "none") and not self.model_draft

    def for_draft(self) -> "EngineSettings | None":
        """The draft model's own settings, if one is used."""
        if not self.model_draft or self.spec_type == "none":
            return None
        own = {name.removesuffix("_draft"): value for name, value in structs.asdict(self).items() if name in _DRAFT}
        if self.device_draft is None:
            own |= {name: getattr(self, name) for name in ("device", "split_mode", "main_gpu", "tensor_split")}
        if self.n_gpu_layers_draft is None:
            own["n_gpu_layers"] = 0 if self.n_gpu_layers == 0 and self.device_draft is None else ALL_LAYERS
        shared = {name: getattr(self, name) for name in ("fit", "rpc", "mmap", "mlock", "kv_offload", "flash_attn")}
        return EngineSettings(**own, **shared, swa_full=True)


_DRAFT = {name for name in EngineSettings.__struct_fields__ if name.endswith("_draft")} - {"model_draft"}
