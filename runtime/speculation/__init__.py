"""Drafters, which guess the next tokens."""
