"""llama-server's flags that slotwise does not implement, by the reason.

An entry holds a flag's spellings, an X for each value that it takes, and `$NAME` for its variable LLAMA_ARG_NAME.
"""

from dataclasses import dataclass

ALWAYS = "slotwise always works this way"

# None of these can change an answer.
NO_EFFECT = {
    ALWAYS: """
        --jinja $JINJA; -cb --cont-batching $CONT_BATCHING; -e --escape;
        --spec-default; --no-skip-chat-parsing; -no-ag --no-agent; --no-ui-mcp-proxy --no-webui-mcp-proxy;
        --cors-credentials $CORS_CREDENTIALS
    """,
    "slotwise schedules and caches in its own way": """
        -nocb --no-cont-batching; --cache-reuse X $CACHE_REUSE; -sps --slot-prompt-similarity X;
        --cache-idle-slots --no-cache-idle-slots $CACHE_IDLE_SLOTS; --threads-http X $THREADS_HTTP;
        -cms --checkpoint-min-step X $CHECKPOINT_MIN_SPACING_NT; -dt --defrag-thold X $DEFRAG_THOLD;
        --warmup --no-warmup
    """,
    "the placing of threads and weights is left to libllama and the system": """
        -C --cpu-mask X; -Cr --cpu-range X; --cpu-strict X; --prio X; --poll X; -Cb --cpu-mask-batch X;
        -Crb --cpu-range-batch X; --cpu-strict-batch X; --prio-batch X; --poll-batch X;
        --repack -nr --no-repack $REPACK; --no-host $NO_HOST; -lzm --lazy-mode X $LAZY_MODE;
        --op-offload --no-op-offload; --perf --no-perf $PERF
    """,
    "drafts are sized by their measured cost and acceptance": """
        --spec-draft-n-min --draft-min --draft-n-min X $SPEC_DRAFT_N_MIN $DRAFT_MIN;
        --spec-draft-p-min --draft-p-min X $SPEC_DRAFT_P_MIN; --spec-draft-sampling X $SPEC_DRAFT_SAMPLING;
        --spec-draft-p-split --draft-p-split X $SPEC_DRAFT_P_SPLIT;
        --spec-draft-backend-sampling --no-spec-draft-backend-sampling $SPEC_DRAFT_BACKEND_SAMPLING;
        --spec-ngram-mod-n-min X; --spec-ngram-mod-n-max X; --spec-ngram-mod-n-match X;
        --spec-ngram-simple-size-n X; --spec-ngram-simple-size-m X; --spec-ngram-simple-min-hits X;
        --spec-ngram-map-k-size-n X; --spec-ngram-map-k-size-m X; --spec-ngram-map-k-min-hits X;
        --spec-ngram-map-k4v-size-n X; --spec-ngram-map-k4v-size-m X; --spec-ngram-map-k4v-min-hits X;
        --spec-ngram-size-n X; --spec-ngram-size-m X; --spec-ngram-min-hits X;
        -lcs --lookup-cache-static X; -lcd --lookup-cache-dynamic X
    """,
    "a draft model has no threads or batches of its own": """
        --spec-draft-n-ubatch X $SPEC_DRAFT_N_UBATCH;
        -td --spec-draft-threads --threads-draft X; -tbd --spec-draft-threads-batch --threads-batch-draft X;
        -Cd --spec-draft-cpu-mask --cpu-mask-draft X; -Crd --spec-draft-cpu-range --cpu-range-draft X;
        -Cbd --spec-draft-cpu-mask-batch --cpu-mask-batch-draft X; --spec-draft-cpu-strict --cpu-strict-draft X;
        --spec-draft-cpu-strict-batch --cpu-strict-batch-draft X; --spec-draft-prio --prio-draft X;
        --spec-draft-prio-batch --prio-batch-draft X; --spec-draft-poll --poll-draft X;
        --spec-draft-poll-batch --poll-batch-draft X
    """,
    "the log goes to stderr, as --log-level and --log-format say": """
        --log-disable; --log-file X $LOG_FILE; --log-colors X $LOG_COLORS; --log-prefix --no-log-prefix $LOG_PREFIX;
        --log-timestamps --no-log-timestamps $LOG_TIMESTAMPS
    """,
    "it only tunes a feature that slotwise lacks": """
        --mtmd-batch-max-tokens X $MTMD_BATCH_MAX_TOKENS; --video-fps X $VIDEO_FPS;
        --video-timestamp-interval X $VIDEO_TIMESTAMP_INTERVAL; --video-ffmpeg-dir X $VIDEO_FFMPEG_DIR;
        --ui-config --webui-config X $UI_CONFIG; --ui-config-file --webui-config-file X $UI_CONFIG_FILE
    """,
}

REFUSED = {
    "slotwise does not speak": """
        --tts-lang X; --tts-voice X
    """,
    "merge adapters, vectors and metadata into the GGUF": """
        --override-kv X
    """,
    "experts stay where they are placed; see --n-cpu-moe": """
        --moe-cache-mib X $MOE_CACHE_MIB; --moe-cache-cpu-share X $MOE_CACHE_CPU_SHARE
    """,
    "name a model with -m or -hf, and a draft with -md": """
        -mu --model-url X $MODEL_URL; -dr --docker-repo X $DOCKER_REPO; --ple --shard X $SHARD;
        -hfd -hfrd --spec-draft-hf --hf-repo-draft X $SPEC_DRAFT_HF_REPO; --embd-gemma-default; --fim-qwen-1.5b-default;
        --fim-qwen-3b-default; --fim-qwen-7b-default; --fim-qwen-7b-spec; --fim-qwen-14b-spec; --fim-qwen-30b-default;
        --gpt-oss-20b-default; --gpt-oss-120b-default; --vision-gemma-4b-default; --vision-gemma-12b-default
    """,
    "list models with --config or --models-dir, and bound them with --models-max": """
        --models-preset X $MODELS_PRESET; --models-memory-margin X $MODELS_MEMORY_MARGIN
    """,
    "slotwise runs no tools and opens no connection for a client": """
        --tools X $TOOLS; --tools-runtime X $TOOLS_RUNTIME; -ag --agent $AGENT;
        --allow-unauthenticated-tools $ALLOW_UNAUTHENTICATED_TOOLS; --mcp-servers-config X $MCP_SERVERS_CONFIG;
        --mcp-servers-json X $MCP_SERVERS_JSON; --ui-mcp-proxy --webui-mcp-proxy $UI_MCP_PROXY;
        --ui-mcp-proxy-allow-private-urls $UI_MCP_PROXY_ALLOW_PRIVATE_URLS; --connect $CONNECT;
        --connect-code X $CONNECT_CODE
    """,
    "use a reverse proxy for that": """
        --api-prefix X $API_PREFIX; --path X $STATIC_PATH; --reuse-port $REUSE_PORT; --cors-methods X $CORS_METHODS;
        --cors-headers X $CORS_HEADERS; --no-cors-credentials
    """,
    "chats always go through a Jinja template and the output parser": """
        --no-jinja; --skip-chat-parsing $SKIP_CHAT_PARSING; -sp --special
    """,
    "slotwise has no equivalent": """
        --kv-unified-per-slot X $KV_UNIFIED_PER_SLOT; --embd-normalize X; --no-escape; --props $ENDPOINT_PROPS;
        --check-tensors; -cl --cache-list; --completion-bash; --log-prompts-dir X;
        --spec-synth-len X $SPEC_SYNTH_LEN; --spec-synth-rates X $SPEC_SYNTH_RATES
    """,
}


@dataclass(frozen=True)
class Foreign:
    spellings: tuple[str, ...]
    variables: tuple[str, ...]
    takes_value: bool
    refused: bool
    reason: str


def _entries(groups: dict[str, str], *, refused: bool) -> list[Foreign]:
    return [
        Foreign(
            spellings=tuple(word for word in words if word.startswith("-")),
            variables=tuple(word.replace("$", "LLAMA_ARG_") for word in words if word.startswith("$")),
            takes_value="X" in words,
            refused=refused,
            reason=reason,
        )
        for reason, entries in groups.items()
        for words in map(str.split, entries.split(";"))
    ]


FOREIGN = (*_entries(NO_EFFECT, refused=False), *_entries(REFUSED, refused=True))
