"""From the name of a model to a GGUF file on disk."""
