"""The front process's actors: which models are loaded, each engine's supervisor, and the requests in flight."""
