"""Whether a model has a head for multi-token prediction that libllama can run. It aborts on one that it cannot."""

from pathlib import Path

from runtime.llama.gguf_file import has_tensor
from runtime.llama.model import Model
from runtime.llama.native import lib

_ONE_HEAD = {
    "bailingmoe3", "cohere2moe", "deepseek2", "deepseek32", "deepseek4", "glm-dsa", "glm4moe", "glm5-next", "mellum",
    "nemotron_h_moe", "qwen35", "qwen35moe", "qwen3next", "qwen4exp", "xing4_0",
}  # fmt: skip
# Of these only the first head is used.
_SEVERAL_HEADS = {"hy_v3", "mimo2", "step35"}


def why_no_head(path: Path, model: Model) -> str | None:
    heads, layers = lib.llama_model_n_layer_nextn(model.pointer), lib.llama_model_n_layer(model.pointer)
    # Converters often keep the count of such layers, and leave their weights out.
    if not heads or not has_tensor(path, f"blk.{layers}.nextn.eh_proj.weight"):
        return f"{path.name} has no head for multi-token prediction"
    if model.architecture not in _SEVERAL_HEADS and (heads > 1 or model.architecture not in _ONE_HEAD):
        return f"libllama cannot run the head of this {model.architecture} model"
    return None
