"""Safetensors checkpoints to GGUF, without torch."""
