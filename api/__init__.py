"""The command line, the HTTP routes and the wire dialects."""
