"""Chat templates: from a conversation to the tokens of its prompt."""
