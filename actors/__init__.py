"""The actors and the messages that they exchange, on anyio alone."""
