"""API keys at work: which ones are in force, and what each has left to spend."""
