"""The settings of a model's engine."""

from dataclasses import replace
from typing import Annotated, Literal

from msgspec import Struct

from runtime.settings.flag import Flag
from runtime.settings.values import (
    MEBIBYTES,
    MILLISECONDS,
    NAME,
    ON_OFF_AUTO,
    PATH,
    listed,
    one_of,
    real,
    seconds,
    whole,
)

KvType = Literal["f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"]

_AUTO = {"-1": None, "auto": None}
_THREADS = whole(1, 512).or_words(_AUTO | {"0": None}, shown="-1")
_LAYERS = whole(-1).or_words({"all": -1, "auto": -1, "-2": -1}, shown="all")
_DEVICES = listed(NAME).or_words({"none": ()}, shown="none")
_FREQUENCY = real(0).or_words({"0": None, "0.0": None})
_NGRAM_TYPES = ("ngram-simple", "ngram-map-k", "ngram-map-k4v", "ngram-mod", "ngram-cache")
_SPEC_TYPES = listed(one_of("ngram", "none").or_words(dict.fromkeys(_NGRAM_TYPES, "ngram") | {"draft-simple": "ngram"}))
_SPEC_TYPE = replace(one_of("ngram", "none"), read=lambda raw: "ngram" if "ngram" in _SPEC_TYPES.read(raw) else "none")


class EngineSettings(Struct, frozen=True, kw_only=True):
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
    n_gpu_layers: Annotated[
        int, Flag("Layers on the GPU; -1, all or auto is all.", _LAYERS, names="-ngl --gpu-layers", env="N_GPU_LAYERS")
    ] = -1
    split_mode: Annotated[
        Literal["none", "layer", "row", "tensor"], Flag("How GPUs share the model.", names="-sm", env="SPLIT_MODE")
    ] = "layer"
    tensor_split: Annotated[
        tuple[float, ...], Flag("Each GPU's share, as in 3,1.", listed(real(0), ",/"), names="-ts", env="TENSOR_SPLIT")
    ] = ()
    device: Annotated[
        tuple[str, ...] | None,
        Flag("Devices to use, as in CUDA0,CUDA1, or none.", _DEVICES, names="-dev", env="DEVICE"),
    ] = None
    main_gpu: Annotated[int, Flag("The GPU to use with split mode none.", whole(0), names="-mg", env="MAIN_GPU")] = 0
    mmap: Annotated[bool, Flag("Map the model's file into memory.", env="MMAP")] = True
    mlock: Annotated[bool, Flag("Keep the model from being swapped out.", env="MLOCK")] = False
    kv_offload: Annotated[bool, Flag("Keep the KV pool on the GPU.", names="-kvo", off="-nkvo", env="KV_OFFLOAD")] = (
        True
    )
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
    context_shift: Annotated[
        bool, Flag("When a reply fills the context, drop old tokens and go on.", env="CONTEXT_SHIFT")
    ] = False
    cache_ram: Annotated[
        int,
        Flag(
            "RAM for prompts that have left the pool. 0 is off and -1 is no limit.",
            whole(-1, units=MEBIBYTES, placeholder="MIB"),
            names="-cram",
            env="CACHE_RAM",
        ),
    ] = 8192
    cache_disk: Annotated[
        int, Flag("Disk for prompts that have left RAM. 0 is off.", whole(0, units=MEBIBYTES, placeholder="MIB"))
    ] = 2048
    disk_timeout: Annotated[
        float, Flag("How long the disk may make no progress before the server goes on without it.", seconds())
    ] = 5.0
    ctx_checkpoints: Annotated[
        int,
        Flag(
            "Checkpoints per slot, from which hybrid and sliding-window models resume.",
            whole(0),
            names="-ctxcp --swa-checkpoints",
            env="CTX_CHECKPOINTS",
        ),
    ] = 8
    slot_save_path: Annotated[str | None, Flag("The folder for saved slots.", PATH, env="SLOT_SAVE_PATH")] = None
    pause_target: Annotated[
        int,
        Flag("The longest that a prompt should pause other streams.", whole(1, units=MILLISECONDS, placeholder="MS")),
    ] = 300
    spec_type: Annotated[
        Literal["ngram", "none"],
        Flag("Speculation. llama-server's ngram-* types and draft-simple mean ngram.", _SPEC_TYPE, env="SPEC_TYPE"),
    ] = "ngram"
    draft_max: Annotated[
        int,
        Flag(
            "Most tokens in one draft.",
            whole(0, 1024),
            names="--spec-draft-n-max --draft --draft-n",
            env="SPEC_DRAFT_N_MAX DRAFT_MAX",
        ),
    ] = 31
    model_draft: Annotated[
        str | None,
        Flag("A small GGUF that drafts.", PATH, names="-md --spec-draft-model", env="SPEC_DRAFT_MODEL MODEL_DRAFT"),
    ] = None
    embeddings: Annotated[bool, Flag("Serve embeddings.", names="--embedding", env="EMBEDDINGS")] = False
    reranking: Annotated[bool, Flag("Serve reranking.", names="--rerank", env="RERANKING")] = False
    pooling: Annotated[
        Literal["none", "mean", "cls", "last", "rank"] | None,
        Flag("How embeddings are pooled. Unset, as the model says.", env="POOLING"),
    ] = None
