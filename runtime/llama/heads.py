"""Whether a model has a head for multi-token prediction that libllama can run. It aborts on one that it cannot."""

from pathlib import Path

from runtime.llama.gguf_file import has_tensor
from runtime.llama.model import Model
from runtime.llama.native import lib

TESTED = {
    "cohere2moe", "deepseek2", "deepseek32", "glm-dsa", "glm4moe", "hy_v3", "mellum", "qwen35", "qwen35moe",
    "qwen3next",
}  # fmt: skip
# An abort would keep the model from starting, so these heads run only when they are asked for.
_UNTESTED = {"bailingmoe3", "deepseek4", "glm5-next", "mimo2", "nemotron_h_moe", "qwen4exp", "step35", "xing4_0"}
# These may have several, of which the first is used.
_SEVERAL_HEADS = {"hy_v3", "mimo2", "step35"}


def why_no_head(path: Path, model: Model, *, asked: bool) -> str | None:
    heads, layers = lib.llama_model_n_layer_nextn(model.pointer), lib.llama_model_n_layer(model.pointer)
    # Converters often keep the count of such layers, and leave their weights out.
    if not heads or not has_tensor(path, f"blk.{layers}.nextn.eh_proj.weight"):
        return f"{path.name} has no head for multi-token prediction"
    known = TESTED | _UNTESTED if asked else TESTED
    if model.architecture not in known or (heads > 1 and model.architecture not in _SEVERAL_HEADS):
        return f"libllama cannot run the head of this {model.architecture} model"
    return None
