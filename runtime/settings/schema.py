"""Every setting: its type, default, spellings and help. Flags, variables, file keys and docs derive from it."""

import math
import re
from typing import Annotated, Any, Literal

from msgspec import Struct

from runtime.request.params import SamplingParams
from runtime.settings.adapters import AdapterSettings
from runtime.settings.engine import EngineSettings
from runtime.settings.flag import Flag
from runtime.settings.keys import Key
from runtime.settings.media import MediaSettings
from runtime.settings.modelfile import ModelfileSettings
from runtime.settings.responses import ResponseSettings
from runtime.settings.router import LoadingSettings, RouterSettings
from runtime.settings.values import (
    BYTES,
    JSON_OBJECT,
    MEBIBYTES,
    NAME,
    ON_OFF_AUTO,
    ORIGIN,
    PATH,
    TEXT,
    ValueKind,
    listed,
    seconds,
    whole,
)

DEFAULT_REPO = "HuggingFaceTB/SmolLM2-360M-Instruct"

_SIZE = whole(1, units=BYTES, placeholder="BYTES")
_DISK = whole(0, 1 << 50, units=BYTES, placeholder="BYTES")
_ORIGINS = listed(ORIGIN).or_words({"localhost": ("localhost",)})
_PING = seconds().or_words({"-1": math.inf, "0": math.inf}, shown="-1")


def _matching(pattern: str, raw: object) -> str:
    if not (found := re.fullmatch(pattern, TEXT.read(raw).strip())):
        raise ValueError
    return found[1]


def _host_pattern(raw: object) -> str:
    return _matching(r"(\*|(?:\*\.)?[\w-]+(?:\.[\w-]+)*)\.?(?::\d+)?", raw).encode("idna").decode().lower()


_HOSTS = listed(ValueKind("NAME", "a host name such as llm.example.com or *.example.com, or *", _host_pattern))
WEB_URL = ValueKind("URL", "an http or https URL", lambda raw: _matching(r"(https?://\S+)", raw))
URL_PATH = ValueKind("PATH", "a path such as /llm", lambda raw: _matching(r"((?:/(?!\.+(?:/|$))[\w.~-]+)*)/?", raw))


class SourceSettings(Struct, frozen=True, kw_only=True):
    """Where a model comes from, and what clients call it."""

    model: Annotated[str | None, Flag("A GGUF file, or a folder of safetensors.", PATH, names="-m", env="MODEL")] = None
    model_url: Annotated[
        str | None,
        Flag("A GGUF to download, to --model if that is given.", WEB_URL, names="-mu", env="MODEL_URL", secret=True),
    ] = None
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
    hf_repo_draft: Annotated[
        str | None,
        Flag(
            "A repository in place of --model-draft.",
            NAME,
            names="-hfd -hfrd --spec-draft-hf",
            env="SPEC_DRAFT_HF_REPO",
        ),
    ] = None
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

    @property
    def given(self) -> bool:
        return bool(self.model or self.model_url or self.hf_repo)


class ChatSettings(Struct, frozen=True, kw_only=True):
    chat_template: Annotated[
        str | None, Flag("A Jinja template in place of the model's.", TEXT, env="CHAT_TEMPLATE")
    ] = None
    chat_template_file: Annotated[str | None, Flag("The same, from a file.", PATH, env="CHAT_TEMPLATE_FILE")] = None
    chat_template_kwargs: Annotated[
        dict[str, Any], Flag("Variables for the template.", JSON_OBJECT, env="CHAT_TEMPLATE_KWARGS", repeats=True)
    ] = {}
    system_prompt: Annotated[str | None, Flag("The system prompt of chats that begin without one.", TEXT)] = None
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
    """`sampling_given` names the fields of `sampling` that the operator set; the GGUF may supply the others.

    A model from an Ollama store has a `modelfile`.
    """

    source: SourceSettings = SourceSettings()
    engine: EngineSettings = EngineSettings()
    chat: ChatSettings = ChatSettings()
    media: MediaSettings = MediaSettings()
    adapters: AdapterSettings = AdapterSettings()
    loading: LoadingSettings = LoadingSettings()
    sampling: SamplingParams = SamplingParams()
    sampling_given: frozenset[str] = frozenset()
    modelfile: ModelfileSettings | None = None


class Limits(Struct, frozen=True, kw_only=True):
    """Sizes are bytes and times are seconds."""

    max_body_size: Annotated[int, Flag("The largest request body.", _SIZE)] = 64 << 20
    max_body_memory: Annotated[
        int, Flag("The bodies of all open requests together. It is never less than twice --max-body-size.", _SIZE)
    ] = 1 << 30
    max_file_size: Annotated[int, Flag("The largest file that may be uploaded to /v1/files.", _DISK)] = 2 << 30
    file_quota: Annotated[int, Flag("Disk for each key's files. 0 allows no uploads.", _DISK)] = 10 << 30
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
    """Times are seconds."""

    hang_timeout: Annotated[float, Flag("The least silence after which an engine counts as hung.", seconds())] = 60.0
    max_restarts: Annotated[
        int | None, Flag("Engine restarts in a row before giving up. Unset, 8, or with --rpc no limit.", whole(0))
    ] = None
    drain_timeout: Annotated[float, Flag("Time for requests to end at a shutdown or unload.", seconds(0))] = 20.0


class HttpSettings(Struct, frozen=True, kw_only=True):
    host: Annotated[
        str, Flag("Addresses to listen on, or Unix sockets, whose paths end in .sock.", NAME, env="HOST")
    ] = "127.0.0.1"
    port: Annotated[int, Flag("The port to listen on.", whole(0, 65535, units={}), env="PORT")] = 8080
    reuse_port: Annotated[bool, Flag("Share the port with other servers that do.", env="REUSE_PORT")] = False
    api_prefix: Annotated[str, Flag("A path that every route lies under.", URL_PATH, env="API_PREFIX")] = ""
    loop: Annotated[Literal["asyncio", "trio"], Flag("The event loop of the HTTP server.")] = "asyncio"
    api_key: Annotated[
        tuple[str, ...],
        Flag("Keys that clients may use.", listed(NAME), env="$LLAMA_API_KEY API_KEY", repeats=True, secret=True),
    ] = ()
    ssl_cert_file: Annotated[str | None, Flag("A PEM certificate, to serve HTTPS.", PATH, env="SSL_CERT_FILE")] = None
    ssl_key_file: Annotated[str | None, Flag("The certificate's PEM key.", PATH, env="SSL_KEY_FILE")] = None
    allowed_hosts: Annotated[
        tuple[str, ...],
        Flag(
            "Public host names by which clients without a key may reach the server, or * for all. "
            "IP addresses, local names and this machine's own need no listing.",
            _HOSTS,
            repeats=True,
        ),
    ] = ()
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
    cors_methods: Annotated[
        tuple[str, ...], Flag("The methods that other pages may use.", listed(NAME), env="CORS_METHODS")
    ] = ("GET", "POST", "DELETE", "OPTIONS")
    cors_headers: Annotated[
        tuple[str, ...], Flag("The headers that other pages may send.", listed(NAME), env="CORS_HEADERS")
    ] = ("*",)
    cors_credentials: Annotated[bool, Flag("Let other pages send cookies.", env="CORS_CREDENTIALS")] = True
    sse_ping_interval: Annotated[
        float, Flag("Silence after which a stream gets a heartbeat. -1 is never.", _PING, env="SSE_PING_INTERVAL")
    ] = 10.0
    slots: Annotated[bool, Flag("Serve /slots.", env="ENDPOINT_SLOTS")] = True
    metrics: Annotated[bool, Flag("Serve /metrics.", env="ENDPOINT_METRICS")] = False
    usage: Annotated[bool, Flag("Count requests and tokens by key, model and day, and serve /usage.")] = True
    ui: Annotated[bool, Flag("Serve the web page.", names="--webui", env="UI WEBUI")] = True


class LogSettings(Struct, frozen=True, kw_only=True):
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], Flag("How much to log. Only debug logs prompts and replies.")
    ] = "info"
    log_format: Annotated[Literal["text", "json"], Flag("How the log is written to stderr.")] = "text"
    log_file: Annotated[
        str | None, Flag("Append the log to this file too. Only its owner can read it.", PATH, env="LOG_FILE")
    ] = None


class Settings(Struct, frozen=True, kw_only=True):
    """`model` is the one model, or where `models` or a models folder names several, the defaults they start from.

    `server_dir` is where this server keeps what its clients store. It is `data_dir` if the operator gave one, and
    otherwise a folder inside that which belongs to this server alone. `config` is the config file's path, if any.
    """

    cache_dir: Annotated[
        str, Flag("The folder for converted models and cached prompts. Unset, the platform's cache folder.", PATH)
    ]
    data_dir: Annotated[
        str,
        Flag(
            "The folder for usage counts, files and stored responses. Servers that are given the same one share them. "
            "Unset, each server has a folder of its own.",
            PATH,
        ),
    ] = ""
    server_dir: str = ""
    config: str = ""
    cache_list: Annotated[bool, Flag("Print the GGUF models in the Hugging Face cache, and exit.", names="-cl")] = False
    keys: tuple[Key, ...] = ()
    key_defaults: Key = Key()  # the limits of keys that have no table
    model: ModelSettings = ModelSettings()
    models: dict[str, ModelSettings] = {}
    http: HttpSettings = HttpSettings()
    responses: ResponseSettings = ResponseSettings()
    limits: Limits = Limits()
    supervision: SupervisionSettings = SupervisionSettings()
    router: RouterSettings = RouterSettings()
    log: LogSettings = LogSettings()

    @property
    def several(self) -> bool:
        """Whether requests choose their model by name, however many there are."""
        return bool(self.models or self.router.models_dir or self.router.models_preset or self.router.models_cache)
