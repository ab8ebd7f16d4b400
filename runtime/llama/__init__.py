"""The only code that calls libllama."""
