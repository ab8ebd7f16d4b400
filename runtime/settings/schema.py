"""Every setting: its type, default, spellings and help. Flags, variables, file keys and docs derive from it."""

import math
from dataclasses import replace
from typing import Annotated, Any, Literal

from msgspec import Struct

from runtime.request.params import SamplingParams
from runtime.settings.flag import Flag
from runtime.settings.values import (
    BYTES,
    JSON_OBJECT,
    MEBIBYTES,
    MILLISECONDS,
    NAME,
    ON_OFF_AUTO,
    ORIGIN,
    PATH,
    TEXT,
    listed,
    one_of,
    real,
    seconds,
    whole,
)

KvType = Literal["f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"]

DEFAULT_REPO = "HuggingFaceTB/SmolLM2-360M-Instruct"

_AUTO = {"-1": None, "auto": None}
_THREADS = whole(1, 512).or_words(_AUTO | {"0": None}, shown="-1")
_LAYERS = whole(-1).or_words({"all": -1, "auto": -1, "-2": -1}, shown="all")
_DEVICES = listed(NAME).or_words({"none": ()}, shown="none")
_FREQUENCY = real(0).or_words({"0": None, "0.0": None})
_NGRAM_TYPES = ("ngram-simple", "ngram-map-k", "ngram-map-k4v", "ngram-mod", "ngram-cache")
_SPEC_TYPES = listed(one_of("ngram", "none").or_words(dict.fromkeys(_NGRAM_TYPES, "ngram") | {"draft-simple": "ngram"}))
_SPEC_TYPE = replace(one_of("ngram", "none"), read=lambda raw: "ngram" if "ngram" in _SPEC_TYPES.read(raw) else "none")
_SIZE = whole(1, units=BYTES, placeholder="BYTES")
_ORIGINS = listed(ORIGIN).or_words({"localhost": ("localhost",)})
_PING = seconds().or_words({"-1": math.inf, "0": math.inf}, shown="-1")


class SourceSettings(Struct, frozen=True, kw_only=True):
    """Where a model comes from, and what clients call it."""

    model: Annotated[str | None, Flag("A GGUF file, or a folder of safetensors.", PATH, names="-m", env="MODEL")] = None
    hf_repo: Annotated[
        str | None,
        Flag(
            f"A Hugging Face repository, as owner/repo[:quant]. With no model named, {DEFAULT_REPO}.",
            NAME,
            names="-hf -hfr",
            env="HF_REPO",
        ),
    ] = None
    hf_file: Annotated[str | None, Flag("The GGUF in that repository.", NAME, names="-hff", env="HF_FILE")] = None
    hf_token: Annotated[
        str | None, Flag("A Hugging Face access token.", NAME, names="-hft", env="$HF_TOKEN", secret=True)
    ] = None
    offline: Annotated[bool, Flag("Use only models that are already downloaded.", env="OFFLINE")] = False
    alias: Annotated[
        tuple[str, ...], Flag("The model's names in the API.", listed(NAME), names="-a", env="ALIAS", repeats=True)
    ] = ()
    tags: Annotated[
        tuple[str, ...], Flag("Labels that /v1/models shows for the model.", listed(NAME), env="TAGS", repeats=True)
    ] = ()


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


class ChatSettings(Struct, frozen=True, kw_only=True):
    chat_template: Annotated[
        str | None, Flag("A Jinja template in place of the model's.", TEXT, env="CHAT_TEMPLATE")
    ] = None
    chat_template_file: Annotated[str | None, Flag("The same, from a file.", PATH, env="CHAT_TEMPLATE_FILE")] = None
    chat_template_kwargs: Annotated[
        dict[str, Any], Flag("Variables for the template.", JSON_OBJECT, env="CHAT_TEMPLATE_KWARGS", repeats=True)
    ] = {}
    tool_syntax: Annotated[str | None, Flag("How the model writes tool calls. Unset, it is detected.", NAME)] = None
    reasoning: Annotated[
        Literal["on", "off", "auto"],
        Flag("Whether the model thinks; auto does if the template can.", ON_OFF_AUTO, names="-rea", env="REASONING"),
    ] = "auto"
    prefill_assistant: Annotated[
        bool, Flag("Continue a last message that is the assistant's.", env="PREFILL_ASSISTANT")
    ] = True
    parse_special_in_chat: Annotated[
        bool, Flag("Read control tokens in messages, as llama-server does. A message can then forge a turn.")
    ] = False
    spm_infill: Annotated[bool, Flag("Put the suffix before the prefix in infill prompts.")] = False


class ModelSettings(Struct, frozen=True, kw_only=True):
    """`sampling_given` names the fields of `sampling` that the operator set; the GGUF may supply the others."""

    source: SourceSettings = SourceSettings()
    engine: EngineSettings = EngineSettings()
    chat: ChatSettings = ChatSettings()
    sampling: SamplingParams = SamplingParams()
    sampling_given: frozenset[str] = frozenset()


class Limits(Struct, frozen=True, kw_only=True):
    """Sizes are bytes and times are seconds."""

    max_body_size: Annotated[int, Flag("The largest request body.", _SIZE)] = 32 << 20
    max_json_depth: Annotated[int, Flag("The deepest nesting in a body.", whole(1, 500))] = 128
    max_queue: Annotated[int, Flag("Most requests that wait for a slot.", whole(0))] = 4096
    max_messages: Annotated[int, Flag("Most messages in a request.", whole(1))] = 10_000
    max_tools: Annotated[int, Flag("Most tools in a request.", whole(0))] = 1024
    max_stop_strings: Annotated[int, Flag("Most stop strings in a request.", whole(0))] = 256
    max_choices: Annotated[int, Flag("Most choices in a request.", whole(1))] = 128
    max_inputs: Annotated[int, Flag("Most texts to embed or rank in a request.", whole(1))] = 4096
    max_grammar_size: Annotated[int, Flag("The largest grammar or JSON schema.", _SIZE)] = 1 << 20
    max_template_output: Annotated[int, Flag("The most text that a template may write.", _SIZE)] = 32 << 20
    max_json_containers: Annotated[int, Flag("Most objects and arrays in a body.", whole(1))] = 1_000_000
    max_work_memory: Annotated[
        int,
        Flag("Memory for a request's template, tokenising or grammar.", whole(1, units=MEBIBYTES, placeholder="MIB")),
    ] = 1024
    template_timeout: Annotated[float, Flag("CPU time to template and tokenise a request.", seconds())] = 10.0
    grammar_timeout: Annotated[
        float,
        Flag("CPU time to compile a request's grammar, and for each of its masks.", seconds()),
    ] = 10.0
    header_timeout: Annotated[float, Flag("Time for a request's headers to arrive.", seconds())] = 30.0
    body_timeout: Annotated[float, Flag("Time for a request's body to arrive.", seconds())] = 60.0
    reader_timeout: Annotated[
        float, Flag("How long a client may stop reading its reply.", seconds(), names="-to --timeout", env="TIMEOUT")
    ] = 120.0


class SupervisionSettings(Struct, frozen=True, kw_only=True):
    """Times are seconds. A negative `sleep_idle_seconds` never unloads a model for being idle."""

    hang_timeout: Annotated[float, Flag("The least silence after which an engine counts as hung.", seconds())] = 60.0
    max_restarts: Annotated[int, Flag("Engine restarts in a row before giving up.", whole(0))] = 8
    drain_timeout: Annotated[float, Flag("Time for running requests to finish at shutdown.", seconds(0))] = 20.0
    models_dir: Annotated[str | None, Flag("Offer every model in this folder.", PATH, env="MODELS_DIR")] = None
    models_max: Annotated[int, Flag("Most models loaded at once. 0 is no limit.", whole(0), env="MODELS_MAX")] = 4
    sleep_idle_seconds: Annotated[float, Flag("Unload a model that is idle this long. -1 is never.", seconds(-1))] = -1


class HttpSettings(Struct, frozen=True, kw_only=True):
    host: Annotated[str, Flag("The address to listen on.", NAME, env="HOST")] = "127.0.0.1"
    port: Annotated[int, Flag("The port to listen on.", whole(0, 65535, units={}), env="PORT")] = 8080
    loop: Annotated[Literal["asyncio", "trio"], Flag("The event loop of the HTTP server.")] = "asyncio"
    api_key: Annotated[
        tuple[str, ...],
        Flag("Keys that clients may use.", listed(NAME), env="$LLAMA_API_KEY API_KEY", repeats=True, secret=True),
    ] = ()
    ssl_cert_file: Annotated[str | None, Flag("A PEM certificate, to serve HTTPS.", PATH, env="SSL_CERT_FILE")] = None
    ssl_key_file: Annotated[str | None, Flag("The certificate's PEM key.", PATH, env="SSL_KEY_FILE")] = None
    cors_origins: Annotated[
        tuple[str, ...],
        Flag(
            "Origins whose pages may call the server, or * for all, beside local pages and editor extensions. "
            "localhost allows the server's own page alone. Unset, a server with an API key lets any page try.",
            _ORIGINS,
            env="CORS_ORIGINS",
            repeats=True,
        ),
    ] = ()
    sse_ping_interval: Annotated[
        float, Flag("Silence after which a stream gets a heartbeat. -1 is never.", _PING, env="SSE_PING_INTERVAL")
    ] = 10.0
    slots: Annotated[bool, Flag("Serve /slots.", env="ENDPOINT_SLOTS")] = True
    metrics: Annotated[bool, Flag("Serve /metrics.", env="ENDPOINT_METRICS")] = False
    ui: Annotated[bool, Flag("Serve the web page.", names="--webui", env="UI WEBUI")] = True


class LogSettings(Struct, frozen=True, kw_only=True):
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], Flag("How much to log. Only debug logs prompts and replies.")
    ] = "info"
    log_format: Annotated[Literal["text", "json"], Flag("How the log is written to stderr.")] = "text"


class Settings(Struct, frozen=True, kw_only=True):
    """`model` is the one model, or where `models` or a models folder names several, the defaults they start from."""

    cache_dir: Annotated[
        str, Flag("The folder for converted models and cached prompts. Unset, the platform's cache folder.", PATH)
    ]
    model: ModelSettings = ModelSettings()
    models: dict[str, ModelSettings] = {}
    http: HttpSettings = HttpSettings()
    limits: Limits = Limits()
    supervision: SupervisionSettings = SupervisionSettings()
    log: LogSettings = LogSettings()
