"""The engine process's actors: the scheduler, its slots, and the runner that calls libllama."""
