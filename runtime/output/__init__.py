"""Reading a reply as it is generated: reasoning, answer, tool calls and stop strings."""
