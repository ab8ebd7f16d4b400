"""Constraints on what a model may write: response formats, tool calls and the reasoning budget."""
