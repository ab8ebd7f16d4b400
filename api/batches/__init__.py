"""Batches as they are stored: their states, their lines, the order of those, and their results."""
