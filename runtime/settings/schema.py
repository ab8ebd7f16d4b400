"""Every setting, with its default."""

from typing import Any, Literal

from msgspec import Struct

from runtime.request.params import SamplingParams

KvType = Literal["f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"]


class SourceSettings(Struct, frozen=True, kw_only=True):
    """Where a model comes from, and what clients call it."""

    model: str | None = None
    hf_repo: str | None = None
    hf_file: str | None = None
    hf_token: str | None = None
    offline: bool = False
    alias: tuple[str, ...] = ()


class EngineSettings(Struct, frozen=True, kw_only=True):
    """What the engine process needs. None lets it choose."""

    ctx_size: int | None = None
    parallel: int | None = None
    threads: int | None = None
    threads_batch: int | None = None
    batch_size: int = 2048
    ubatch_size: int = 512
    n_gpu_layers: int = -1
    split_mode: Literal["none", "layer", "row", "tensor"] = "layer"
    tensor_split: tuple[float, ...] = ()
    device: tuple[str, ...] | None = None
    main_gpu: int = 0
    mmap: bool = True
    mlock: bool = False
    kv_offload: bool = True
    flash_attn: Literal["on", "off", "auto"] = "auto"
    cache_type_k: KvType = "f16"
    cache_type_v: KvType = "f16"
    kv_unified: bool = True
    swa_full: bool = False
    rope_scaling: Literal["none", "linear", "yarn"] | None = None
    rope_scale: float | None = None
    rope_freq_base: float | None = None
    rope_freq_scale: float | None = None
    yarn_orig_ctx: int | None = None
    yarn_ext_factor: float | None = None
    yarn_attn_factor: float | None = None
    yarn_beta_fast: float | None = None
    yarn_beta_slow: float | None = None
    context_shift: bool = False
    cache_ram: int = 8192
    cache_disk: int = 2048
    ctx_checkpoints: int = 8
    slot_save_path: str | None = None
    pause_target: int = 250
    spec_type: Literal["ngram", "none"] = "ngram"
    draft_max: int = 31
    model_draft: str | None = None
    embeddings: bool = False
    reranking: bool = False
    pooling: Literal["none", "mean", "cls", "last", "rank"] | None = None


class ChatSettings(Struct, frozen=True, kw_only=True):
    chat_template: str | None = None
    chat_template_file: str | None = None
    chat_template_kwargs: dict[str, Any] = {}
    tool_syntax: str | None = None
    reasoning: Literal["on", "off", "auto"] = "auto"
    prefill_assistant: bool = True
    parse_special_in_chat: bool = False
    spm_infill: bool = False


class ModelSettings(Struct, frozen=True, kw_only=True):
    source: SourceSettings = SourceSettings()
    engine: EngineSettings = EngineSettings()
    chat: ChatSettings = ChatSettings()
    sampling: SamplingParams = SamplingParams()


class Limits(Struct, frozen=True, kw_only=True):
    """Sizes are bytes and times are seconds."""

    max_body_size: int = 32 << 20
    max_json_depth: int = 128
    max_queue: int = 4096
    max_messages: int = 10_000
    max_tools: int = 1024
    max_stop_strings: int = 256
    max_choices: int = 128
    max_inputs: int = 4096
    max_grammar_size: int = 1 << 20
    max_template_output: int = 32 << 20
    template_timeout: float = 10.0
    header_timeout: float = 30.0
    body_timeout: float = 60.0
    reader_timeout: float = 120.0


class SupervisionSettings(Struct, frozen=True, kw_only=True):
    """Times are seconds. A negative `sleep_idle_seconds` never unloads a model for being idle."""

    hang_timeout: float = 60.0
    max_restarts: int = 8
    drain_timeout: float = 20.0
    models_dir: str | None = None
    models_max: int = 4
    sleep_idle_seconds: float = -1


class HttpSettings(Struct, frozen=True, kw_only=True):
    host: str = "127.0.0.1"
    port: int = 8080
    loop: Literal["asyncio", "trio"] = "asyncio"
    api_key: tuple[str, ...] = ()
    ssl_cert_file: str | None = None
    ssl_key_file: str | None = None
    cors_origins: tuple[str, ...] = ()
    sse_ping_interval: float = 10.0
    slots: bool = True
    metrics: bool = False
    ui: bool = True


class LogSettings(Struct, frozen=True, kw_only=True):
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"


class Settings(Struct, frozen=True, kw_only=True):
    """`model` is the one model, or where `models` or a models folder names several, the defaults that they start from."""

    cache_dir: str
    model: ModelSettings = ModelSettings()
    models: dict[str, ModelSettings] = {}
    http: HttpSettings = HttpSettings()
    limits: Limits = Limits()
    supervision: SupervisionSettings = SupervisionSettings()
    log: LogSettings = LogSettings()
