"""llama-server's flags that slotwise does not implement, by the reason.

An entry holds a flag's spellings, an X for each value that it takes, and `$NAME` for its variable LLAMA_ARG_NAME.
"""

from dataclasses import dataclass

ALWAYS = "slotwise always works this way"

# None of these can change an answer.
NO_EFFECT = {
    ALWAYS: """
        --jinja $JINJA; -cb --cont-batching $CONT_BATCHING; -e --escape;
        --spec-default; --no-skip-chat-parsing; -no-ag --no-agent; --no-ui-mcp-proxy --no-webui-mcp-proxy
    """,
    "chats always go through the model's Jinja template, or the one that --chat-template names": """
        --no-jinja
    """,
    "a model that is unloaded gives its requests --drain-timeout to end": """
        --stop-timeout X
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
    "the log is written as --log-level, --log-format and --log-file say": """
        --log-disable; --log-prompts-dir X; --log-colors X $LOG_COLORS; --log-prefix --no-log-prefix $LOG_PREFIX;
        --log-timestamps --no-log-timestamps $LOG_TIMESTAMPS
    """,
    "it only tunes a feature that slotwise lacks": """
        --mtmd-batch-max-tokens X $MTMD_BATCH_MAX_TOKENS; --video-fps X $VIDEO_FPS;
        --video-timestamp-interval X $VIDEO_TIMESTAMP_INTERVAL; --video-ffmpeg-dir X $VIDEO_FFMPEG_DIR;
        --ui-config --webui-config X $UI_CONFIG; --ui-config-file --webui-config-file X $UI_CONFIG_FILE;
        --props $ENDPOINT_PROPS
    """,
}

REFUSED = {
    "slotwise does not speak": """
        --tts-lang X; --tts-voice X
    """,
    "name a GGUF with -m, -mu or -hf": """
        -dr --docker-repo X $DOCKER_REPO; --ple --shard X $SHARD
    """,
    "slotwise runs no tools and opens no connection for a client": """
        --tools X $TOOLS; --tools-runtime X $TOOLS_RUNTIME; -ag --agent $AGENT;
        --allow-unauthenticated-tools $ALLOW_UNAUTHENTICATED_TOOLS; --mcp-servers-config X $MCP_SERVERS_CONFIG;
        --mcp-servers-json X $MCP_SERVERS_JSON; --ui-mcp-proxy --webui-mcp-proxy $UI_MCP_PROXY;
        --ui-mcp-proxy-allow-private-urls $UI_MCP_PROXY_ALLOW_PRIVATE_URLS; --connect $CONNECT;
        --connect-code X $CONNECT_CODE
    """,
    "slotwise serves no files but its own page; use a reverse proxy": """
        --path X $STATIC_PATH
    """,
    "replies always go through the output parser, which drops control tokens": """
        --skip-chat-parsing $SKIP_CHAT_PARSING; -sp --special
    """,
    "to limit each slot, divide the pool with --no-kv-unified": """
        --kv-unified-per-slot X $KV_UNIFIED_PER_SLOT
    """,
    "it makes up which drafts are accepted, and so gives wrong replies": """
        --spec-synth-len X $SPEC_SYNTH_LEN; --spec-synth-rates X $SPEC_SYNTH_RATES
    """,
    "slotwise has no equivalent": """
        --no-escape; --completion-bash
    """,
}


@dataclass(frozen=True)
class ForeignFlag:
    spellings: tuple[str, ...]
    variables: tuple[str, ...]
    takes_value: bool
    refused: bool
    reason: str


def _entries(groups: dict[str, str], *, refused: bool) -> list[ForeignFlag]:
    return [
        ForeignFlag(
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
