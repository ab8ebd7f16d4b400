"""Ollama's store, read in place, and the options that its models and requests share."""
