"""llama-server's flags that stand for a model and its settings. Any of these that the operator also gives is theirs."""

_FIM = "--port 8012 -ub 1024 -b 1024 -c 0"
_FIM_DRAFT = "-hfd ggml-org/Qwen2.5-Coder-0.5B-Q8_0-GGUF"
_GPT_OSS = "--port 8013 -ub 2048 -b 32768 -np 2 -c 262144 --temp 1 --top-p 1 --top-k 0 --min-p 0.01"

# By the options' names.
BUNDLES = {
    "embd_gemma_default": (
        "-hf ggml-org/embeddinggemma-300M-qat-q4_0-GGUF:Q4_0 --port 8011 -ub 2048 -b 2048 -np 32 -c 65536 --embeddings"
    ),
    "fim_qwen_1.5b_default": f"-hf ggml-org/Qwen2.5-Coder-1.5B-Q8_0-GGUF {_FIM}",
    "fim_qwen_3b_default": f"-hf ggml-org/Qwen2.5-Coder-3B-Q8_0-GGUF {_FIM}",
    "fim_qwen_7b_default": f"-hf ggml-org/Qwen2.5-Coder-7B-Q8_0-GGUF {_FIM}",
    "fim_qwen_7b_spec": f"-hf ggml-org/Qwen2.5-Coder-7B-Q8_0-GGUF {_FIM_DRAFT} {_FIM}",
    "fim_qwen_14b_spec": f"-hf ggml-org/Qwen2.5-Coder-14B-Q8_0-GGUF {_FIM_DRAFT} {_FIM}",
    "fim_qwen_30b_default": f"-hf ggml-org/Qwen3-Coder-30B-A3B-Instruct-Q8_0-GGUF {_FIM}",
    "gpt_oss_20b_default": f"-hf ggml-org/gpt-oss-20b-GGUF:MXFP4 {_GPT_OSS}",
    "gpt_oss_120b_default": f"-hf ggml-org/gpt-oss-120b-GGUF {_GPT_OSS}",
    "vision_gemma_4b_default": "-hf ggml-org/gemma-3-4b-it-qat-GGUF --port 8014 -c 0",
    "vision_gemma_12b_default": "-hf ggml-org/gemma-3-12b-it-qat-GGUF --port 8014 -c 0",
}
