"""The encoder process, which turns one model's pictures and audio into embeddings."""
