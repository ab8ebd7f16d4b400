"""Choosing where a model goes, and how large its pool is. No libllama here: its figures are handed in."""
