"""From a client's request to the engine's jobs."""
