"""The wire formats. Each translates a body into a `Request`, and events into its own replies."""
